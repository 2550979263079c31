//! Passing descriptors over a Unix socket.

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::{IoSlice, IoSliceMut, Result, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use std::mem::MaybeUninit;

/// The most that go with one message.
const MAX_FILES: usize = 2;

/// Raises no SIGPIPE.
pub fn send(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(files));
    retry_on_intr(|| {
        rustix::net::sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)
    })
    .map(drop)
}

pub struct Received {
    /// Zero if the other end has hung up.
    pub length: usize,
    pub files: Vec<OwnedFd>,
    /// There were more than this process had room for.
    pub lacks_files: bool,
}

/// The descriptors are closed on `exec`.
pub fn receive(socket: impl AsFd, into: &mut [u8], flags: RecvFlags) -> Result<Received> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let (mut control, flags) =
        (RecvAncillaryBuffer::new(&mut space), flags | RecvFlags::CMSG_CLOEXEC);
    let message = retry_on_intr(|| {
        rustix::net::recvmsg(&socket, &mut [IoSliceMut::new(into)], &mut control, flags)
    })?;
    let mut files = Vec::new();
    for received in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = received {
            files.extend(passed);
        }
    }
    Ok(Received {
        length: message.bytes,
        files,
        lacks_files: message.flags.contains(ReturnFlags::CTRUNC),
    })
}

/// The effective user that the other end had when it connected. Unlike `rustix`, this allows for a
/// peer in another pid namespace, whose pid is zero.
pub fn user_of_peer(socket: impl AsFd) -> Result<libc::uid_t> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut length) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes.
    let failed = unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut length,
        )
    };
    if failed == 0 { Ok(peer.uid) } else { Err(crate::last_errno()) }
}
