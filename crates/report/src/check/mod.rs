//! The checker: bookkeeping over a run's records, and over what its threads are seen to wait for.
//!
//! A mistake that shows in one call is reported at that call. A hang is reported as soon as no
//! thread could end it, or else after a few seconds' grace.

mod hangs;
mod in_flight;
mod ledger;
mod misuse;
mod standstill;
mod state;
mod threads;
mod wakeups;

use std::collections::{BTreeMap, BTreeSet};

pub use in_flight::InFlight;
pub use standstill::Standstill;
pub use threads::{Thread, Wait};

use softcm_lab::trace::{Answer, Ending, Entry, Finding, Frame, Micros, Record};

use ledger::Ledger;
use threads::ThreadWatch;

/// Watches every process of one run.
#[derive(Debug, Default)]
pub struct Checker {
    ledgers: BTreeMap<u32, Ledger>,
    requests: hangs::DisconnectRequests,
    /// The threads of the processes that use no RDMA, while a wake-up may have been lost.
    bystanders: ThreadWatch,
}

impl Checker {
    /// Takes the run's next record, and returns the bugs that it proves.
    pub fn feed(&mut self, record: &Record) -> Vec<Finding> {
        if let Entry::Process { command, host } = &record.entry {
            self.ledgers.insert(record.pid, Ledger::new(record.pid, command, *host));
        }
        let Some(ledger) = self.ledgers.get_mut(&record.pid) else { return Vec::new() };
        let mut findings = Vec::from_iter(misuse::in_record(ledger, record));
        self.requests.note(ledger, record);
        ledger.apply(record);
        if record.entry == Entry::Gone {
            findings.extend(hangs::at_end(ledger, record.time));
            findings.extend(misuse::leaks(ledger, record.time));
            self.ledgers.remove(&record.pid);
        }
        findings
    }

    /// Notes the state of a process's threads, other than softcm's own, and returns its hang if it
    /// has one. Every record written before the threads were read must have been fed.
    pub fn look(&mut self, pid: u32, threads: Vec<Thread>, now: Micros) -> Option<Finding> {
        let ledger = self.ledgers.get_mut(&pid)?;
        ledger.watch.see(threads, now);
        hangs::find(ledger, &self.requests, now, false)
    }

    /// Takes what a process has just answered.
    pub fn note_answer(&mut self, pid: u32, answer: &Answer, now: Micros) {
        if let Some(ledger) = self.ledgers.get_mut(&pid) {
            ledger.polling.note(answer, now);
        }
    }

    /// Whether a process sleeps on completions that it has overlooked. If so, every process should
    /// be asked from time to time, and [`lost_wakeup`](Self::lost_wakeup) called at each look.
    pub fn suspects_lost_wakeup(&self, now: Micros) -> bool {
        self.ledgers.values().any(|ledger| wakeups::is_suspect(ledger, now))
    }

    /// Returns that process and its hang, once all others have long been asleep or polling in vain.
    /// `bystanders` are the threads of the run's processes that use no RDMA. `has_only_inner_peers`
    /// says whether a process's QPs are all connected within the run.
    pub fn lost_wakeup(
        &mut self,
        bystanders: Vec<Thread>,
        has_only_inner_peers: impl Fn(u32) -> bool,
        is_strictest: bool,
        now: Micros,
    ) -> Option<(u32, Finding)> {
        self.bystanders.see(bystanders, now);
        let has_pollers = self.ledgers.values().any(|ledger| ledger.polling.is_in_vain_for(0, now));
        let grace = wakeups::grace(has_pollers, is_strictest);
        let is_hopeless = |ledger: &Ledger| {
            ledger.watch.is_still_for(grace, now) || ledger.polling.is_in_vain_for(grace, now)
        };
        let are_bystanders_still =
            self.bystanders.threads.is_empty() || self.bystanders.is_still_for(grace, now);
        if !are_bystanders_still || !self.ledgers.values().all(is_hopeless) {
            return None;
        }
        (self.ledgers.iter())
            .filter(|(pid, ledger)| ledger.watch.is_still(now) && has_only_inner_peers(**pid))
            .find_map(|(pid, ledger)| Some((*pid, wakeups::lost(ledger)?)))
    }

    /// Once the whole run is at a [`Standstill`], returns a hang and its process without waiting
    /// for any grace period.
    pub fn at_standstill(&self, ending: &Ending, now: Micros) -> Option<(u32, Finding)> {
        // A server that would serve its next client is not held up by completions of the last one.
        let lost = |ledger| wakeups::lost(ledger).filter(|_| *ending != Ending::LeftWaiting);
        let find = |ledger| hangs::find(ledger, &self.requests, now, true).or_else(|| lost(ledger));
        self.ledgers.iter().find_map(|(pid, ledger)| Some((*pid, find(ledger)?)))
    }

    /// The processes that have used RDMA and are not gone.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.ledgers.keys().copied()
    }

    /// The program names of those processes, sorted and without repeats.
    pub fn programs(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = self.ledgers.values().map(|ledger| &*ledger.program).collect();
        names.into_iter().collect()
    }

    /// Names the files and offsets of a process's return addresses.
    pub fn frames(&self, pid: u32, stack: &[u64]) -> Vec<Frame> {
        self.ledgers.get(&pid).map(|ledger| ledger.frames(stack)).unwrap_or_default()
    }
}
