//! A queue of events, from which a destroyed object's vanish.

use crate::{Error, Result};
use softcm_sync::Arc;
use std::collections::{BTreeMap, VecDeque};

/// Keeps a descriptor readable while a queue has something to report. Called under the engine's
/// lock.
pub trait Notifier: Send + Sync {
    fn event_queued(&self);
    fn drained(&self);
}

/// Events of type `T`, each about a subject of type `S`.
pub(crate) struct EventQueue<S, T = ()> {
    /// Numbered. The first is never a forgotten one.
    events: VecDeque<(u64, S, T)>,
    pushed: u64,
    /// A subject's events with a lower number are void. Removing them at once would make the
    /// destruction of many objects quadratic.
    forgotten: BTreeMap<S, u64>,
    notifier: Arc<dyn Notifier>,
    closed: bool,
}

impl<S: Ord, T> EventQueue<S, T> {
    pub(crate) fn new(notifier: Arc<dyn Notifier>) -> Self {
        Self {
            events: VecDeque::new(),
            pushed: 0,
            forgotten: BTreeMap::new(),
            notifier,
            closed: false,
        }
    }

    pub(crate) fn push(&mut self, source: S, event: T) {
        if !self.closed {
            self.events.push_back((self.pushed, source, event));
            self.pushed += 1;
            self.notifier.event_queued();
        }
    }

    pub(crate) fn pop(&mut self) -> Result<(S, T)> {
        let none = if self.closed { Error::Removed } else { Error::Empty };
        let (_, source, event) = self.events.pop_front().ok_or(none)?;
        self.tidy();
        Ok((source, event))
    }

    pub(crate) fn forget(&mut self, source: S) {
        if !self.events.is_empty() {
            self.forgotten.insert(source, self.pushed);
            self.tidy();
        }
    }

    /// From now on a reader gets what is queued and then an error, and never waits.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.notifier.event_queued();
    }

    fn tidy(&mut self) {
        let is_void = |(number, source, _): &(u64, S, T)| {
            self.forgotten.get(source).is_some_and(|first_valid| number < first_valid)
        };
        while self.events.front().is_some_and(is_void) {
            self.events.pop_front();
        }
        if self.forgotten.len() > self.events.len() / 2 {
            self.events.retain(|event| !is_void(event));
            self.forgotten.clear();
        }
        if self.events.is_empty() && !self.closed {
            self.notifier.drained();
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use softcm_sync::atomic::{AtomicBool, Ordering::Relaxed};

    impl Notifier for AtomicBool {
        fn event_queued(&self) {
            self.store(true, Relaxed);
        }

        fn drained(&self) {
            self.store(false, Relaxed);
        }
    }

    #[test]
    fn every_short_history_matches_a_plain_list() {
        const STEPS: u32 = 7;
        for history in 0..7u32.pow(STEPS) {
            let notifier = Arc::new(AtomicBool::new(false));
            let (mut queue, mut list) = (EventQueue::new(notifier.clone()), VecDeque::new());
            for step in 0..STEPS {
                match history / 7u32.pow(step) % 7 {
                    source @ 0..3 => {
                        queue.push(source, step);
                        list.push_back((source, step));
                    }
                    choice @ 3..6 => {
                        queue.forget(choice - 3);
                        list.retain(|(source, _)| *source != choice - 3);
                    }
                    _ => assert_eq!(queue.pop().ok(), list.pop_front()),
                }
                assert_eq!(notifier.load(Relaxed), !list.is_empty());
            }
            assert!(std::iter::from_fn(|| queue.pop().ok()).eq(list));
        }
    }
}
