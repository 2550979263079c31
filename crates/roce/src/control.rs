//! The connections to a gateway, and the notes that pass over them.

use crate::{Datagram, Ends};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use softcm_fabric::Folder;
use softcm_fabric::gid_of;
use softcm_os::passing;
use softcm_wire::cm::MadBytes;
use softcm_wire::roce::MAX_PACKET;

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What comes before a note's bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Head {
    kind: u32,
    number: u32,
    interface: u32,
    local: [u8; 16],
    remote: [u8; 16],
}
pub(crate) const MAX_NOTE: usize = size_of::<Head>() + MAX_PACKET;
/// A gateway never waits for anyone, so only one that has been stopped takes this long.
const PATIENCE: Duration = Duration::from_secs(10);
const BACKLOG: i32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Note<'a> {
    /// From a command: stay while this connection does.
    Hold,
    /// From a command that ends. If it `leaves_orphans`, they may yet want to join.
    Release { leaves_orphans: bool },
    /// From a process, which wants a socket.
    Join { process: u32 },
    /// From a process that has taken the block of QP numbers from `first` on.
    Own { first: u32 },
    /// From a process: a connection message to send.
    Send { ends: Ends, mad: &'a MadBytes },
    /// Either way: a packet that came to one socket and is for another's holder.
    Packet(Datagram<'a>),
}

impl<'a> Note<'a> {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let nowhere = Ipv6Addr::UNSPECIFIED.into();
        let nobody = Ends { local: nowhere, remote: nowhere, interface: 0 };
        let (kind, number, ends, bytes): (u32, u32, Ends, &[u8]) = match self {
            Self::Hold => (0, 0, nobody, &[]),
            Self::Release { leaves_orphans } => (1, leaves_orphans.into(), nobody, &[]),
            Self::Join { process } => (2, process, nobody, &[]),
            Self::Own { first } => (3, first, nobody, &[]),
            Self::Send { ends, mad } => (4, 0, ends, mad),
            Self::Packet(packet) => (5, packet.source_port.into(), packet.ends, packet.bytes),
        };
        let [local, remote] = [ends.local, ends.remote].map(|ip| gid_of(ip).octets());
        [Head { kind, number, interface: ends.interface, local, remote }.as_bytes(), bytes].concat()
    }

    pub(crate) fn parse(note: &'a [u8]) -> Option<Self> {
        let (Head { kind, number, interface, local, remote }, bytes) =
            Head::read_from_prefix(note).ok()?;
        let [local, remote] = [local, remote].map(|ip| Ipv6Addr::from(ip).to_canonical());
        let ends = Ends { local, remote, interface };
        Some(match kind {
            0 => Self::Hold,
            1 => Self::Release { leaves_orphans: number != 0 },
            2 => Self::Join { process: number },
            3 => Self::Own { first: number },
            4 => Self::Send { ends, mad: bytes.try_into().ok()? },
            5 => Self::Packet(Datagram { ends, source_port: number as u16, bytes, place: 0 }),
            _ => return None,
        })
    }

    /// Waits for room, within [`PATIENCE`].
    pub(crate) fn tell(self, gateway: impl AsFd) -> Result<()> {
        let bytes = self.to_bytes();
        rustix::io::retry_on_intr(|| rustix::net::send(&gateway, &bytes, SendFlags::NOSIGNAL))
            .map(drop)
    }
}

fn socket(flags: SocketFlags) -> Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
}

fn socket_name(address: IpAddr) -> String {
    format!("gateway-{address}")
}

pub(crate) fn listen(folder: &Folder, address: IpAddr) -> Result<OwnedFd> {
    let (socket, name) = (socket(SocketFlags::NONBLOCK)?, socket_name(address));
    let _ = rustix::fs::unlink(folder.path().join(&name));
    folder.with_named_socket(&name, |path| rustix::net::bind(&socket, path))?;
    rustix::fs::chmod(folder.path().join(&name), rustix::fs::Mode::RWXU)?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// Connects, and says `greeting`.
pub(crate) fn dial(folder: &Folder, address: IpAddr, greeting: Note<'_>) -> Result<OwnedFd> {
    let socket = socket(SocketFlags::empty())?;
    for direction in [Timeout::Send, Timeout::Recv] {
        sockopt::set_socket_timeout(&socket, direction, Some(PATIENCE))?;
    }
    folder.with_named_socket(&socket_name(address), |path| rustix::net::connect(&socket, path))?;
    greeting.tell(&socket)?;
    Ok(socket)
}

/// Answers a greeting.
pub(crate) fn welcome(caller: impl AsFd, lent: Option<BorrowedFd<'_>>) -> Result<()> {
    passing::send(caller, &[0], lent.as_slice())
}

/// Returns the socket that the gateway lent, if any. ECONNRESET means that it hung up instead.
pub(crate) fn await_welcome(gateway: impl AsFd) -> Result<Option<OwnedFd>> {
    let mut welcome = passing::receive(gateway, &mut [0], RecvFlags::empty())?;
    if welcome.length == 0 { Err(Errno::CONNRESET) } else { Ok(welcome.files.pop()) }
}

/// The next note's length, or `None` if none is waiting. An error is the end of the connection.
pub(crate) fn receive(socket: impl AsFd, into: &mut [u8; MAX_NOTE]) -> Result<Option<usize>> {
    // A peer that left notes unread resets the connection, and yet its own are still there.
    for _ in 0..2 {
        match rustix::net::recv(&socket, &mut into[..], RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => return Ok(Some(length)),
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Err(Errno::CONNRESET) => {}
            _ => break,
        }
    }
    Err(Errno::CONNRESET)
}
