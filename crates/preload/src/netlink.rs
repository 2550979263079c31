//! RDMA netlink, served inside the process.
//!
//! The program's socket is a datagram socket that is connected to itself. A request never reaches
//! it: `c/sockets.c` hands that over here, and the replies are sent into the socket, where the
//! program polls for them and reads them as it would the kernel's.

mod answers;
mod fabric;
mod message;
mod resources;
#[cfg(test)]
mod tests;

use crate::boundary::{Report, caught, uncancellable};
use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use softcm_entry_point::entry_point;
use softcm_os::{fork, memory};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

/// The descriptors that have been such sockets. Not every close is seen, so each use checks.
static SOCKETS: Mutex<BTreeMap<c_int, Arc<Socket>>> = Mutex::new(BTreeMap::new());

/// The same as bits, for C to test on every socket call. High descriptors share the last bit.
#[unsafe(export_name = "softcm_netlink_marks")]
static MARKS: [AtomicU64; MARKED / 64] = [const { AtomicU64::new(0) }; MARKED / 64];
const MARKED: usize = 16384;

struct Socket {
    identity: (u64, u64),
    /// A `vfork` child shares this memory and not the descriptors, so it must forget nothing.
    maker: u32,
    /// Zero until it is bound.
    port: AtomicU32,
    /// Replies for which the socket has no room yet.
    backlog: Mutex<VecDeque<Vec<u8>>>,
}

fn borrow<'a>(fd: c_int) -> BorrowedFd<'a> {
    // SAFETY: the program is making a call on it, and it is not negative. If it is closed, calls fail.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn assign(fd: c_int, socket: Option<Arc<Socket>>) {
    fork::excluded(|| {
        let mut sockets = SOCKETS.lock().unwrap_or_else(PoisonError::into_inner);
        match socket {
            Some(socket) => sockets.insert(fd, socket),
            None => sockets.remove(&fd),
        };
        let index = (fd as usize).min(MARKED - 1);
        let last = if index == MARKED - 1 { c_int::MAX } else { fd };
        match sockets.range(index as c_int..=last).next() {
            Some(_) => MARKS[index / 64].fetch_or(1 << (index % 64), Relaxed),
            None => MARKS[index / 64].fetch_and(!(1 << (index % 64)), Relaxed),
        };
    });
}

fn identity_of(fd: BorrowedFd<'_>) -> Result<(u64, u64)> {
    rustix::fs::fstat(fd).map(|status| (status.st_dev, status.st_ino))
}

fn socket_at(fd: c_int) -> Option<Arc<Socket>> {
    let find = || SOCKETS.lock().unwrap_or_else(PoisonError::into_inner).get(&fd).cloned();
    let socket = fork::excluded(find)?;
    let is_open = identity_of(borrow(fd)) == Ok(socket.identity);
    if !is_open && socket.maker == std::process::id() {
        assign(fd, None);
    }
    is_open.then_some(socket)
}

fn open(flags: SocketFlags) -> Result<OwnedFd> {
    let fd = rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None)?;
    rustix::net::bind(&fd, &SocketAddrUnix::new_unnamed())?;
    rustix::net::connect(&fd, &rustix::net::getsockname(&fd)?)?;
    // Nobody else can send to it now, but someone may have.
    while rustix::net::recv(&fd, &mut [0; 1], RecvFlags::DONTWAIT).is_ok() {}
    Ok(fd)
}

impl Socket {
    /// Binds it if it is not bound. Linux tries the pid first.
    fn port(&self, wanted: u32) -> u32 {
        let wanted = if wanted == 0 { std::process::id() } else { wanted };
        self.port.compare_exchange(0, wanted, Relaxed, Relaxed).err().unwrap_or(wanted)
    }

    fn deliver(&self, fd: c_int, replies: Vec<Vec<u8>>) {
        fork::excluded(|| {
            let mut backlog = self.backlog.lock().unwrap_or_else(PoisonError::into_inner);
            backlog.extend(replies);
            while let Some(reply) = backlog.front()
                && rustix::net::send(borrow(fd), reply, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                    != Err(Errno::AGAIN)
            {
                backlog.pop_front();
            }
        });
    }
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_open_netlink(flags: c_int) -> c_int {
    uncancellable(|| {
        let fd = open(SocketFlags::from_bits_retain(flags as u32))?;
        let (identity, maker) = (identity_of(fd.as_fd())?, std::process::id());
        let socket = Socket { identity, maker, port: AtomicU32::new(0), backlog: Mutex::default() };
        let fd = fd.into_raw_fd();
        assign(fd, Some(Arc::new(socket)));
        Ok(fd)
    })
    .or_minus_one()
}

/// Whether it is such a socket, and if so its port.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_netlink_port(fd: c_int, port: &mut u32) -> bool {
    let found = caught(|| Ok(socket_at(fd))).ok().flatten();
    found.map(|socket| *port = socket.port.load(Relaxed)).is_some()
}

/// Gives the port that the socket has afterwards.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_bind_netlink(fd: c_int, wanted: u32) -> u32 {
    caught(|| Ok(socket_at(fd).map_or(0, |socket| socket.port(wanted)))).unwrap_or(0)
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_netlink_duplicated(fd: c_int, copy: c_int) {
    let _ = caught(|| {
        if let Some(socket) = socket_at(fd) {
            assign(copy, Some(socket));
        }
        Ok(())
    });
}

/// The program has read from the socket, which makes room.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_netlink_read(fd: c_int) {
    let _ = caught(|| Ok(socket_at(fd).map(|socket| socket.deliver(fd, Vec::new()))));
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_send_netlink(
    fd: c_int,
    parts: *const libc::iovec,
    count: usize,
) -> isize {
    /// Linux's default for a socket's send buffer.
    const LONGEST: usize = 212_992;
    uncancellable(|| {
        let socket = socket_at(fd).ok_or(Errno::BADF)?;
        let mut request = Vec::new();
        for index in 0..count {
            // SAFETY: the program's message has this many parts.
            let (part, start) = (unsafe { parts.add(index).read() }, request.len());
            if part.iov_len > LONGEST - start {
                return Err(Errno::MSGSIZE.into());
            }
            request.resize(start + part.iov_len, 0);
            memory::read_checked(part.iov_base as u64, &mut request[start..])
                .or(Err(Errno::FAULT))?;
        }
        socket.deliver(fd, answers::replies(&request, socket.port(0), &fabric::OwnFabric));
        Ok(request.len() as isize)
    })
    .or_minus_one()
}
