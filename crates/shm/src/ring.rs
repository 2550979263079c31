//! A ring of records from one producer to one consumer.
//!
//! A record starts on a cache line, with a stamp word that is written last. The consumer watches
//! the next stamp and nothing else, so a small message costs it one cache miss.

use crate::{Words, alarm};
use softcm_sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub const CELL_BYTES: usize = 64;
const CELL_WORDS: usize = CELL_BYTES / 8;
const STAMP_BYTES: usize = 8;
/// The consumer's position, and the producer's request for room, each on a line of its own.
const HEAD: usize = 0;
const ROOM_ALARM: usize = CELL_WORDS;
const FIRST_CELL: usize = 2 * CELL_WORDS;
/// The kind of the filler before a record that would not fit ahead of the ring's end.
const SKIP: u8 = 0xff;
const LOOKS_PER_LAP: u64 = 16;

/// The words that a ring of `cells` cells takes.
pub const fn words_for(cells: usize) -> usize {
    FIRST_CELL + cells * CELL_WORDS
}

/// Where a record's body lies in the storage, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Body {
    pub offset: usize,
    pub length: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A count of cells that never wraps, and the size of the ring, a power of two.
#[derive(Clone, Copy)]
struct Position {
    count: u64,
    cells: u64,
}

impl Position {
    #[inline]
    fn cell(self) -> u64 {
        self.count & (self.cells - 1)
    }

    #[inline]
    fn word(self) -> usize {
        FIRST_CELL + self.cell() as usize * CELL_WORDS
    }

    #[inline]
    fn word_ahead(self, cells: u64) -> usize {
        Self { count: self.count + cells, ..self }.word()
    }

    #[inline]
    fn cells_to_end(self) -> u64 {
        self.cells - self.cell()
    }

    /// Differs from lap to lap, and from zeroed memory.
    #[inline]
    fn tag(self) -> u64 {
        (self.count | 1 << 31) & 0xffff_ffff
    }

    #[inline]
    fn body(self, length: usize) -> Body {
        Body { offset: self.word() * 8 + STAMP_BYTES, length }
    }
}

#[inline]
fn cells_for(length: usize) -> u64 {
    (STAMP_BYTES + length).div_ceil(CELL_BYTES) as u64
}

pub struct Producer<W> {
    words: W,
    tail: Position,
    /// The consumer's position when last read.
    head: u64,
    /// Before this position, a cell may start with an old body's bytes, which could pass for a stamp.
    dirty_until: u64,
}

impl<W: Words> Producer<W> {
    pub fn new(words: W, cells: usize) -> Self {
        assert!(cells.is_power_of_two());
        Self { words, tail: Position { count: 0, cells: cells as u64 }, head: 0, dirty_until: 0 }
    }

    #[inline]
    pub fn words(&self) -> &W {
        &self.words
    }

    /// Finds room for a body and leaves `spare` more cells free. Without room, asks the consumer to
    /// say when it has made some. A record must be well under half of the ring.
    #[inline(always)]
    pub fn reserve(&mut self, length: usize, spare: u64) -> Option<Body> {
        let cells = cells_for(length);
        let skipped = if cells > self.tail.cells_to_end() { self.tail.cells_to_end() } else { 0 };
        // One more, because the cell after the record may have to be cleaned.
        let needed = skipped + cells + spare + 1;
        if self.free() < needed && !self.await_room(needed) {
            return None;
        }
        // Now, because a body may be written and never committed.
        if cells > 1 {
            self.dirty_until = self.tail.count + skipped + cells + self.tail.cells;
        }
        if skipped > 0 {
            self.publish(SKIP, 0, skipped);
        }
        Some(self.tail.body(length))
    }

    #[inline]
    fn free(&self) -> u64 {
        self.tail.cells.saturating_sub(self.tail.count.wrapping_sub(self.head))
    }

    #[cold]
    fn await_room(&mut self, needed: u64) -> bool {
        self.head = self.words.load(HEAD, Acquire);
        if self.free() < needed {
            alarm::set(&self.words, ROOM_ALARM);
            self.head = self.words.load(HEAD, Acquire);
        }
        self.free() >= needed
    }

