//! Which host of which cluster a fabric is, and the way to that cluster's keeper.

use crate::KEEPER_SOCKET;
use rustix::fd::OwnedFd;
use rustix::fs::OFlags;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};
use softcm_fabric::Folder;
use softcm_lab::cluster::{Change, HostName, HostNumber, Plan};
use softcm_os::descriptors::Hidden;
use softcm_os::passing;
use std::fs::{self, File};
use std::io;

const FILE: &str = "member";
/// The folder, in the head's, that has the other hosts' fabrics.
const HOSTS: &str = "hosts";
/// Enough for a refusal that lists every host.
pub const MAX_MESSAGE: usize = 8192;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The reply carries the host's network and UTS namespaces.
    Enter(HostName),
    Change(Change),
    /// The same from a program under test, which may print nothing. The keeper says why it refuses.
    Fault(Change),
}

/// An error names its cause.
pub type Reply = Result<(), String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: HostName,
    pub number: HostNumber,
    pub plan: Plan,
}

impl Member {
    /// `None` if the fabric is no part of a cluster.
    pub fn of(fabric: &Folder) -> Option<Self> {
        let file = File::from(fabric.open_file(FILE, OFlags::RDONLY).ok()?);
        serde_json::from_str(&io::read_to_string(file).ok()?).ok()
    }

    pub fn write_to(&self, fabric: &Folder) -> io::Result<()> {
        fs::write(fabric.path().join(FILE), serde_json::to_vec(self)?)
    }

    /// The fabric of `host`, given this member's `own`.
    pub fn fabric_of(&self, own: &Folder, host: HostName) -> Folder {
        let depth = if self.name == HostName::HEAD { 0 } else { 2 };
        let head = own.path().ancestors().nth(depth).unwrap_or(own.path());
        Folder::at(if host == HostName::HEAD {
            head.into()
        } else {
            head.join(HOSTS).join(host.as_str())
        })
    }
}

impl Request {
    /// Returns when the keeper has done it, with the descriptors of its reply.
    pub fn ask(&self, fabric: &Folder) -> io::Result<Vec<OwnedFd>> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let socket =
            Hidden::open(|| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None))?;
        let connect =
            |address: &_| rustix::io::retry_on_intr(|| rustix::net::connect(&socket, address));
        fabric.with_named_socket(KEEPER_SOCKET, connect)?;
        passing::send(&socket, &serde_json::to_vec(self)?, &[])?;
        let mut bytes = vec![0; MAX_MESSAGE];
        let received = passing::receive(&socket, &mut bytes, RecvFlags::empty())?;
        let reply = serde_json::from_slice::<Reply>(&bytes[..received.length]);
        reply.unwrap_or_else(|_| Err("the cluster has ended".into())).map_err(io::Error::other)?;
        Ok(received.files)
    }
}
