//! Locks on single bytes of a file. The kernel drops them when their holder dies, however it dies.

use rustix::fd::{AsFd, AsRawFd};
use rustix::io::{Errno, Result};

fn control(file: impl AsFd, command: libc::c_int, byte: u32) -> Result<libc::flock> {
    // SAFETY: a `flock` is plain integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_start, lock.l_len) = (libc::F_WRLCK as _, byte.into(), 1);
    let (fd, command) = (libc::c_long::from(file.as_fd().as_raw_fd()), libc::c_long::from(command));
    // SAFETY: both commands take a pointer to a `flock`.
    match unsafe { libc::syscall(libc::SYS_fcntl, fd, command, &raw mut lock) } {
        0 => Ok(lock),
        _ => Err(crate::last_errno()),
    }
}

/// Takes the byte for as long as this opening of the file lasts. False if another has it.
pub fn try_take(file: impl AsFd, byte: u32) -> Result<bool> {
    match control(file, libc::F_OFD_SETLK, byte) {
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// Whether another opening of the file holds the byte. In doubt, it does.
pub fn is_held(file: impl AsFd, byte: u32) -> bool {
    !control(file, libc::F_OFD_GETLK, byte)
        .is_ok_and(|lock| i32::from(lock.l_type) == libc::F_UNLCK)
}
