//! A link's socket: the first message, which passes the memory, and the bytes that wake a sleeper.

use crate::Folder;
use crate::registry::ProcessId;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use softcm_os::descriptors::Hidden;
use softcm_os::passing::{self, Received};
use softcm_os::shareable::Segment;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const BACKLOG: i32 = 4096;
pub(crate) const SOCKET_PREFIX: &str = "process-";

/// All zeroes, with no descriptors, is an announcement: it asks the process to look at the registry.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Greeting {
    pub from: u32,
    pub to: u32,
    /// Zero if unknown.
    pub pid_namespace: u64,
    /// The size of the ring.
    pub cells: u64,
    pub ring: Segment,
    pub table: Segment,
}

fn socket() -> Result<Hidden> {
    Hidden::open(|| {
        rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
            None,
        )
    })
}

/// Named by slot, so that the next holder of a slot replaces what the last one left.
fn socket_name(process: ProcessId) -> String {
    format!("{SOCKET_PREFIX}{}", process.slot())
}

fn dial(folder: &Folder, process: ProcessId) -> Result<Hidden> {
    let socket = socket()?;
    folder.connect_inner(&socket, &socket_name(process))?;
    Ok(socket)
}

pub fn listen(folder: &Folder, process: ProcessId) -> Result<Hidden> {
    let socket = socket()?;
    folder.bind_inner(&socket, &socket_name(process))?;
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// The process hangs up once it has acted on the registry's changes, and answered any question.
pub fn announce_to(folder: &Folder, process: ProcessId, question: &[u8]) -> Result<Hidden> {
    let socket = dial(folder, process)?;
    let bytes = [Greeting::new_zeroed().as_bytes(), question].concat();
    rustix::net::send(&socket, &bytes, SendFlags::NOSIGNAL)?;
    Ok(socket)
}

impl Greeting {
    pub(super) fn send(self, folder: &Folder, ring: impl AsFd, table: impl AsFd) -> Result<Hidden> {
        let socket = dial(folder, ProcessId(self.to))?;
        passing::send(&socket, self.as_bytes(), &[ring.as_fd(), table.as_fd()])?;
        Ok(socket)
    }

    /// `None` for an announcement. Peeks first, so that a lack of descriptors loses nothing.
    pub(super) fn receive(socket: &Hidden) -> Result<Option<(Self, [OwnedFd; 2])>> {
        let mut greeting = Self::new_zeroed();
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let Received { length, files, lacks_files } =
            passing::receive(socket, greeting.as_mut_bytes(), flags)?;
        if length != size_of::<Self>() {
            return Err(Errno::PROTO);
        } else if lacks_files && files.len() < 2 {
            return Err(Errno::MFILE);
        }
        rustix::net::recv(socket, &mut [0; size_of::<Self>()], RecvFlags::DONTWAIT)?;
        match <[OwnedFd; 2]>::try_from(files) {
            Ok(files) => Ok(Some((greeting, files))),
            Err(_) if greeting.from == 0 => Ok(None),
            Err(_) => Err(Errno::PROTO),
        }
    }
}

/// Whether the kernel says that the caller was this process's user when it connected.
pub(super) fn is_same_user(socket: &Hidden) -> bool {
    softcm_os::passing::user_of_peer(socket) == Ok(rustix::process::geteuid().as_raw())
}

/// Wakes the other end. If its socket is full it has been woken already.
#[cold]
pub(super) fn ring_doorbell(socket: &Hidden) {
    let _ = rustix::net::send(socket, &[0], SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
}

/// Reads the wake-up bytes that have come. Returns false if the other end has hung up.
pub(super) fn drain_doorbell(socket: &Hidden) -> bool {
    matches!(
        rustix::net::recv(socket, &mut [0; 256], RecvFlags::DONTWAIT),
        Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR)
    )
}
