//! Finds a thread that sleeps for good on a channel whose CQ already holds completions.
//!
//! Any later completion would wake it, so the question is whether one can still come.

use softcm_lab::text::counted;
use softcm_lab::trace::{Answer, Bug, Finding, Micros, Object, Queue, Unpolled};

use super::hangs::{GRACE, channels, waiting_for};
use super::ledger::Ledger;
use super::{Thread, Wait};

/// A process that polls without success may yet give up, and so wake its peer. Only `--check=all`
/// gives it no longer than [`GRACE`].
pub(super) const LONG_GRACE: Micros = 10_000_000;

/// What a process has answered about its CQs.
#[derive(Debug, Default)]
pub(super) struct Polling {
    unpolled: Vec<Unpolled>,
    fruitless_polls: u32,
    /// Since when each answer has shown more polls that found nothing.
    in_vain_since: Option<Micros>,
}

impl Polling {
    pub(super) fn note(&mut self, answer: &Answer, now: Micros) {
        let polls = answer.fruitless_polls;
        let goes_on =
            self.fruitless_polls != 0 && polls.wrapping_sub(self.fruitless_polls) as i32 > 0;
        self.in_vain_since = goes_on.then(|| self.in_vain_since.unwrap_or(now));
        self.fruitless_polls = polls;
        self.unpolled.clone_from(&answer.unpolled);
    }

    /// Whether the CQ is armed and holds completions, and no request is left to add another.
    pub(super) fn is_spent(&self, cq: Object) -> bool {
        self.unpolled.iter().any(|held| held.cq == cq && !held.expects_more)
    }

    pub(super) fn is_in_vain_for(&self, time: Micros, now: Micros) -> bool {
        self.in_vain_since.is_some_and(|since| now.saturating_sub(since) >= time)
    }
}

/// A sleeping thread, and completions that it evidently should have taken.
fn overlooked(ledger: &Ledger) -> impl Iterator<Item = (&Thread, Object, &Unpolled)> {
    let suspects =
        ledger.polling.unpolled.iter().filter(|held| held.has_news || !held.expects_more);
    suspects.filter_map(|held| {
        let channel = *ledger.items.get(&held.cq)?.uses.first()?;
        let fd = ledger.items.get(&channel)?.fd?;
        let sleeps_on_it = |thread: &&Thread| match &thread.wait {
            Wait::Input(fds) if fds.contains(&fd) => true,
            _ => channels(ledger, thread) == Some(vec![channel]),
        };
        Some((ledger.watch.threads.iter().find(sleeps_on_it)?, channel, held))
    })
}

/// Whether the process has a lost wake-up, unless another process does something.
pub(super) fn is_suspect(ledger: &Ledger, now: Micros) -> bool {
    ledger.watch.is_still(now) && overlooked(ledger).next().is_some()
}

/// Call it when nothing can wake the process.
pub(super) fn lost(ledger: &Ledger) -> Option<Finding> {
    let (thread, channel, &Unpolled { cq, completions, expects_more, .. }) =
        overlooked(ledger).next()?;
    let later = match expects_more {
        true => "No process of the run is going to cause another",
        false => "No request is posted that could add another",
    };
    let mut finding = waiting_for(ledger, thread, Bug::LostWakeup, cq, |waiter| {
        format!(
            "{waiter} is asleep on {channel}, while {cq} holds {} from before it was armed. \
             Only a later completion raises an event. {later}.",
            counted(completions, "completion")
        )
    });
    finding.fix =
        "after each ibv_req_notify_cq, poll the CQ until it is empty, and only then sleep. \
                   One event can stand for any number of completions."
            .to_owned();
    let item = ledger.items.get(&cq)?;
    finding.backtraces.push(ledger.backtrace(format!("{cq} was armed"), &item.last_armed));
    if let Some(counts) = item.event_counts.get(&Queue::Completion).filter(|it| it.fetched > 0) {
        let what = "Its last event was fetched".to_owned();
        finding.backtraces.push(ledger.backtrace(what, &counts.last_fetch));
    }
    Some(Finding { hang: true, ..finding })
}

/// How long the run must have been without hope.
pub(super) fn grace(has_pollers: bool, is_strictest: bool) -> Micros {
    if has_pollers && !is_strictest { LONG_GRACE } else { GRACE }
}
