//! A ring gives back what was put in, whatever the records hold. Once its memory has been
//! scribbled on, neither end panics, spins or names a byte outside it.

#![no_main]

use arbitrary::Arbitrary;
use softcm_shm::Words;
use softcm_shm::ring::{Body, CELL_BYTES, Consumer, Producer, words_for};
use softcm_sync::Arc;
use softcm_sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::collections::VecDeque;

const CELLS: usize = 16;
const WORDS: usize = words_for(CELLS);

#[derive(Arbitrary, Debug)]
enum Step {
    Send { kind: u8, length: u8, filler: Word },
    Take,
    Release,
    Scribble { at: u8, word: Word },
}

/// Garbage that looks like a record's stamp is the kind that matters.
#[derive(Arbitrary, Clone, Copy, Debug)]
enum Word {
    Any(u64),
    Stamp { position: u8, rest: u32 },
}

impl Word {
    fn get(self) -> u64 {
        match self {
            Self::Any(word) => word,
            Self::Stamp { position, rest } => 1 << 63 | u64::from(position) << 32 | u64::from(rest),
        }
    }
}

fn words_of(body: Body) -> std::ops::Range<usize> {
    let end = body.offset + body.length;
    assert!(body.offset >= words_for(0) * 8 && end <= WORDS * 8, "{body:?} is outside the ring");
    body.offset / 8..end.div_ceil(8)
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let memory: Arc<[AtomicU64]> = (0..WORDS).map(|_| AtomicU64::new(0)).collect();
    let mut producer = Producer::new(memory.clone(), CELLS);
    let mut consumer = Consumer::new(memory.clone(), CELLS);
    let (mut expected, mut is_intact) = (VecDeque::new(), true);

    for step in steps {
        match step {
            Step::Send { kind, length, filler } => {
                let (kind, length) = (kind % 128, usize::from(length) % (4 * CELL_BYTES));
                let Some(body) = producer.reserve(length, 0) else {
                    assert!(!is_intact || !producer.is_drained(), "an empty ring has no room");
                    continue;
                };
                words_of(body).for_each(|at| memory.store(at, filler.get(), Relaxed));
                producer.commit(kind, body);
                expected.push_back((kind, length, vec![filler.get(); length.div_ceil(8)]));
            }
            Step::Take => {
                let read = |body| words_of(body).map(|at| memory.load(at, Relaxed)).collect();
                let found = consumer
                    .take()
                    .map(|found| found.map(|(kind, body)| (kind, body.length, read(body))));
                if is_intact {
                    assert_eq!(found, Ok(expected.pop_front()));
                }
            }
            Step::Release => drop(consumer.release()),
            Step::Scribble { at, word } => {
                memory.store(usize::from(at) % WORDS, word.get(), Relaxed);
                is_intact = false;
            }
        }
    }
});
