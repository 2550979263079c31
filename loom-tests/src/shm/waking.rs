//! Who wakes a process, and when. A lost wake-up shows as a deadlock.

use softcm_shm::alarm::Waker;
use softcm_shm::ring::Consumer;
use softcm_shm::wake_policy::{Rest, WakePolicy};
use softcm_sync::{Arc, Condvar, Mutex};

use super::Atomics;
use super::link::{FirstWords, Link};
use crate::model::{Model, Search, spawn};
use crate::table::tuples;

pub(super) const MODELS: &[Model] = &[
    Model::table("deferred-fence", deferred_fence).bounded(4),
    Model::table("two-wakers", two_wakers).bounded(3),
    Model::table("wake-policy", wake_policy).bounded(3),
];

fn deferred_fence(search: &mut Search) {
    search.race("two packets", || stream_packets(2));
}

/// Only the first packet is fenced. Each is answered, and both processes sleep when they can.
fn stream_packets(count: u8) {
    let links = [Link::new(4), Link::new(4)];
    let [(mut packets, mut arrivals), (mut answers, mut answered)] =
        links.each_ref().map(|link| link.ends());

    let receiver = spawn(&links, move |[forth, back]| {
        let mut waker = Waker::default();
        for _ in 0..count {
            assert!(back.try_write(&mut answers, forth.read(&mut arrivals), 0));
            back.wake_consumer_if(|alarm, index| waker.must_wake(alarm, index));
        }
    });
    let ([forth, back], mut waker) = (&links, Waker::default());
    for number in 0..count {
        assert!(forth.try_write(&mut packets, (number, 1), 0));
        let must_wake = if number == 0 { Waker::must_wake } else { Waker::must_wake_unfenced };
        forth.wake_consumer_if(|alarm, index| must_wake(&mut waker, alarm, index));
    }
    for number in 0..count {
        assert_eq!(back.read(&mut answered), (number, 1));
        forth.wake_consumer_if(|alarm, index| waker.must_wake_after_answer(alarm, index));
    }
    receiver.join();
}

/// Two processes send to one, over a ring each, and share its alarm.
fn two_wakers(search: &mut Search) {
    search.race("", || {
        let links = [Link::new(2), Link::new(2)];
        let [(first, mut arrivals), (second, mut later_arrivals)] =
            links.each_ref().map(|link| link.ends());
        let senders = [(0, first), (1, second)].map(|(own, mut producer)| {
            spawn(&links, move |links| {
                assert!(links[own].try_write(&mut producer, (1, 1), 0));
                links[0].wake_consumer_if(|alarm, index| Waker::default().must_wake(alarm, index));
            })
        });
        links[0].read(&mut arrivals);
        while links[1].try_read(&mut later_arrivals).is_none() {
            softcm_shm::alarm::set(&links[0].consumer_alarm, 0);
            if !later_arrivals.has_record() {
                links[0].consumer_bell.sleep();
            }
        }
        senders.into_iter().for_each(|sender| sender.join());
    });
}

/// What a thread of the program does, as in `crates/node/src/waiting.rs`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Poll,
    KeepUp,
    /// It blocks, and has its event before the spin is over.
    Spin,
    ExpectEvent,
    Sleep,
}

/// What the engine's lock covers.
struct Engine {
    policy: WakePolicy<Atomics>,
    arrivals: Consumer<FirstWords>,
}

/// What ends the sleeps of the progress thread.
#[derive(Default)]
struct Poller {
    has_rung: bool,
    naps_end: bool,
    has_received: bool,
}

struct Node {
    link: Arc<Link>,
    engine: Mutex<Engine>,
    poller: Mutex<Poller>,
    polled: Condvar,
}

impl Node {
    fn tell_poller(&self, news: impl FnOnce(&mut Poller)) {
        news(&mut self.poller.lock());
        self.polled.notify_all();
    }

    fn receive(&self, engine: &mut Engine) -> bool {
        let found = self.link.try_read(&mut engine.arrivals).is_some();
        if found {
            self.tell_poller(|poller| poller.has_received = true);
        }
        found
    }

    fn step(&self, step: Step) {
        let mut engine = self.engine.lock();
        match step {
            Step::Poll => engine.policy.note_poll(),
            Step::KeepUp => engine.policy.note_busy(),
            Step::Spin => engine.policy.begin_spin(),
            Step::ExpectEvent if engine.policy.expect_event() => {}
            Step::ExpectEvent => return,
            Step::Sleep => engine.policy.set_alarm(),
        }
        self.receive(&mut engine);
    }

    /// The loop of `crates/node/src/progress.rs`, until the record has been received.
    fn make_progress(&self) {
        loop {
            let mut engine = self.engine.lock();
            engine.policy.progress_wakes();
            if self.receive(&mut engine) {
                return;
            }
            drop(engine);
            let mut engine = self.engine.lock();
            let rest = engine.policy.progress_rests();
            if rest == Rest::Sleep && self.receive(&mut engine) {
                return;
            }
            drop(engine);
            let mut poller = self.poller.lock();
            while !(poller.has_rung || poller.has_received || poller.naps_end && rest == Rest::Nap)
            {
                poller = self.polled.wait(poller);
            }
            poller.has_rung = false;
            if poller.has_received {
                return;
            }
        }
    }
}

fn wake_policy(search: &mut Search) {
    use Step::*;
    const STEPS: [Step; 5] = [Poll, KeepUp, Spin, ExpectEvent, Sleep];
    // After a poll, the progress thread's first rest is a nap.
    for before in [None, Some(Poll)] {
        for choice in tuples(2, STEPS.len()) {
            let steps = [STEPS[choice[0]], STEPS[choice[1]]];
            search.race((before, steps), move || deliver(before, steps));
        }
    }
}

/// A record arrives, whatever the program does. Naps end only if the program is not known to be
/// asleep, so a sleeper's record must not need that.
fn deliver(before: Option<Step>, steps: [Step; 2]) {
    let link = Link::new(2);
    let (mut producer, arrivals) = link.ends();
    let policy = WakePolicy::new(link.consumer_alarm.clone());
    let (engine, (poller, polled)) = (Mutex::new(Engine { policy, arrivals }), Default::default());
    let node = Arc::new(Node { link, engine, poller, polled });
    before.into_iter().for_each(|step| node.step(step));

    let progress = spawn(&node, |node| node.make_progress());
    let sender = spawn(&node, move |node| {
        assert!(node.link.try_write(&mut producer, (1, 1), 0));
        if Waker::default().must_wake(&node.link.consumer_alarm, 0) {
            node.tell_poller(|poller| poller.has_rung = true);
        }
    });
    steps.into_iter().for_each(|step| node.step(step));
    let is_asleep = match steps {
        [first, Step::ExpectEvent] => first != Step::Spin,
        [_, last] => last == Step::Sleep,
    };
    if !is_asleep {
        node.tell_poller(|poller| poller.naps_end = true);
    }
    sender.join();
    progress.join();
}
