//! How a strict card decides when to be awkward, and how much time it may spend on that.

use std::ops::Range;
use std::time::Duration;

/// This many of the first chances of each kind are always taken, so that a short test meets them
/// whatever the seed.
const CERTAIN: u32 = 8;
/// In the long run, each kind of deliberate wait takes at most one part in this many of the time.
const TIME_SHARE: u32 = 20;

/// Each kind of choice has a stream of its own, so that timing, which decides how often one kind is
/// made, does not disturb the others.
pub(crate) struct Choices {
    pub delay: Stream,
    pub start_order: Stream,
    pub hold_send: Stream,
    pub pass_read: Stream,
    pub completion_order: Stream,
}

impl Choices {
    pub(crate) fn new(seed: u64) -> Self {
        let mut seeds = Stream { state: seed, chances: 0 };
        let mut next = || Stream { state: seeds.next(), chances: 0 };
        Self {
            delay: next(),
            start_order: next(),
            hold_send: next(),
            pass_read: next(),
            completion_order: next(),
        }
    }
}

pub(crate) struct Stream {
    state: u64,
    chances: u32,
}

impl Stream {
    /// SplitMix64. It is spelled out because a seed must mean the same in every build.
    fn next(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Whether to take this chance to be awkward: the first few, and then half.
    pub(crate) fn takes_chance(&mut self) -> bool {
        self.chances = self.chances.saturating_add(1);
        self.chances <= CERTAIN || self.next() & 1 == 1
    }

    pub(crate) fn time_within(&mut self, micros: Range<u64>) -> Duration {
        Duration::from_micros(micros.start + self.next() % (micros.end - micros.start))
    }
}

/// Allows waits of `BURST_MS` in all at once, and after that a small share of the time.
#[derive(Default)]
pub(crate) struct Budget<const BURST_MS: u64> {
    /// When the waits so far will have been made up for.
    even_at: Duration,
}

impl<const BURST_MS: u64> Budget<BURST_MS> {
    const CREDIT: Duration = Duration::from_millis(BURST_MS * TIME_SHARE as u64);

    pub(crate) fn has_time(&self, now: Duration) -> bool {
        self.even_at < now + Self::CREDIT
    }

    /// Waits that run side by side can all end after the budget has. Those are not charged.
    pub(crate) fn spend(&mut self, now: Duration, wait: Duration) {
        if self.has_time(now) {
            self.even_at = self.even_at.max(now) + wait * TIME_SHARE;
        }
    }
}
