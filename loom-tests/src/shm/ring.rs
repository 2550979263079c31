//! The ring between two processes. A lost wake-up shows as a deadlock.

use softcm_shm::alarm::Waker;

use super::link::Link;
use crate::model::{Ending, Model, Search, spawn};
use crate::watching::PlainMemory;

pub(super) const MODELS: &[Model] = &[
    Model::table("ring-wakes-consumer", wakes_consumer),
    Model::table("ring-wakes-producer", wakes_producer).bounded(4),
    Model::table("ring-throttles-looks", throttles_looks).bounded(4),
    Model::table("ring-wraps-long-records", wraps_long_records).bounded(4),
    Model::new("ring-drains", 2, drains),
];

/// Records are given by their numbers of cells.
#[derive(Clone, Copy, Debug)]
struct Traffic {
    cells: usize,
    /// Cells that the producer leaves free, which makes a large ring fill soon.
    spare: u64,
    /// Sent and taken before the race.
    earlier: &'static [usize],
    /// Sent before the race, and taken in it.
    waiting: &'static [usize],
    racing: &'static [usize],
    /// How many records the consumer takes before it first gives any back.
    first_batch: u8,
}

const PLAIN: Traffic =
    Traffic { cells: 4, spare: 0, earlier: &[], waiting: &[], racing: &[1, 1], first_batch: 1 };

/// Gives whether the producer slept.
fn stream(traffic: Traffic) -> bool {
    let Traffic { cells, spare, earlier, waiting, racing, first_batch } = traffic;
    let link = Link::new(cells);
    let (mut producer, mut consumer) = link.ends();
    let records: Vec<_> = (1..).zip([earlier, waiting, racing].concat()).collect();
    let (earlier, to_take) = records.split_at(earlier.len());
    for &record in earlier {
        assert!(link.try_write(&mut producer, record, spare));
        assert_eq!(link.try_read(&mut consumer), Some(record));
        assert!(!consumer.release(), "a producer that does not wait was woken");
    }
    let (waiting, racing) = to_take.split_at(waiting.len());
    waiting.iter().for_each(|&record| assert!(link.try_write(&mut producer, record, spare)));

    let to_take = to_take.to_vec();
    let consuming = spawn(&link, move |link| {
        for (taken, record) in (1..).zip(to_take) {
            assert_eq!(link.read(&mut consumer), record);
            if taken >= first_batch && consumer.release() {
                link.producer_bell.ring();
            }
        }
        assert_eq!(link.try_read(&mut consumer), None, "an old body passed for a record");
    });
    let (mut waker, mut has_slept) = (Waker::default(), false);
    for &record in racing {
        while !link.try_write(&mut producer, record, spare) {
            link.producer_bell.sleep();
            has_slept = true;
        }
        link.wake_consumer_if(|alarm, index| waker.must_wake(alarm, index));
    }
    consuming.join();
    has_slept
}

fn with_room(search: &mut Search, traffic: Traffic) {
    let slept = search.race(traffic, move || stream(traffic));
    assert!(!slept.contains(&true), "the producer slept although it had room");
}

fn without_room(search: &mut Search, traffic: Traffic) {
    let slept = search.race(traffic, move || stream(traffic));
    assert!(slept.len() == 2 || !cfg!(loom), "the producer must sleep in some runs only");
}

fn wakes_consumer(search: &mut Search) {
    with_room(search, PLAIN);
}

/// Both sides may sleep, and cells are used again.
fn wakes_producer(search: &mut Search) {
    without_room(search, Traffic { cells: 2, ..PLAIN });
    without_room(search, Traffic { cells: 2, waiting: &[1], ..PLAIN });
}

/// In these rings the consumer looks for a waiting producer only at every second or fourth cell.
fn throttles_looks(search: &mut Search) {
    let full = Traffic { cells: 32, spare: 29, waiting: &[1, 1], racing: &[1], ..PLAIN };
    without_room(search, full);
    without_room(search, Traffic { earlier: &[1], ..full });
    let larger = Traffic { cells: 64, spare: 59, waiting: &[1, 2, 1], ..full };
    without_room(search, larger);
    without_room(search, Traffic { earlier: &[3], ..larger });
}

fn wraps_long_records(search: &mut Search) {
    let ring = Traffic { cells: 8, ..PLAIN };
    // A skip record, with room and without.
    with_room(search, Traffic { earlier: &[3, 3], racing: &[3], ..ring });
    without_room(search, Traffic { earlier: &[3], waiting: &[3], racing: &[3], ..ring });
    // The record goes where one has just been read.
    without_room(search, Traffic { waiting: &[3, 3], racing: &[3], ..ring });
    without_room(search, Traffic { waiting: &[3, 3], racing: &[3], first_batch: 2, ..ring });
    // A record that ends with the ring.
    with_room(search, Traffic { earlier: &[3, 3], racing: &[2, 1], ..ring });
    // Stamps go where bodies were.
    with_room(search, Traffic { earlier: &[3, 3, 2], racing: &[1, 1], ..ring });
    without_room(search, Traffic { waiting: &[3, 2, 2], racing: &[1, 2], ..ring });
}

/// A producer that sees the ring drained sees all that the consumer did.
fn drains() -> Ending {
    let shared = (Link::new(4), softcm_sync::Arc::new(PlainMemory::default()));
    let (link, effect) = &shared;
    let (mut producer, mut consumer) = link.ends();
    assert!(link.try_write(&mut producer, (1, 1), 0));

    let consuming = spawn(&shared, move |(link, effect)| {
        link.read(&mut consumer);
        effect.write();
        assert!(!consumer.release());
    });
    let is_drained = producer.is_drained();
    if is_drained {
        effect.read();
    }
    consuming.join();
    if is_drained { "the consumer had finished" } else { "the record was still there" }
}
