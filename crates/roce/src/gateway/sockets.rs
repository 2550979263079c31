//! The sockets that share the port, and which QP numbers go to which.
//!
//! The kernel numbers them in the order they were bound, and renumbers when one closes. So the
//! gateway keeps a copy of each, and lends it again when its process has gone.

use crate::Endpoint;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::Result;
use rustix::net::RecvFlags;
use softcm_os::udp;
use softcm_verbs::limits::QPN_BLOCK;
use std::collections::BTreeMap;

/// The word of the base transport header that ends in the destination QP, and its block's bits.
const BLOCK_OF_PACKET: (u32, u32) = (4, 0xff_ffff & !(QPN_BLOCK - 1));

pub(super) struct Sockets {
    endpoint: Endpoint,
    /// The gateway's own comes first.
    all: Vec<OwnedFd>,
    idle: Vec<u32>,
    /// The first QP number of a block, and its socket.
    blocks: BTreeMap<u32, u32>,
}

impl Sockets {
    pub(super) fn new(endpoint: Endpoint, own: OwnedFd) -> Self {
        Self { endpoint, all: vec![own], idle: Vec::new(), blocks: BTreeMap::new() }
    }

    pub(super) fn own(&self) -> BorrowedFd<'_> {
        self.all[0].as_fd()
    }

    pub(super) fn lend(&mut self) -> Result<(u32, BorrowedFd<'_>)> {
        let number = match self.idle.pop() {
            Some(number) => {
                let socket = &self.all[number as usize];
                while rustix::net::recv(socket, &mut [0; 1], RecvFlags::DONTWAIT).is_ok() {}
                number
            }
            None => {
                self.all.push(self.endpoint.bind(false)?);
                self.steer();
                self.all.len() as u32 - 1
            }
        };
        Ok((number, self.all[number as usize].as_fd()))
    }

    pub(super) fn assign(&mut self, first_qp: u32, number: u32) {
        self.blocks.insert(first_qp, number);
        self.steer();
    }

    pub(super) fn take_back(&mut self, number: u32) {
        self.blocks.retain(|_, socket| *socket != number);
        self.idle.push(number);
        self.steer();
    }

    /// A table that is too long for the kernel is cut short. Packets that come to the wrong socket
    /// are passed on, so steering is only for speed.
    fn steer(&self) {
        let table = |length| self.blocks.iter().take(length).map(|(qp, socket)| (*qp, *socket));
        let mut length = self.blocks.len();
        while udp::steer(self.own(), BLOCK_OF_PACKET, table(length)).is_err() && length > 0 {
            length /= 2;
        }
    }
}
