//! Calls that may block. They return to C to sleep, with what is needed to try again.

use crate::boundary::{Errno, Result, control, routine};
use rustix::fd::{BorrowedFd, RawFd};
use rustix::fs::OFlags;
use softcm_entry_point::entry_point;
use softcm_fabric::{Gate, Node, Sleeper};
use std::sync::Arc;

const WOULD_BLOCK: Errno = Errno(libc::EAGAIN);

/// `struct outcome`.
#[repr(C)]
pub(crate) struct Outcome {
    value: isize,
    waiter: Option<Box<Waiter>>,
}

pub(crate) struct Waiter {
    sleeper: Sleeper,
    retry: Box<dyn FnMut() -> Option<Result<usize>>>,
    _seen: Option<softcm_fabric::lab::Waiting>,
}

impl Outcome {
    pub(crate) fn done(value: usize) -> Self {
        Self { value: value as isize, waiter: None }
    }

    fn asleep(waiter: Box<Waiter>) -> Self {
        Self { value: 0, waiter: Some(waiter) }
    }

    /// Runs the body of an entry point that may block.
    pub(crate) fn of(call: impl FnOnce() -> Result<Self>) -> Self {
        routine(call).unwrap_or_else(|errno| Self { value: -errno.0 as isize, waiter: None })
    }
}

/// Repeats `attempt` while it gives EAGAIN, as a `read` of `fd` would wait.
pub(crate) fn take_event(
    node: &Node,
    (gate, fd): (&Arc<Gate>, RawFd),
    mut attempt: impl FnMut() -> Result<usize> + 'static,
) -> Result<Outcome> {
    let mut retry = move || Some(attempt()).filter(|result| *result != Err(WOULD_BLOCK));
    if let Some(result) = retry() {
        return result.map(Outcome::done);
    }
    // SAFETY: the descriptor is only asked for its flags, which fails if it has been closed.
    let flags = rustix::fs::fcntl_getfl(unsafe { BorrowedFd::borrow_raw(fd) })?;
    if flags.contains(OFlags::NONBLOCK) {
        node.expect_event();
        return Err(WOULD_BLOCK);
    }
    match node.wait_at(gate, &mut retry) {
        Ok(result) => result.map(Outcome::done),
        Err(sleeper) => {
            let _seen = crate::lab::waiting_at(node, fd);
            Ok(Outcome::asleep(Box::new(Waiter { sleeper, retry: Box::new(retry), _seen })))
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn softcm_semaphore(waiter: &Waiter) -> *mut libc::sem_t {
    waiter.sleeper.semaphore()
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_resume(mut waiter: Box<Waiter>) -> Outcome {
    Outcome::of(|| match (waiter.retry)() {
        Some(result) => result.map(Outcome::done),
        None => Ok(Outcome::asleep(waiter)),
    })
}

/// The thread was cancelled or interrupted.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_abandon(waiter: Box<Waiter>) {
    let _ = control(|| {
        drop(waiter);
        Ok(())
    });
}
