//! Decides who watches a process's rings, and so whether senders must wake it.
//!
//! Waking costs the sender a system call and the receiver a thread switch. Senders do it only while
//! the process's [alarm] is set. While the program polls, the alarm is off and the
//! progress thread only naps for a millisecond at a time, in case the program stops polling.
//!
//! The rule: the alarm is off only while the progress thread is awake or napping.
//!
//! | What happens | Program becomes | Alarm | Progress thread |
//! |---|---|---|---|
//! | `note_poll`: it looks at the rings as it polls a CQ | polling | | |
//! | `note_busy`: it fetched an event, and more are queued | polling, and not asleep | off, if napping | |
//! | `begin_spin`: it blocks in a call of ours, and spins first | the same, and known to wait that way | off, if napping | |
//! | `set_alarm`: that spin is over, and it sleeps | not polling, nor known to wait that way | set | |
//! | `expect_event`: it arms a CQ, or finds no event | perhaps asleep in `poll`, unless known to wait in our calls | set, if perhaps asleep and napping | |
//! | `progress_wakes` | | off | awake |
//! | `progress_rests`, with the program polling and not asleep | not polling | | napping |
//! | `progress_rests`, otherwise | as for `set_alarm` | set | asleep |
//! | `note_unpolled_work`: one-sided work lay for a whole nap | | | sleeps instead of its next 1,000 naps |
//!
//! After the alarm is set, the caller must look at the rings once more.

use crate::{Words, alarm};

/// After the program has left one-sided work lying for a whole nap, this many wake-ups go by
/// without one.
const ROUNDS_WITHOUT_NAPS: u32 = 1000;

pub struct WakePolicy<W> {
    alarm: W,
    is_napping: bool,
    /// The program has looked at the rings since the progress thread last went to sleep.
    was_polled: bool,
    /// It has done so while waiting for an event, so it will probably wait that way next time.
    waits_with_us: bool,
    /// It has asked for an event since then, and so polled only to see that nothing was missed.
    may_be_asleep: bool,
    /// The last packet was one that a program has no reason to poll for.
    pub ended_one_sided: bool,
    rounds_without_naps: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    Nap,
    /// The alarm is set. Look at the rings once more first.
    Sleep,
}

impl<W: Words> WakePolicy<W> {
    pub fn new(alarm: W) -> Self {
        Self {
            alarm,
            is_napping: false,
            was_polled: false,
            waits_with_us: false,
            may_be_asleep: false,
            ended_one_sided: false,
            rounds_without_naps: 0,
        }
    }

    #[inline]
    pub fn note_poll(&mut self) {
        self.was_polled = true;
    }

    pub fn is_polled(&self) -> bool {
        self.was_polled
    }

    pub fn is_alarm_set(&self) -> bool {
        alarm::is_set(&self.alarm, 0)
    }

    pub fn begin_spin(&mut self) {
        self.waits_with_us = true;
        self.note_busy();
    }

    /// The program will look at the rings again soon.
    pub fn note_busy(&mut self) {
        (self.was_polled, self.may_be_asleep) = (true, false);
        if self.is_napping {
            alarm::clear(&self.alarm, 0);
        }
    }

    /// A thread of the program is going to sleep. Look at the rings once more afterwards.
    pub fn set_alarm(&mut self) {
        (self.was_polled, self.waits_with_us) = (false, false);
        alarm::set(&self.alarm, 0);
    }

    /// The program expects an event, and may go to sleep in `poll`, where we cannot see. Returns
    /// whether the alarm was set for that.
    #[inline]
    pub fn expect_event(&mut self) -> bool {
        if self.waits_with_us {
            return false;
        }
        self.may_be_asleep = true;
        if self.is_napping {
            alarm::set(&self.alarm, 0);
        }
        self.is_napping
    }

    pub fn progress_wakes(&mut self) {
        alarm::clear(&self.alarm, 0);
    }

    pub fn note_unpolled_work(&mut self) {
        if self.is_napping {
            self.rounds_without_naps = ROUNDS_WITHOUT_NAPS;
        }
    }

    pub fn progress_rests(&mut self) -> Rest {
        self.rounds_without_naps = self.rounds_without_naps.saturating_sub(1);
        let is_busy =
            std::mem::take(&mut self.was_polled) & !std::mem::take(&mut self.may_be_asleep);
        self.is_napping = is_busy && self.rounds_without_naps == 0;
        if self.is_napping {
            return Rest::Nap;
        }
        self.set_alarm();
        Rest::Sleep
    }
}
