//! What a process's threads are seen to do, and for how long they have done nothing else.

use softcm_lab::trace::Micros;

/// How long threads must stay blocked to count as still. A message in flight arrives far sooner.
pub(super) const SETTLE: Micros = 400_000;

/// One look at one thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub tid: u32,
    pub wait: Wait,
    /// Its count of context switches. If that is unchanged, the thread has not run.
    pub switches: u64,
}

/// What a thread is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It is running, has a time-out, or waits for something unknown.
    Nothing,
    /// SIGCONT, or its debugger.
    Continue,
    /// Another thread of its process.
    Sibling,
    /// Input on one of these descriptors.
    Input(Vec<i32>),
    /// A connection to a socket.
    Accept,
    /// A child's end.
    Child,
    Signal,
}

/// A process's threads as last seen, and when they last changed or were stopped.
#[derive(Debug, Default)]
pub(super) struct ThreadWatch {
    pub(super) threads: Vec<Thread>,
    changed: Micros,
    stopped: Micros,
}

impl ThreadWatch {
    pub(super) fn see(&mut self, threads: Vec<Thread>, now: Micros) {
        if threads.iter().any(|thread| thread.wait == Wait::Continue) {
            self.stopped = now;
        }
        if threads != self.threads {
            (self.threads, self.changed) = (threads, now);
        }
    }

    pub(super) fn note_activity(&mut self, now: Micros) {
        self.changed = self.changed.max(now);
    }

    /// Whether every thread has long been blocked, with no time-out.
    pub(super) fn is_still(&self, now: Micros) -> bool {
        self.is_still_for(SETTLE, now)
    }

    pub(super) fn is_still_for(&self, time: Micros, now: Micros) -> bool {
        let blocked = |thread: &Thread| !matches!(thread.wait, Wait::Nothing | Wait::Continue);
        !self.threads.is_empty()
            && self.threads.iter().all(blocked)
            && now.saturating_sub(self.changed) >= time
    }

    /// How long the process has been free to run since `then`. Time at a breakpoint is not its fault.
    pub(super) fn age(&self, then: Micros, now: Micros) -> Micros {
        now.saturating_sub(then.max(self.stopped))
    }
}
