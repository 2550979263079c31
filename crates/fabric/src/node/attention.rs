//! Who is watching the rings, and so whether senders must ring the bell.
//!
//! A bell costs the sender a system call and the receiver a thread switch. While the program polls,
//! the alarm is off and the progress thread only naps, in case the program stops. The rule is that
//! the alarm is off only while that thread is awake or napping.

use crate::shared::alarm;
use crate::sys::mapping::Mapping;

/// After the program has left one-sided work lying for a whole nap, this many wake-ups go by
/// without one.
const WARY_ROUNDS: u32 = 1000;

pub(super) struct Attention {
    alarm: Mapping,
    is_napping: bool,
    /// The program has looked at the rings since the progress thread last went to sleep.
    was_polled: bool,
    /// It has done so while waiting for an event, so it will probably wait that way next time.
    waits_with_us: bool,
    /// It has asked for an event since then, and so polled only to see that nothing was missed.
    may_be_asleep: bool,
    /// The last packet was one that a program has no reason to poll for.
    pub ended_one_sided: bool,
    wary_rounds: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    Nap,
    /// The alarm is set. Look at the rings once more first.
    Sleep,
}

impl Attention {
    pub(super) fn new(alarm: Mapping) -> Self {
        Self {
            alarm,
            is_napping: false,
            was_polled: false,
            waits_with_us: false,
            may_be_asleep: false,
            ended_one_sided: false,
            wary_rounds: 0,
        }
    }

    #[inline]
    pub(super) fn note_poll(&mut self) {
        self.was_polled = true;
    }

    pub(super) fn is_polled(&self) -> bool {
        self.was_polled
    }

    pub(super) fn is_alarm_set(&self) -> bool {
        alarm::is_set(&self.alarm, 0)
    }

    pub(super) fn begin_spin(&mut self) {
        self.waits_with_us = true;
        self.note_busy();
    }

    /// The program will look at the rings again soon.
    pub(super) fn note_busy(&mut self) {
        (self.was_polled, self.may_be_asleep) = (true, false);
        if self.is_napping {
            alarm::clear(&self.alarm, 0);
        }
    }

    /// A thread of the program is going to sleep. Look at the rings once more afterwards.
    pub(super) fn set_alarm(&mut self) {
        (self.was_polled, self.waits_with_us) = (false, false);
        alarm::set(&self.alarm, 0);
    }

    /// The program expects an event, and may go to sleep in `poll`, where we cannot see. Returns
    /// whether the alarm was set for that.
    #[inline]
    pub(super) fn expect_event(&mut self) -> bool {
        if self.waits_with_us {
            return false;
        }
        self.may_be_asleep = true;
        if self.is_napping {
            alarm::set(&self.alarm, 0);
        }
        self.is_napping
    }

    pub(super) fn progress_wakes(&mut self) {
        alarm::clear(&self.alarm, 0);
    }

    pub(super) fn note_neglect(&mut self) {
        if self.is_napping {
            self.wary_rounds = WARY_ROUNDS;
        }
    }

    pub(super) fn progress_rests(&mut self) -> Rest {
        self.wary_rounds = self.wary_rounds.saturating_sub(1);
        let is_busy =
            std::mem::take(&mut self.was_polled) & !std::mem::take(&mut self.may_be_asleep);
        self.is_napping = is_busy && self.wary_rounds == 0;
        if self.is_napping {
            return Rest::Nap;
        }
        self.set_alarm();
        Rest::Sleep
    }
}
