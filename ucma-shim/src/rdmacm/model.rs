//! Running a user's model under loom, and saying what its threads were waiting for when it failed.

use std::cell::RefCell;
use std::fmt;

use softcm_sync::thread::{Builder, JoinHandle};

/// Loom's own stacks of 32 KiB are too small for a debug build of softcm, or for a backtrace. Loom
/// counts this in words and std in bytes, and it is enough for both.
const STACK_SIZE: usize = if cfg!(loom) { 1 << 16 } else { 1 << 21 };

std::thread_local! {
    /// The calls that are blocked. All the threads of a model share one real thread, and so this list.
    static WAITS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// A blocked call. It has no destructor, so that it stays listed if the model fails meanwhile.
#[must_use]
pub(super) struct Wait(Option<String>);

impl Wait {
    pub(super) fn begin(describe: impl FnOnce() -> String) -> Self {
        let description = cfg!(loom).then(describe);
        WAITS.with_borrow_mut(|waits| waits.extend(description.clone()));
        Self(description)
    }

    pub(super) fn end(self) {
        WAITS.with_borrow_mut(|waits| {
            if let Some(index) = waits.iter().position(|wait| Some(wait) == self.0.as_ref()) {
                waits.remove(index);
            }
        });
    }
}

/// Starts a thread: loom's under `--cfg loom`, and otherwise a real one. Its stack is large enough for
/// softcm's calls. A model can start three.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    #[cfg(loom)]
    let work = super::supervisor::counted(work);
    Builder::new().stack_size(STACK_SIZE).spawn(work).expect("a thread can be started")
}

/// Runs `model` under loom in every interleaving of its threads, and gives the number of executions.
///
/// The model makes its simulator, and [`spawn`]s its threads, anew each time. Its own locks and
/// atomics must be those of `loom::sync`. To shorten a long run, set `LOOM_MAX_PREEMPTIONS` to 2 or 3.
///
/// # Errors
/// At the first execution that deadlocks or panics. Its threads are left as they stand, and their
/// memory is not freed.
///
/// # Panics
/// Unless the crate is built with `RUSTFLAGS="--cfg loom"`.
pub fn explore(model: impl Fn() + Send + Sync + 'static) -> Result<u64, Failure> {
    #[cfg(loom)]
    return super::supervisor::explore(model);
    #[cfg(not(loom))]
    {
        drop(model);
        panic!("rdmacm::explore needs loom: build with RUSTFLAGS=\"--cfg loom\"");
    }
}

/// An execution that deadlocked or panicked. It prints with each call of librdmacm that was blocked.
#[derive(Clone)]
pub struct Failure {
    execution: u64,
    /// `None` for a deadlock.
    panic: Option<String>,
    waits: Vec<String>,
}

impl Failure {
    /// To be called on the model's thread.
    #[cfg(loom)]
    pub(super) fn new(execution: u64, panic: Option<String>) -> Self {
        Self { execution, panic, waits: WAITS.take() }
    }

    /// Whether every thread that had not finished was blocked.
    pub fn is_deadlock(&self) -> bool {
        self.panic.is_none()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.panic {
            None => write!(f, "deadlock in execution {}", self.execution)?,
            Some(message) => write!(f, "panic in execution {}: {message}", self.execution)?,
        }
        self.waits.iter().try_for_each(|wait| write!(f, "\n  {wait}"))
    }
}

/// The same as `Display`, so that `unwrap` prints the blocked calls.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
