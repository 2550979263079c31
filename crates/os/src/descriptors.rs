//! Which of the process's descriptors are softcm's.
//!
//! The kernel would keep its own state out of the program's reach. Ours needs descriptors, so they
//! are moved up out of the way and marked, and the interposed `close` leaves them alone.

use crate::fork;
use crate::own_memory::OwnMemory;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU8};

/// Linux's default ceiling. The table's pages cost nothing until they are written.
const TRACKED: usize = 1 << 20;
const PREFERRED_FLOOR: u64 = 512;

/// Mapped at first use, since a static table would count against every process's `mlockall`.
static ROLES: OnceLock<&[AtomicU8]> = OnceLock::new();
static HIGHEST: AtomicI32 = AtomicI32::new(-1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    Program,
    /// Internal: the program does not know of it.
    Hidden,
    /// Stands for an open `/dev/infiniband/rdma_cm`.
    Channel,
}

/// In the table, a hidden descriptor that a forked child keeps.
const HIDDEN_IN_FORKS_TOO: u8 = 3;

#[inline]
fn entry(fd: RawFd) -> Option<&'static AtomicU8> {
    ROLES.get()?.get(fd as usize)
}

/// Maps the table, unless that has been done.
fn prepare() -> Result<()> {
    if ROLES.get().is_none() {
        let start = OwnMemory::private(TRACKED)?.leak();
        // SAFETY: the memory is zeroed, and stays mapped.
        ROLES.get_or_init(|| unsafe { std::slice::from_raw_parts(start.as_ptr().cast(), TRACKED) });
    }
    Ok(())
}

fn unmark(fd: RawFd) {
    entry(fd).inspect(|role| role.store(Role::Program as u8, Relaxed));
}

/// Async-signal-safe, and cheap enough for every `write`.
#[inline]
pub fn role(fd: RawFd) -> Role {
    match entry(fd).map(|role| role.load(Relaxed)) {
        Some(1 | HIDDEN_IN_FORKS_TOO) => Role::Hidden,
        Some(2) => Role::Channel,
        _ => Role::Program,
    }
}

pub fn set_role(fd: RawFd, role: Role) -> Result<()> {
    prepare()?;
    entry(fd).ok_or(Errno::MFILE)?.store(role as u8, Relaxed);
    HIGHEST.fetch_max(fd, Relaxed);
    Ok(())
}

/// Every descriptor from `first` to `last` that has `wanted` as its role, in order.
pub fn with_role(wanted: Role, first: RawFd, last: RawFd) -> impl Iterator<Item = RawFd> {
    (first.max(0)..=last.min(HIGHEST.load(Relaxed))).filter(move |fd| role(*fd) == wanted)
}

/// For a forked child: while it held the parent's links, the parent's death would go unseen.
///
/// # Safety
///
/// No [`Hidden`] that exists now may be used or dropped afterwards, unless it was
/// [opened for that](Hidden::open_for_forks_too).
pub unsafe fn close_all_hidden() {
    let is_kept = |fd| entry(fd).is_some_and(|role| role.load(Relaxed) == HIDDEN_IN_FORKS_TOO);
    for fd in with_role(Role::Hidden, 0, RawFd::MAX).filter(|fd| !is_kept(*fd)) {
        unmark(fd);
        // SAFETY: the caller abandons the descriptor's owner.
        unsafe { rustix::io::close(fd) };
    }
}

/// An internal descriptor.
#[derive(Debug)]
pub struct Hidden(RawFd);

impl Hidden {
    /// Hides the descriptor that `open` makes, before any fork can copy it unmarked. It stays where
    /// it is if there is no room higher up.
    pub fn open(open: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        prepare()?;
        let floor =
            PREFERRED_FLOOR.min(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2);
        fork::excluded(|| {
            let fd = open()?;
            let fd = rustix::io::fcntl_dupfd_cloexec(&fd, floor as RawFd).unwrap_or(fd);
            set_role(fd.as_raw_fd(), Role::Hidden)?;
            Ok(Self(rustix::fd::IntoRawFd::into_raw_fd(fd)))
        })
    }

    /// The same for a descriptor that stays open in a forked child.
    pub fn open_for_forks_too(open: impl FnOnce() -> Result<OwnedFd>) -> Result<Self> {
        let hidden = Self::open(open)?;
        entry(hidden.0).inspect(|role| role.store(HIDDEN_IN_FORKS_TOO, Relaxed));
        Ok(hidden)
    }
}

impl AsFd for Hidden {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until this value is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for Hidden {
    fn drop(&mut self) {
        fork::excluded(|| {
            unmark(self.0);
            // SAFETY: this value owns the descriptor.
            unsafe { rustix::io::close(self.0) };
        });
    }
}
