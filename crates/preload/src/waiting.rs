//! Calls that may block. They return to C to sleep, with what is needed to try again.

use crate::boundary::{Errno, Error, Result, caught, uncancellable};
use rustix::fd::{BorrowedFd, RawFd};
use rustix::fs::OFlags;
use softcm_entry_point::entry_point;
use softcm_hooks::{Call, Target, Waiting};
use softcm_node::{EventNotifier, Node, Sleeper};
use std::sync::Arc;

/// `struct outcome`.
#[repr(C)]
pub(crate) struct Outcome {
    value: isize,
    waiter: Option<Box<Waiter>>,
}

pub(crate) struct Waiter {
    sleeper: Sleeper,
    retry: Box<dyn FnMut() -> Option<Result<usize>>>,
    _seen: Option<Waiting>,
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
        caught(call).unwrap_or_else(|error| Self { value: -error.errno().0 as isize, waiter: None })
    }
}

/// Repeats `attempt` while it gives EAGAIN, as a `read` of `fd` would wait.
pub(crate) fn take_event(
    node: &Node,
    call: Call,
    (notifier, fd): (&Arc<EventNotifier>, RawFd),
    mut attempt: impl FnMut() -> Result<usize> + 'static,
) -> Result<Outcome> {
    let mut retry = move || {
        Some(attempt()).filter(|result| !result.is_err_and(|error| error.errno() == Errno::EAGAIN))
    };
    if let Some(result) = retry() {
        return result.map(Outcome::done);
    }
    // SAFETY: the descriptor is only asked for its flags, which fails if it has been closed.
    let flags = rustix::fs::fcntl_getfl(unsafe { BorrowedFd::borrow_raw(fd) })?;
    if flags.contains(OFlags::NONBLOCK) {
        node.expect_event();
        return Err(Error::Empty);
    }
    match node.wait_at(notifier, &mut retry) {
        Ok(result) => result.map(Outcome::done),
        Err(sleeper) => {
            let _seen =
                node.hooks().and_then(|hooks| Waiting::begin(hooks, call, Target::Channel(fd)));
            Ok(Outcome::asleep(Box::new(Waiter { sleeper, retry: Box::new(retry), _seen })))
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn softcm_semaphore(waiter: &Waiter) -> *mut libc::sem_t {
    waiter.sleeper.semaphore()
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_resume(mut waiter: Box<Waiter>) -> Outcome {
    Outcome::of(|| match (waiter.retry)() {
        Some(result) => result.map(Outcome::done),
        None => Ok(Outcome::asleep(waiter)),
    })
}

/// The thread was cancelled or interrupted.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_abandon(waiter: Box<Waiter>) {
    let _ = uncancellable(|| {
        drop(waiter);
        Ok(())
    });
}
