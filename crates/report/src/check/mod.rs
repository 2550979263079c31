//! The checker: bookkeeping over a run's records, and over what its threads are seen to wait for.
//!
//! A mistake that shows in one call is reported at that call. A hang is reported as soon as no
//! thread could end it, or else after a few seconds' grace.

mod hangs;
mod ledger;
mod misuse;
mod standstill;
mod state;
mod threads;

use std::collections::{BTreeMap, BTreeSet};

pub use standstill::Standstill;
pub use threads::{Thread, Wait};

use softcm_lab::trace::{Entry, Finding, Frame, Micros, Record};

use ledger::Ledger;

/// Watches every process of one run.
#[derive(Debug, Default)]
pub struct Checker {
    ledgers: BTreeMap<u32, Ledger>,
    requests: hangs::DisconnectRequests,
}

impl Checker {
    /// Takes the run's next record, and returns the bugs that it proves.
    pub fn feed(&mut self, record: &Record) -> Vec<Finding> {
        if let Entry::Process { command } = &record.entry {
            self.ledgers.insert(record.pid, Ledger::new(record.pid, command));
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

    /// Once the whole run is at a [`Standstill`], returns a hang and its process without waiting
    /// for any grace period.
    pub fn at_standstill(&self, now: Micros) -> Option<(u32, Finding)> {
        let mut ledgers = self.ledgers.iter();
        ledgers
            .find_map(|(pid, ledger)| Some((*pid, hangs::find(ledger, &self.requests, now, true)?)))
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
