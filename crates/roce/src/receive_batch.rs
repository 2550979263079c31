//! Packets that have been read from a socket in a batch, and not yet taken.

use rustix::fd::AsFd;
use softcm_os::udp::{self, BATCH, Incoming, SLOT};
use std::net::SocketAddr;

#[derive(Clone, Copy)]
pub struct Datagram<'a> {
    pub from: SocketAddr,
    pub bytes: &'a [u8],
    /// In its run, which is likely to be its IPv4 identification.
    pub place: u16,
}

#[derive(Default)]
pub struct ReceiveBatch {
    /// Pages that no packet has reached take no memory.
    slots: Vec<u8>,
    runs: Vec<Incoming>,
    /// The run and the place in it of the next packet.
    next: (usize, u16),
}

impl ReceiveBatch {
    pub(crate) fn new() -> Self {
        Self { slots: vec![0; BATCH * SLOT], ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next.0 == self.runs.len()
    }

    /// Replaces the contents. Returns whether the socket may have more.
    pub(crate) fn refill(&mut self, socket: impl AsFd) -> bool {
        self.runs.clear();
        self.next = (0, 0);
        udp::receive(socket, self.slots.as_chunks_mut().0, &mut self.runs);
        self.runs.len() == BATCH
    }

    #[inline]
    pub fn take(&mut self) -> Option<Datagram<'_>> {
        let (slot, place) = self.next;
        let run = self.runs.get(slot)?;
        let start = usize::from(place) * run.segment;
        let end = run.length.min(start + run.segment);
        self.next = if end == run.length { (slot + 1, 0) } else { (slot, place + 1) };
        Some(Datagram { from: run.from, bytes: &self.slots[slot * SLOT..][start..end], place })
    }
}
