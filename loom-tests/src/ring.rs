//! The ring between two processes, and its wake-ups. A lost one shows as a deadlock.

use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, Condvar, Mutex};

use crate::model::{Ending, Model, spawn};
use crate::verbs::{Atomics, zeroed};
use softcm_shm::alarm::{self, Waker};
use softcm_shm::ring::{Body, Consumer, Producer, words_for};

pub(crate) const MODELS: &[Model] = &[
    Model::new("ring-wakes-consumer", 2, wakes_consumer),
    Model::new("ring-wakes-producer", 2, wakes_producer),
];

const RECORDS: [u64; 2] = [11, 22];

/// Stands for an eventfd.
#[derive(Default)]
struct Bell {
    has_rung: Mutex<bool>,
    rung: Condvar,
}

impl Bell {
    fn ring(&self) {
        *self.has_rung.lock() = true;
        self.rung.notify_all();
    }

    fn sleep(&self) {
        let mut has_rung = self.has_rung.lock();
        while !std::mem::take(&mut *has_rung) {
            has_rung = self.rung.wait(has_rung);
        }
    }
}

struct Link {
    cells: usize,
    ring: Atomics,
    consumer_alarm: Atomics,
    consumer_bell: Bell,
    producer_bell: Bell,
}

impl Link {
    fn new(cells: usize) -> Arc<Self> {
        let (ring, consumer_alarm) = (zeroed(words_for(cells)), zeroed(1));
        let (consumer_bell, producer_bell) = Default::default();
        Arc::new(Self { cells, ring, consumer_alarm, consumer_bell, producer_bell })
    }

    /// Gives whether it had to sleep.
    fn produce(&self) -> bool {
        let mut producer = Producer::new(self.ring.clone(), self.cells);
        let (mut consumer, mut slept) = (Waker::default(), false);
        for value in RECORDS {
            let body = loop {
                match producer.reserve(size_of::<u64>(), 0) {
                    Some(body) => break body,
                    None => self.producer_bell.sleep(),
                }
                slept = true;
            };
            self.ring[body.offset / 8].store(value, Relaxed);
            producer.commit(0, body);
            if consumer.must_wake(&self.consumer_alarm, 0) {
                self.consumer_bell.ring();
            }
        }
        slept
    }

    /// Gives whether it had to sleep.
    fn consume(&self) -> bool {
        let (mut consumer, mut slept) = (Consumer::new(self.ring.clone(), self.cells), false);
        for value in RECORDS {
            let Body { offset, .. } = loop {
                if let Some((_, body)) = consumer.take().unwrap() {
                    break body;
                }
                alarm::set(&self.consumer_alarm, 0);
                if !consumer.has_record() {
                    self.consumer_bell.sleep();
                    slept = true;
                }
                alarm::clear(&self.consumer_alarm, 0);
            };
            assert_eq!(self.ring[offset / 8].load(Relaxed), value, "a record came before its body");
            if consumer.release() {
                self.producer_bell.ring();
            }
        }
        slept
    }
}

/// The ring has room for every record.
fn wakes_consumer() -> Ending {
    let link = Link::new(4);
    let producer = spawn(&link, |link| link.produce());
    let slept = link.consume();
    assert!(!producer.join(), "the producer slept although it had room");
    if slept { "the consumer was woken" } else { "the consumer never slept" }
}

/// The ring has room for one record, so both sides may sleep.
fn wakes_producer() -> Ending {
    let link = Link::new(2);
    let consumer = spawn(&link, |link| link.consume());
    let slept = link.produce();
    consumer.join();
    if slept { "the producer was woken" } else { "the producer never slept" }
}
