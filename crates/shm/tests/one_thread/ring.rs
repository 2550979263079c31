use std::collections::VecDeque;
use std::panic::catch_unwind;

use softcm_os::shareable::Shareable;
use softcm_shm::Words;
use softcm_shm::ring::{Body, CELL_BYTES, Consumer, Corrupt, Producer, words_for};
use softcm_sync::atomic::Ordering::Relaxed;

use crate::{Atomics, zeroed};

const CELL_WORDS: usize = CELL_BYTES / 8;
/// Two cache lines come before the cells.
const FIRST_CELL: usize = 16;

fn ring(cells: usize) -> (Atomics, Producer<Atomics>, Consumer<Atomics>) {
    let words = zeroed(words_for(cells));
    (words.clone(), Producer::new(words.clone(), cells), Consumer::new(words, cells))
}

fn send(producer: &mut Producer<Atomics>, cells: usize, spare: u64) -> bool {
    producer.reserve(cells * CELL_BYTES - 8, spare).map(|body| producer.commit(1, body)).is_some()
}

fn stamp(position: u64, kind: u8, length: usize) -> u64 {
    (position | 1 << 31) << 32 | u64::from(kind) << 24 | length as u64
}

/// Every body is made of words that would pass for stamps on the next lap.
#[test]
fn records_of_any_length_come_out_as_they_went_in() {
    const CELLS: usize = 16;
    let (words, mut producer, mut consumer) = ring(CELLS);
    let (mut sent, mut position, mut random) = (VecDeque::new(), 0, 1u64);
    for _ in 0..5000 {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let [.., length, scale, kind, action] = random.to_le_bytes();
        let length = if scale < 160 { length % 57 } else { length }.into();
        if action < 128 {
            let Some(body) = producer.reserve(length, 0) else { continue };
            let cells = (body.offset + length).div_ceil(CELL_BYTES) - body.offset / CELL_BYTES;
            while FIRST_CELL + position % CELLS * CELL_WORDS != body.offset / 8 - 1 {
                position += 1;
            }
            for cell in 1..cells {
                let forged = stamp((position + cell + CELLS) as u64, 1, 0);
                words.store(body.offset / 8 - 1 + cell * CELL_WORDS, forged, Relaxed);
            }
            position += cells;
            producer.commit(kind / 2, body);
            sent.push_back((kind / 2, Body { length, ..body }));
        } else {
            assert_eq!(consumer.has_record(), !sent.is_empty());
            assert_eq!(consumer.take(), Ok(sent.pop_front()));
            let _must_wake = consumer.release();
        }
        assert_eq!(producer.is_drained(), sent.is_empty());
    }
    assert!(position > 100 * CELLS);
}

#[test]
fn a_long_body_is_cleaned_a_lap_later_wherever_it_lay() {
    for earlier in 0..8 {
        let (words, mut producer, mut consumer) = ring(8);
        for (index, cells) in
            [vec![1; earlier], vec![3], vec![1; 8]].concat().into_iter().enumerate()
        {
            let body = producer.reserve(cells * CELL_BYTES - 8, 0).unwrap();
            let position = if index > 5 { 8 } else { index };
            for cell in 1..cells {
                let forged = stamp((position + cell + 8) as u64, 1, 0);
                words.store(body.offset / 8 - 1 + cell * CELL_WORDS, forged, Relaxed);
            }
            producer.commit(1, body);
            assert_eq!([consumer.take(), consumer.take()], [Ok(Some((1, body))), Ok(None)]);
            assert!(!consumer.release());
        }
    }
}

#[test]
fn a_ring_keeps_one_cell_free_and_as_many_more_as_asked() {
    for (cells, spare, expected) in [(1, 0, 15), (1, 3, 12), (3, 0, 5), (3, 2, 4)] {
        let (_, mut producer, _) = ring(16);
        assert_eq!((0..16).take_while(|_| send(&mut producer, cells, spare)).count(), expected);
    }
}

#[test]
fn a_producer_is_woken_only_if_it_found_no_room() {
    let (_, mut producer, mut consumer) = ring(4);
    for _ in 0..10 {
        assert!(send(&mut producer, 1, 2));
        consumer.take().unwrap();
        assert!(!consumer.release());
    }
    assert!(send(&mut producer, 1, 2) && !send(&mut producer, 1, 2));
    consumer.take().unwrap();
    assert_eq!([consumer.release(), consumer.release()], [true, false]);
}

#[test]
fn a_consumer_looks_for_a_waiting_producer_sixteen_times_a_lap() {
    let (_, mut producer, mut consumer) = ring(64);
    let woken_at = (1..=16).filter(|_| {
        while send(&mut producer, 1, 0) {}
        consumer.take().unwrap();
        consumer.release()
    });
    assert_eq!(woken_at.collect::<Vec<_>>(), [4, 8, 12, 16]);
}

#[test]
fn a_stamp_that_no_producer_writes_is_corrupt() {
    let take_at = |cell: usize, kind, length| {
        let (words, mut producer, mut consumer) = ring(4);
        for _ in 0..cell {
            send(&mut producer, 1, 0);
            consumer.take().unwrap();
        }
        words.store(FIRST_CELL + cell * CELL_WORDS, stamp(cell as u64, kind, length), Relaxed);
        consumer.take().map(|record| record.is_some())
    };
    assert_eq!(take_at(0, 0xff, 0), Err(Corrupt), "a filler for the whole ring");
    assert_eq!(take_at(1, 0xff, 0), Ok(false));
    assert_eq!(take_at(2, 1, 2 * CELL_BYTES - 7), Err(Corrupt), "a record past the end");
    assert_eq!(take_at(2, 1, 2 * CELL_BYTES - 8), Ok(true));
}

#[test]
fn a_ring_has_a_power_of_two_of_cells() {
    catch_unwind(|| Producer::new(zeroed(words_for(3)), 3)).map(drop).unwrap_err();
    catch_unwind(|| Consumer::new(zeroed(words_for(3)), 3)).map(drop).unwrap_err();
}

#[test]
fn two_views_of_a_mapping_share_a_ring() {
    let (memory, _file) = Shareable::create("ring", words_for(4)).unwrap();
    let (mut producer, mut consumer) = (Producer::new(memory.clone(), 4), Consumer::new(memory, 4));
    let body = producer.reserve(8, 0).unwrap();
    producer.commit(7, body);
    assert_eq!(consumer.take(), Ok(Some((7, body))));
}

#[test]
fn cells_are_cache_lines_and_wrap_round() {
    let (words, mut producer, mut consumer) = ring(4);
    assert_eq!(words.len(), FIRST_CELL + 4 * CELL_WORDS);
    send(&mut producer, 2, 0);
    assert_eq!([0, 1, 3].map(|cells| producer.word_ahead(cells)), [32, 40, 24]);
    assert_eq!([0, 1, 5].map(|cells| consumer.word_ahead(cells)), [16, 24, 24]);
    consumer.take().unwrap();
    assert_eq!(consumer.word_ahead(1), 40);
}
