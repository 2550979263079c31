//! What a model is, and how one is run.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use softcm_sync::{Arc, Mutex, thread};

/// Which way a race went. A model panics if it went a way that is not allowed.
pub(crate) type Ending = &'static str;

pub(crate) struct Model {
    pub(crate) name: &'static str,
    /// How many preemptions a full run allows in one execution; `None` for any number.
    pub(crate) bound: Option<usize>,
    /// How many ways the race can go. Loom must reach all, or the model has stopped racing.
    pub(crate) endings: usize,
    pub(crate) run: fn() -> Ending,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) executions: u64,
    pub(crate) endings: BTreeSet<Ending>,
}

impl Model {
    pub(crate) const fn new(name: &'static str, endings: usize, run: fn() -> Ending) -> Self {
        Self { name, bound: None, endings, run }
    }

    pub(crate) const fn bounded(self, preemptions: usize) -> Self {
        Self { bound: Some(preemptions), ..self }
    }

    pub(crate) fn check(&self, bound: Option<usize>) -> Tally {
        let tally = Unseen::<Tally>::default();
        let (run, counted) = (self.run, tally.clone());
        explore(bound, move || {
            let ending = run();
            counted.with(|tally| {
                tally.executions += 1;
                tally.endings.insert(ending);
            });
        });
        let tally = tally.with(std::mem::take);
        // Real threads reach only some.
        let fewest = if cfg!(loom) { self.endings } else { 1 };
        let Tally { endings, .. } = &tally;
        assert!((fewest..=self.endings).contains(&endings.len()), "it ended in {endings:?}");
        tally
    }
}

#[cfg(loom)]
fn explore(bound: Option<usize>, execution: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = bound;
    // The environment must not cut a search short.
    (builder.max_duration, builder.max_permutations) = (None, None);
    builder.check(execution);
}

#[cfg(not(loom))]
fn explore(_bound: Option<usize>, execution: impl Fn()) {
    (0..200).for_each(|_| execution());
}

/// One racing thread.
#[must_use]
pub(crate) struct Actor<T>(thread::JoinHandle<T>);

/// Starts `act` on a thread with its own clone of `shared`.
pub(crate) fn spawn<S: Clone + Send + 'static, T: Send + 'static>(
    shared: &S,
    act: impl FnOnce(&S) -> T + Send + 'static,
) -> Actor<T> {
    let shared = shared.clone();
    Actor(thread::spawn(move || act(&shared)))
}

impl<T> Actor<T> {
    pub(crate) fn join(self) -> T {
        self.0.join().expect("an actor panicked")
    }
}

/// A model's own records. Loom does not see this lock, so it adds no executions and orders nothing.
/// Call nothing of softcm's while holding it.
#[derive(Default)]
pub(crate) struct Unseen<T>(Arc<std::sync::Mutex<T>>);

impl<T> Clone for Unseen<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Unseen<T> {
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What happened, in order. Loom tries every order of the notes, so a note in the middle of a
/// callback or a command lets other threads run there.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Vec<&'static str>>>);

impl Log {
    pub(crate) fn note(&self, what: &'static str) {
        self.0.lock().push(what);
    }

    pub(crate) fn notes(&self) -> Vec<&'static str> {
        self.0.lock().clone()
    }
}
