//! Naming a file by a folder's descriptor where there is no `/proc`, for `bind` and `connect`, which
//! have no `at` form.

use crate::own_memory::OwnMemory;
use rustix::fd::BorrowedFd;
use rustix::fs::Mode;
use rustix::io::{Errno, Result};
use std::ffi::{c_int, c_long, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

const STACK_SIZE: usize = 256 << 10;

/// Runs `act` with `folder` as its working folder and no umask, and leaves the program's alone.
///
/// That takes a thread which does not share them, and the caller sleeps until it has ended. It is
/// made by `clone` because containers forbid `unshare`.
pub fn within<T>(folder: BorrowedFd<'_>, act: impl FnOnce() -> Result<T>) -> Result<T> {
    extern "C" fn start(body: *mut c_void) -> c_int {
        // SAFETY: `within` passes this, and is suspended until this thread ends.
        let body = unsafe { &mut *body.cast::<&mut dyn FnMut()>() };
        let _ = catch_unwind(AssertUnwindSafe(body));
        0
    }
    let (mut act, mut outcome) = (Some(act), Err(Errno::IO));
    let mut body: &mut dyn FnMut() = &mut || {
        rustix::process::umask(Mode::empty());
        outcome = rustix::process::fchdir(folder).and_then(|()| act.take().ok_or(Errno::IO)?());
    };
    let stack = OwnMemory::private(STACK_SIZE)?;
    let shared = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
    let mask = swap_signal_mask(u64::MAX);
    // SAFETY: the thread borrows this one's thread-local storage and `body`, while CLONE_VFORK keeps
    // this one from running. It takes no signal, and has left its stack when the call returns.
    let thread = unsafe {
        let top = stack.start().as_ptr().byte_add(STACK_SIZE);
        libc::clone(start, top, shared | libc::CLONE_VFORK, (&raw mut body).cast())
    };
    let failure = (thread < 0).then(crate::last_errno);
    swap_signal_mask(mask);
    failure.map_or(outcome, Err)
}

/// Unlike the C library's call, this blocks the library's own signals too.
fn swap_signal_mask(mask: u64) -> u64 {
    let (how, mut previous) = (c_long::from(libc::SIG_SETMASK), 0u64);
    // SAFETY: both sets have the size that is given.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut previous, 8usize)
    };
    previous
}

#[test]
fn the_working_folder_changes_for_the_step_alone() {
    use rustix::fd::AsFd;
    let (root, before) = (std::fs::File::open("/").unwrap(), std::env::current_dir().unwrap());
    let inside = within(root.as_fd(), || rustix::process::getcwd(Vec::new())).unwrap();
    assert_eq!(inside.as_bytes(), b"/");
    assert_eq!(within(root.as_fd(), || Err::<(), _>(Errno::DOM)), Err(Errno::DOM));
    assert_eq!(std::env::current_dir().unwrap(), before);
}
