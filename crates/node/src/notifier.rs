//! What a program waits on for an event: a descriptor to poll, and a place to sleep.

mod readiness;

use readiness::Readiness;
use rustix::event::epoll;
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::io::Result;
use softcm_os::semaphore::Semaphore;
use softcm_sync::{Arc, EventFlag, Wakeups};

pub struct EventNotifier(EventFlag<SystemWakeups>);

struct SystemWakeups {
    readiness: Readiness,
    semaphore: Semaphore,
}

impl Wakeups for SystemWakeups {
    fn set_readable(&self) {
        self.readiness.set();
    }

    fn clear_readable(&self) {
        self.readiness.clear();
    }

    fn post_for(&self, sleepers: u32) {
        self.semaphore.post_for(sleepers);
    }

    fn drain_posts(&self) {
        self.semaphore.drain();
    }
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
        let wakeups = SystemWakeups { readiness, semaphore: Semaphore::default() };
        (Arc::new(Self(EventFlag::new(wakeups))), descriptor)
    }

    /// What the descriptor of a connection manager's channel watches. It is as readable as that.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.0.wakeups().readiness.watched()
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
        self.0.has_event()
    }

    /// Runs `watch`, which spins on [`has_event`](Self::has_event) and takes the event itself.
    pub(crate) fn watched<T>(&self, watch: impl FnOnce() -> T) -> T {
        self.0.watched(watch)
    }
}

/// A thread's place among those asleep on a notifier.
pub struct Sleeper(Arc<EventNotifier>);

impl Sleeper {
    pub(crate) fn new(notifier: Arc<EventNotifier>) -> Self {
        notifier.0.add_sleeper();
        Self(notifier)
    }

    /// What to wait on. A wake-up may be for nothing.
    pub fn semaphore(&self) -> *mut libc::sem_t {
        self.0.0.wakeups().semaphore.as_ptr()
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.0.0.remove_sleeper();
    }
}

impl softcm_verbs::Notifier for EventNotifier {
    fn event_queued(&self) {
        self.0.raise();
    }

    fn drained(&self) {
        self.0.clear();
    }
}

pub(crate) struct ChannelNotifier(pub Arc<EventNotifier>);

impl softcm_ucma_shim::Notifier for ChannelNotifier {
    fn event_queued(&self) {
        self.0.0.raise();
    }

    fn drained(&self) {
        self.0.0.clear();
    }
}
