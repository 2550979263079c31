//! When a card that reads buffers late gets round to the requests that have been posted.
//!
//! All of a process's requests gather in one batch. A batch starts when its timer runs out, or as
//! soon as the program has nothing to do but wait, which keeps the card cheap. As often as the budget
//! allows, a batch waits out its timer whatever the program does.

use crate::choices::Budget;
use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Engine, Host, Qpn};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

/// In microseconds, for a batch that cannot be hurried.
const FULL_DELAY: Range<u64> = 2000..3000;
/// For a program that will hurry the batch. A shorter one would have to wake the progress thread.
const BACKSTOP: Range<u64> = 1000..2000;
/// For a program that did not hurry the last batch, and so pays for all of the delay.
const SHORT_DELAY: Range<u64> = 50..250;
/// How long the QP that was posted to first is left behind the others.
const HEAD_START: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Lateness {
    /// The QPs of the batch, in the order of their first posts.
    batch: Vec<Qpn>,
    due: Duration,
    /// There is a batch, and it starts when the program waits.
    can_hurry: bool,
    was_hurried: bool,
    /// The batch is the one QP that the others have been put ahead of.
    is_left_behind: bool,
    budget: Budget<24>,
    /// Counts the times that a QP has joined a batch, or a receive has completed.
    pub rank: u64,
    /// When to look at a QP that has something delayed. It may no longer have by then.
    reminders: BTreeSet<(Duration, Qpn)>,
}

impl<H: Host> Resources<H> {
    /// Adds a QP to the batch, and returns its rank.
    pub(crate) fn join_batch(&mut self, qp: Qpn) -> u64 {
        let lateness = &mut self.lateness;
        if lateness.batch.is_empty() {
            let now = self.host.now();
            lateness.can_hurry = !lateness.budget.has_time(now);
            let delay = self.choices.delay.time_within(match lateness.can_hurry {
                false => FULL_DELAY,
                true if lateness.was_hurried => BACKSTOP,
                true => SHORT_DELAY,
            });
            if !lateness.can_hurry {
                lateness.budget.spend(now, delay);
            }
            lateness.due = now + delay;
            self.host.wake_at(lateness.due);
        }
        lateness.batch.push(qp);
        lateness.rank += 1;
        lateness.rank
    }

    pub(crate) fn remind(&mut self, qp: Qpn, at: Duration) {
        self.lateness.reminders.insert((at, qp));
        self.host.wake_at(at);
    }

    pub(crate) fn cancel_reminder(&mut self, qp: Qpn, at: Duration) {
        self.lateness.reminders.remove(&(at, qp));
    }
}

impl<H: Host> Engine<H> {
    /// The program is waiting, so late requests may as well start. Returns whether any did.
    #[inline(always)]
    pub fn hurry(&mut self) -> bool {
        let can_hurry = self.resources.lateness.can_hurry;
        if can_hurry {
            self.resources.lateness.was_hurried = true;
            self.start_batch(None);
        }
        can_hurry
    }

    /// With the time given, the first QP may be left for later still.
    #[inline(never)]
    fn start_batch(&mut self, now: Option<Duration>) {
        let Resources { lateness, choices, card, .. } = &mut self.resources;
        let mut batch = std::mem::take(&mut lateness.batch);
        lateness.can_hurry = false;
        let was_left_behind = std::mem::take(&mut lateness.is_left_behind);
        if batch.len() > 1
            && card.interleaves_queues
            && !was_left_behind
            && choices.start_order.takes_chance()
        {
            batch.reverse();
            if let Some(now) = now {
                lateness.batch.extend(batch.pop());
                lateness.budget.spend(now, HEAD_START);
                (lateness.due, lateness.is_left_behind) = (now + HEAD_START, true);
            }
        }
        for qpn in batch.drain(..) {
            self.with_qp(qpn, Qp::leave_batch);
        }
        if self.resources.lateness.batch.is_empty() {
            self.resources.lateness.batch = batch;
        }
    }

    pub(crate) fn run_late_timers(&mut self, now: Duration) {
        let lateness = &mut self.resources.lateness;
        if !lateness.batch.is_empty() && lateness.due <= now {
            let was_full_delay = !lateness.can_hurry;
            lateness.was_hurried &= was_full_delay;
            self.start_batch(was_full_delay.then_some(now));
        }
        while let Some(&(at, qpn)) = self.resources.lateness.reminders.first() {
            if at > now {
                self.resources.host.wake_at(at);
                break;
            }
            self.resources.lateness.reminders.pop_first();
            self.resources.end_overdue_hold(qpn, now);
            self.with_qp(qpn, |qp, resources| {
                qp.hear_late_acks(resources, now);
                qp.start_overdue(resources, now);
            });
        }
        if !self.resources.lateness.batch.is_empty() {
            self.resources.host.wake_at(self.resources.lateness.due);
        }
    }
}
