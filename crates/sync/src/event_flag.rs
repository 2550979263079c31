//! Whether a queue holds an event, and who must be told so.
//!
//! A program waits for an event in three ways. It polls a descriptor, or a *watcher* spins on the
//! flag, or a *sleeper* waits on a semaphore. While there is a watcher the other two are not told,
//! which saves the system calls. They are told when it leaves, if an event is still there.

use crate::Mutex;
use crate::atomic::AtomicBool;
use crate::atomic::Ordering::{Acquire, Release};

/// The descriptor and the semaphore. Every call is made under the flag's lock.
pub trait Wakeups {
    /// Makes the descriptor readable, with an edge even if it was already.
    fn set_readable(&self);
    fn clear_readable(&self);
    /// Adds one to the semaphore, unless it already has one for each sleeper.
    fn post_for(&self, sleepers: u32);
    /// Takes the semaphore down to zero.
    fn drain_posts(&self);
}

pub struct EventFlag<W> {
    has_event: AtomicBool,
    state: Mutex<State>,
    wakeups: W,
}

#[derive(Default)]
struct State {
    is_readable: bool,
    /// An event came while a watcher was about to take it, so the descriptor was spared.
    owes_edge: bool,
    watchers: u32,
    sleepers: u32,
}

impl<W: Wakeups> EventFlag<W> {
    pub fn new(wakeups: W) -> Self {
        Self { has_event: AtomicBool::new(false), state: Mutex::new(State::default()), wakeups }
    }

    pub fn wakeups(&self) -> &W {
        &self.wakeups
    }

    #[inline]
    pub fn has_event(&self) -> bool {
        self.has_event.load(Acquire)
    }

    /// Call for every event that is queued.
    pub fn raise(&self) {
        let mut state = self.state.lock();
        self.has_event.store(true, Release);
        state.owes_edge = true;
        self.wake(&mut state);
    }

    /// Call when the queue has become empty.
    pub fn clear(&self) {
        let mut state = self.state.lock();
        self.has_event.store(false, Release);
        state.owes_edge = false;
        if std::mem::take(&mut state.is_readable) {
            self.wakeups.clear_readable();
        }
    }

    fn wake(&self, state: &mut State) {
        if state.watchers > 0 || !self.has_event() {
            return;
        }
        if std::mem::take(&mut state.owes_edge) {
            state.is_readable = true;
            self.wakeups.set_readable();
        }
        if state.sleepers > 0 {
            self.wakeups.post_for(state.sleepers);
        }
    }

    /// Runs `watch`, which spins on [`has_event`](Self::has_event) and takes the event itself.
    pub fn watched<T>(&self, watch: impl FnOnce() -> T) -> T {
        self.state.lock().watchers += 1;
        let _leaving = scopeguard::guard((), |()| {
            let mut state = self.state.lock();
            state.watchers -= 1;
            self.wake(&mut state);
        });
        watch()
    }

    /// Call before waiting on the semaphore. A wake-up may be for nothing.
    pub fn add_sleeper(&self) {
        let mut state = self.state.lock();
        state.sleepers += 1;
        self.wake(&mut state);
    }

    /// If an event is still there, this thread was cancelled or there are more: wakes the next.
    pub fn remove_sleeper(&self) {
        let mut state = self.state.lock();
        state.sleepers -= 1;
        self.wakeups.drain_posts();
        self.wake(&mut state);
    }
}
