//! The flag behind each channel's descriptor and sleepers. A lost wake-up shows as a deadlock.

use std::collections::VecDeque;

use softcm_sync::{Arc, Condvar, EventFlag, Mutex, ThreadToken, Wakeups};

use crate::model::{Model, Search, spawn};
use crate::table::tuples;
use crate::watching::{Descriptor, PlainMemory};

pub(super) const MODELS: &[Model] = &[
    Model::table("event-flag-one-waiter", |search| waiters(search, 1)),
    Model::table("event-flag-two-waiters", |search| waiters(search, 2)).bounded(3),
];

/// A semaphore as glibc has it: a post wakes one thread, which need not take the post.
#[derive(Default)]
struct Semaphore {
    /// The value, and who is asleep.
    state: Mutex<(u32, VecDeque<ThreadToken>)>,
    woken: Condvar,
}

impl Semaphore {
    fn wait(&self) {
        let (mut state, thread) = (self.state.lock(), ThreadToken::current());
        while state.0 == 0 {
            state.1.push_back(thread);
            while state.1.contains(&thread) {
                state = self.woken.wait(state);
            }
        }
        state.0 -= 1;
    }

    /// Sleeps as `wait` does, and leaves at some moment, perhaps having used up a wake-up.
    fn wait_until_cancelled(&self) {
        let thread = ThreadToken::current();
        self.state.lock().1.push_back(thread);
        self.state.lock().1.retain(|asleep| *asleep != thread);
    }
}

#[derive(Default)]
struct System {
    descriptor: Descriptor,
    semaphore: Semaphore,
}

impl Wakeups for System {
    fn set_readable(&self) {
        self.descriptor.set();
    }

    fn clear_readable(&self) {
        assert!(self.descriptor.is_readable(), "a system call was made for nothing");
        self.descriptor.clear();
    }

    fn post_for(&self, sleepers: u32) {
        assert!(sleepers > 0, "a system call was made for nothing");
        let mut state = self.semaphore.state.lock();
        if state.0 < sleepers {
            state.0 += 1;
            state.1.pop_front();
            self.semaphore.woken.notify_all();
        }
    }

    fn drain_posts(&self) {
        self.semaphore.state.lock().0 = 0;
    }
}

/// How a thread waits for one event.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Waiter {
    Sleeps,
    WatchesThenSleeps,
    /// It takes an event only if it sees one at once.
    Watches,
    IsCancelled,
}

struct Channel {
    queued: Mutex<usize>,
    flag: EventFlag<System>,
    /// Written before the first event is queued.
    cause: PlainMemory,
}

impl Channel {
    fn push(&self) {
        let mut queued = self.queued.lock();
        *queued += 1;
        self.flag.raise();
    }

    fn take(&self) -> bool {
        let mut queued = self.queued.lock();
        let had_one = *queued > 0;
        *queued -= usize::from(had_one);
        if had_one && *queued == 0 {
            self.flag.clear();
        }
        had_one
    }

    fn watch(&self) -> bool {
        self.flag.watched(|| {
            self.flag.has_event() && {
                self.cause.read();
                self.take()
            }
        })
    }

    /// Gives whether it took an event.
    fn wait(&self, waiter: Waiter) -> bool {
        match waiter {
            Waiter::Watches => return self.watch(),
            Waiter::WatchesThenSleeps if self.watch() => return true,
            _ => self.flag.add_sleeper(),
        }
        let semaphore = &self.flag.wakeups().semaphore;
        if waiter == Waiter::IsCancelled {
            semaphore.wait_until_cancelled();
        } else {
            semaphore.wait();
            while !self.take() {
                semaphore.wait();
            }
        }
        self.flag.remove_sleeper();
        waiter != Waiter::IsCancelled
    }
}

/// There is an event for each thread that may take one, and at least one.
fn waiters(search: &mut Search, count: usize) {
    use Waiter::*;
    const KINDS: [Waiter; 4] = [Sleeps, WatchesThenSleeps, Watches, IsCancelled];
    for choice in tuples(count, KINDS.len()).filter(|choice| choice.is_sorted()) {
        let waiters: Vec<_> = choice.into_iter().map(|index| KINDS[index]).collect();
        let takers = waiters.iter().filter(|waiter| **waiter != IsCancelled).count();
        for events in takers.max(1)..=2 {
            let waiters = waiters.clone();
            search.race((waiters.clone(), events), move || race(&waiters, events));
        }
    }
}

fn race(waiters: &[Waiter], events: usize) {
    let flag = EventFlag::new(System::default());
    let channel = Arc::new(Channel { queued: Mutex::new(0), flag, cause: PlainMemory::default() });
    let start = |&waiter: &Waiter| spawn(&channel, move |channel| channel.wait(waiter));
    let threads: Vec<_> = waiters.iter().map(start).collect();
    channel.cause.write();
    (0..events).for_each(|_| channel.push());
    let left = events - threads.into_iter().map(|it| usize::from(it.join())).sum::<usize>();

    let System { descriptor, semaphore } = channel.flag.wakeups();
    assert_eq!(descriptor.is_readable(), left > 0, "the descriptor is wrong about {left} events");
    assert_eq!(channel.flag.has_event(), left > 0);
    assert_eq!(semaphore.state.lock().0, 0, "a post was left for nobody");
    // With everyone gone, an event gives one edge at once, and none while it is watched.
    let edges = descriptor.edges();
    channel.push();
    channel.flag.watched(|| (0..2).for_each(|_| channel.push()));
    channel.flag.watched(|| {});
    assert_eq!(descriptor.edges(), edges + 2);
    assert_eq!(semaphore.state.lock().0, 0, "a sleeper is still counted");
}
