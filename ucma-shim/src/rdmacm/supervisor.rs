//! Getting a failure out of loom without ending the process.
//!
//! After a deadlock or a panic, loom unwinds the model's other threads, oldest first, when it is no
//! longer able to run them. If one of them holds a lock, its guard panics, and the process aborts. So
//! each model gets a real thread, and its oldest thread is a supervisor that outlives the others. When
//! the supervisor is unwound, it sends the report and stops the real thread for good.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once, mpsc};

use super::model::{Failure, spawn};

/// Loom counts each use of a lock, and making one connection takes hundreds.
const MAX_BRANCHES: usize = 100_000;
/// How loom's message begins. It goes on to list threads by number.
const DEADLOCK: &str = "deadlock; threads";

struct Exploration {
    report: mpsc::Sender<Result<u64, Failure>>,
    executions: u64,
    supervisor: Option<loom::thread::Thread>,
    /// The threads that `spawn` has started in this execution, and that have not finished.
    running: usize,
    latest_panic: Option<String>,
}

std::thread_local! {
    static EXPLORATION: RefCell<Option<Exploration>> = const { RefCell::new(None) };
}

/// Gives `None` outside `explore`.
fn with_exploration<T>(access: impl FnOnce(&mut Exploration) -> T) -> Option<T> {
    EXPLORATION.try_with(|own| own.borrow_mut().as_mut().map(access)).ok()?
}

pub(super) fn explore(model: impl Fn() + Send + Sync + 'static) -> Result<u64, Failure> {
    note_panics();
    let mut builder = loom::model::Builder::new();
    builder.max_branches = builder.max_branches.max(MAX_BRANCHES);
    let ((report, outcome), model) = (mpsc::channel(), Arc::new(model));
    std::thread::spawn(move || {
        let (executions, supervisor, running, latest_panic) = Default::default();
        EXPLORATION.set(Some(Exploration {
            report,
            executions,
            supervisor,
            running,
            latest_panic,
        }));
        let check = || builder.check(move || supervise(model.clone()));
        match panic::catch_unwind(AssertUnwindSafe(check)) {
            Ok(()) => drop(with_exploration(|own| own.report.send(Ok(own.executions)))),
            Err(_) => report_failure(),
        }
    });
    outcome.recv().expect("the model's thread reports before it ends")
}

fn supervise(model: Arc<impl Fn() + Send + Sync + 'static>) {
    let supervisor = Some(loom::thread::current());
    with_exploration(|own| (own.executions, own.supervisor) = (own.executions + 1, supervisor));
    let _first_to_be_unwound = StopOnUnwind;
    // Loom's first thread has one of its small stacks, so the model runs on another.
    drop(spawn(move || model()));
    while with_exploration(|own| own.running) > Some(0) {
        loom::thread::park();
    }
}

/// Keeps the supervisor waiting until `work` has returned.
pub(super) fn counted<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    with_exploration(|own| own.running += 1);
    move || {
        let outcome = work();
        let waiting = with_exploration(|own| {
            own.running -= 1;
            own.supervisor.clone().filter(|_| own.running == 0)
        });
        waiting.flatten().inspect(loom::thread::Thread::unpark);
        outcome
    }
}

struct StopOnUnwind;

impl Drop for StopOnUnwind {
    fn drop(&mut self) {
        if std::thread::panicking() {
            report_failure();
            loop {
                std::thread::park();
            }
        }
    }
}

fn report_failure() {
    with_exploration(|own| {
        let message = own.latest_panic.take().unwrap_or_else(|| "a panic".to_owned());
        let panic = Some(message).filter(|message| !message.starts_with(DEADLOCK));
        own.report.send(Err(Failure::new(own.executions, panic)))
    });
}

/// A destructor cannot see why it runs, so a hook keeps the message. It prints all but loom's deadlock.
fn note_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let formatted = panic.payload().downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(panic.payload().downcast_ref::<&str>().copied());
            let is_noted = message.and_then(|message| {
                with_exploration(|own| own.latest_panic = Some(message.to_owned()))
            });
            if is_noted.is_none() || !message.is_some_and(|message| message.starts_with(DEADLOCK)) {
                earlier(panic);
            }
        }));
    });
}
