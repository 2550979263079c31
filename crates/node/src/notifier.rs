//! What a program waits on for an event: a descriptor to poll, and a place to sleep.

mod readiness;

use readiness::Readiness;
use rustix::event::epoll;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::Result;
use softcm_os::semaphore::Semaphore;
use softcm_sync::atomic::{AtomicBool, Ordering};
use softcm_sync::{Arc, Mutex};

pub struct EventNotifier {
    has_event: AtomicBool,
    state: Mutex<State>,
    readiness: Readiness,
    semaphore: Semaphore,
}

#[derive(Default)]
struct State {
    is_readable: bool,
    /// An event came while a watcher was about to take it, so the descriptor was spared.
    owes_edge: bool,
    watchers: u32,
    sleepers: u32,
}

impl EventNotifier {
    /// For a channel of verbs. Also returns the program's descriptor, which is closed on `exec`.
    pub fn new() -> Result<(Arc<Self>, OwnedFd)> {
        Readiness::pipe().map(Self::with)
    }

    /// The same for a channel of the connection manager.
    pub(crate) fn for_cm() -> Result<(Arc<Self>, OwnedFd)> {
        Readiness::epoll().map(Self::with)
    }

    fn with((readiness, descriptor): (Readiness, OwnedFd)) -> (Arc<Self>, OwnedFd) {
        let notifier = Self {
            has_event: AtomicBool::new(false),
            state: Mutex::new(State::default()),
            readiness,
            semaphore: Semaphore::default(),
        };
        (Arc::new(notifier), descriptor)
    }

    /// What the descriptor of a connection manager's channel watches. It is as readable as that.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.readiness.watched()
    }

    /// Whether `descriptor` is still this channel's. A program can close one behind our back.
    pub fn is_behind(&self, descriptor: impl AsFd) -> bool {
        let (data, flags) = (epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        self.source().is_some_and(|event| epoll::modify(descriptor, event, data, flags).is_ok())
    }

    /// Whether `descriptor` could be a connection manager's channel, such as a parent process's.
    pub fn resembles(descriptor: impl AsFd) -> bool {
        let link = format!("/proc/self/fd/{}", descriptor.as_fd().as_raw_fd());
        match rustix::fs::readlink(link, Vec::new()) {
            Ok(target) => target.as_bytes() == b"anon_inode:[eventpoll]",
            Err(_) => rustix::fs::fstat(descriptor).is_ok_and(|status| status.st_size == 0),
        }
    }

    #[inline]
    pub(crate) fn has_event(&self) -> bool {
        self.has_event.load(Ordering::Acquire)
    }

    fn raise(&self) {
        let mut state = self.state.lock();
        self.has_event.store(true, Ordering::Release);
        state.owes_edge = true;
        self.wake(&mut state);
    }

    fn clear(&self) {
        let mut state = self.state.lock();
        self.has_event.store(false, Ordering::Release);
        state.owes_edge = false;
        if std::mem::take(&mut state.is_readable) {
            self.readiness.clear();
        }
    }

    fn wake(&self, state: &mut State) {
        if state.watchers > 0 || !self.has_event() {
            return;
        }
        if std::mem::take(&mut state.owes_edge) {
            state.is_readable = true;
            self.readiness.set();
        }
        if state.sleepers > 0 {
            self.semaphore.post_for(state.sleepers);
        }
    }

    /// Runs `watch`, which spins on [`has_event`](Self::has_event) and takes the event itself.
    pub(crate) fn watched<T>(&self, watch: impl FnOnce() -> T) -> T {
        self.state.lock().watchers += 1;
        scopeguard::defer! {
            let mut state = self.state.lock();
            state.watchers -= 1;
            self.wake(&mut state);
        }
        watch()
    }
}

/// A thread's place among those asleep on a notifier.
pub struct Sleeper(Arc<EventNotifier>);

impl Sleeper {
    pub(crate) fn new(notifier: Arc<EventNotifier>) -> Self {
        let mut state = notifier.state.lock();
        state.sleepers += 1;
        notifier.wake(&mut state);
        drop(state);
        Self(notifier)
    }

    /// What to wait on. A wake-up may be for nothing.
    pub fn semaphore(&self) -> *mut libc::sem_t {
        self.0.semaphore.as_ptr()
    }
}

impl Drop for Sleeper {
    /// If an event is still there, this thread was cancelled or there are more: wake the next.
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.sleepers -= 1;
        self.0.semaphore.drain();
        self.0.wake(&mut state);
    }
}

impl softcm_verbs::Notifier for EventNotifier {
    fn event_queued(&self) {
        self.raise();
    }

    fn drained(&self) {
        self.clear();
    }
}

pub(crate) struct ChannelNotifier(pub Arc<EventNotifier>);

impl softcm_ucma_shim::Notifier for ChannelNotifier {
    fn event_queued(&self) {
        self.0.raise();
    }

    fn drained(&self) {
        self.0.clear();
    }
}
