//! A ring whose bodies are checked, and the bells by which its two ends wake each other.

use softcm_shm::Words;
use softcm_shm::alarm;
use softcm_shm::ring::{Body, CELL_BYTES, Consumer, Producer, words_for};
use softcm_sync::atomic::AtomicU64;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, Condvar, Mutex};

use super::{Atomics, zeroed};
use crate::watching::{PlainMemory, Unseen};

const CELL_WORDS: usize = CELL_BYTES / 8;

/// Stands for a socket on which a process sleeps.
#[derive(Default)]
pub(super) struct Bell {
    has_rung: Mutex<bool>,
    rung: Condvar,
}

impl Bell {
    pub(super) fn ring(&self) {
        *self.has_rung.lock() = true;
        self.rung.notify_all();
    }

    pub(super) fn sleep(&self) {
        let mut has_rung = self.has_rung.lock();
        while !std::mem::take(&mut *has_rung) {
            has_rung = self.rung.wait(has_rung);
        }
    }
}

/// The first word of each cache line. The ring's own code uses no other, and each atomic slows loom.
#[derive(Clone)]
pub(super) struct FirstWords(Atomics);

impl Words for FirstWords {
    fn word(&self, index: usize) -> &AtomicU64 {
        assert!(index.is_multiple_of(CELL_WORDS), "word {index} starts no cache line");
        &self.0[index / CELL_WORDS]
    }
}

pub(super) struct Link {
    cells: usize,
    words: FirstWords,
    /// The rest of each line, and the number of the record that last wrote it.
    lines: Vec<(PlainMemory, Unseen<u8>)>,
    pub(super) consumer_alarm: Atomics,
    pub(super) consumer_bell: Bell,
    pub(super) producer_bell: Bell,
}

impl Link {
    pub(super) fn new(cells: usize) -> Arc<Self> {
        let lines = words_for(cells) / CELL_WORDS;
        Arc::new(Self {
            cells,
            words: FirstWords(zeroed(lines)),
            lines: (0..lines).map(|_| Default::default()).collect(),
            consumer_alarm: zeroed(1),
            consumer_bell: Bell::default(),
            producer_bell: Bell::default(),
        })
    }

    pub(super) fn ends(&self) -> (Producer<FirstWords>, Consumer<FirstWords>) {
        let Self { words, cells, .. } = self;
        (Producer::new(words.clone(), *cells), Consumer::new(words.clone(), *cells))
    }

    fn lines_of(body: Body) -> std::ops::Range<usize> {
        body.offset / CELL_BYTES..(body.offset + body.length).div_ceil(CELL_BYTES)
    }

    /// Sends record `number`, of `cells` cells, if there is room.
    pub(super) fn try_write(
        &self,
        producer: &mut Producer<FirstWords>,
        (number, cells): (u8, usize),
        spare: u64,
    ) -> bool {
        let Some(body) = producer.reserve(cells * CELL_BYTES - 8, spare) else { return false };
        for line in Self::lines_of(body) {
            self.lines[line].0.write();
            self.lines[line].1.with(|written| *written = number);
        }
        // Where the body covers a stamp's place, it looks like the stamp of the second lap.
        for line in Self::lines_of(body).skip(1) {
            let position = (line - words_for(0) / CELL_WORDS + self.cells) as u64;
            self.words.0[line].store((position | 1 << 31) << 32, Relaxed);
        }
        producer.commit(number, body);
        true
    }

    /// Takes the next record, if there is one, and gives its number and its cells.
    pub(super) fn try_read(&self, consumer: &mut Consumer<FirstWords>) -> Option<(u8, usize)> {
        let (number, body) = consumer.take().expect("the ring is corrupt")?;
        for (memory, written) in &self.lines[Self::lines_of(body)] {
            memory.read();
            assert_eq!(written.with(|it| *it), number, "a record has another's body");
        }
        Some((number, Self::lines_of(body).len()))
    }

    /// Sleeps until there is a record.
    pub(super) fn read(&self, consumer: &mut Consumer<FirstWords>) -> (u8, usize) {
        loop {
            if let Some(record) = self.try_read(consumer) {
                return record;
            }
            alarm::set(&self.consumer_alarm, 0);
            if !consumer.has_record() {
                self.consumer_bell.sleep();
            }
            alarm::clear(&self.consumer_alarm, 0);
        }
    }

    pub(super) fn wake_consumer_if(&self, must_wake: impl FnOnce(&Atomics, usize) -> bool) {
        if must_wake(&self.consumer_alarm, 0) {
            self.consumer_bell.ring();
        }
    }
}