    /// Publishes the body that was reserved last.
    #[inline(always)]
    pub fn commit(&mut self, kind: u8, body: Body) {
        self.publish(kind, body.length, cells_for(body.length));
    }

    #[inline(always)]
    fn publish(&mut self, kind: u8, length: usize, cells: u64) {
        let record = self.tail;
        self.tail.count += cells;
        if self.tail.count < self.dirty_until {
            self.words.store(self.tail.word(), 0, Relaxed);
        }
        self.words.store(
            record.word(),
            record.tag() << 32 | u64::from(kind) << 24 | length as u64,
            Release,
        );
    }

    /// The first word of the cell that is `cells` past the next record's.
    #[inline]
    pub fn word_ahead(&self, cells: u64) -> usize {
        self.tail.word_ahead(cells)
    }

    /// Whether the consumer has finished with every record.
    pub fn is_drained(&self) -> bool {
        self.words.load(HEAD, Acquire) == self.tail.count
    }
}

pub struct Consumer<W> {
    words: W,
    head: Position,
    producer: alarm::Waker,
    /// The position at which the producer's alarm was last looked at.
    looked_at: u64,
}

impl<W: Words> Consumer<W> {
    pub fn new(words: W, cells: usize) -> Self {
        assert!(cells.is_power_of_two());
        Self {
            words,
            head: Position { count: 0, cells: cells as u64 },
            producer: alarm::Waker::default(),
            looked_at: 0,
        }
    }

    #[inline]
    pub fn words(&self) -> &W {
        &self.words
    }

    #[inline]
    pub fn has_record(&self) -> bool {
        self.words.load(self.head.word(), Relaxed) >> 32 == self.head.tag()
    }

    /// The first word of the cell that is `cells` past the next record's.
    #[inline]
    pub fn word_ahead(&self, cells: u64) -> usize {
        self.head.word_ahead(cells)
    }

    /// The next record's kind and body. The body stays intact until [`release`](Self::release).
    #[inline(always)]
    pub fn take(&mut self) -> Result<Option<(u8, Body)>, Corrupt> {
        loop {
            let record = self.head;
            let stamp = self.words.load(record.word(), Acquire);
            if stamp >> 32 != record.tag() {
                return Ok(None);
            }
            let (kind, length) = ((stamp >> 24) as u8, (stamp & 0xff_ffff) as usize);
            if kind == SKIP && record.cell() > 0 {
                self.head.count += record.cells_to_end();
            } else if kind != SKIP && cells_for(length) <= record.cells_to_end() {
                self.head.count += cells_for(length);
                return Ok(Some((kind, record.body(length))));
            } else {
                return Err(Corrupt);
            }
        }
    }

    /// Gives back every record taken so far. Returns whether the producer must be told.
    #[inline]
    #[must_use]
    pub fn release(&mut self) -> bool {
        self.words.store(HEAD, self.head.count, Release);
        // A producer waits only at a ring that is nearly full, so a look now and then finds it.
        if self.head.count - self.looked_at < self.head.cells / LOOKS_PER_LAP {
            return false;
        }
        self.looked_at = self.head.count;
        self.producer.must_wake(&self.words, ROOM_ALARM)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use softcm_sync::Arc;
    use softcm_sync::atomic::AtomicU64;

    #[test]
    fn no_tag_passes_for_zeroed_memory() {
        for count in [0, 1 << 31, 1 << 32, 3 << 31] {
            assert_ne!(Position { count, cells: 16 }.tag(), 0);
        }
    }

    #[test]
    fn an_abandoned_body_does_not_pass_for_a_record() {
        let words: Arc<[AtomicU64]> = (0..words_for(16)).map(|_| AtomicU64::new(0)).collect();
        let mut producer = Producer::new(words.clone(), 16);
        let mut consumer = Consumer::new(words.clone(), 16);
        producer.reserve(2 * CELL_BYTES, 0).unwrap();
        let second = Position { count: 1, cells: 16 };
        words[second.word()].store(second.tag() << 32, Relaxed);

        let body = producer.reserve(8, 0).unwrap();
        producer.commit(1, body);
        assert_eq!([consumer.take(), consumer.take()], [Ok(Some((1, body))), Ok(None)]);
    }
}
