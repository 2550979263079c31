//! The means by which a model sees what happens.

use std::sync::PoisonError;

use softcm_sync::{Arc, Mutex};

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

/// Stands for memory that is not atomic. Loom fails the model unless each write is ordered with
/// every other access, so this shows a missing `Acquire` or `Release` that no value would show.
#[derive(Default)]
pub(crate) struct PlainMemory(#[cfg(loom)] std::sync::Mutex<loom::cell::UnsafeCell<()>>);

impl PlainMemory {
    pub(crate) fn read(&self) {
        #[cfg(loom)]
        self.0.lock().unwrap().with(|_| {});
    }

    pub(crate) fn write(&self) {
        #[cfg(loom)]
        self.0.lock().unwrap().with_mut(|_| {});
    }
}

/// The descriptor of an event queue. Its queue's lock must order the calls.
#[derive(Clone, Default)]
pub(crate) struct Descriptor {
    /// Whether it is readable, and how many edges it has given.
    state: Unseen<(bool, usize)>,
    calls: Arc<PlainMemory>,
}

impl Descriptor {
    pub(crate) fn set(&self) {
        self.calls.write();
        self.state.with(|state| *state = (true, state.1 + 1));
    }

    pub(crate) fn clear(&self) {
        self.calls.write();
        self.state.with(|state| state.0 = false);
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.state.with(|state| state.0)
    }

    pub(crate) fn edges(&self) -> usize {
        self.state.with(|state| state.1)
    }
}
