//! Prints a run's findings and crashes, and decides which of them fail it.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use softcm_lab::fault::Rule;
use softcm_lab::text::{counted, printable};
use softcm_lab::trace::{Finding, Likeness, Record};
use softcm_report::junit::Standing;
use softcm_report::known::{Sighting, Sightings, Signature};

use super::crashes::Crash;
use super::known::Baseline;
use super::tests_seen::{Account, TestsSeen};
use crate::exit::say;

#[derive(Default)]
pub(super) struct Findings {
    baseline: Option<Baseline>,
    sightings: Sightings,
    pub(super) tests: TestsSeen,
    printed: HashMap<Likeness, usize>,
    repeats: Vec<Repeats>,
    /// How many findings fail the run.
    findings: usize,
    /// How many crashes do.
    crashes: usize,
    known: usize,
    /// The processes that have died of a known crash.
    pub(super) known_crashes: Vec<u32>,
}

/// What was like a finding that has been printed.
struct Repeats {
    heading: String,
    count: usize,
    pids: BTreeSet<u32>,
    tests: BTreeSet<String>,
}

impl Findings {
    pub(super) fn new(baseline: Option<Baseline>) -> Self {
        Self { baseline, ..Self::default() }
    }

    pub(super) fn follow(&mut self, record: &Record) {
        self.sightings.follow(record);
        self.tests.follow(record);
    }

    /// Gives the finding its test. One that does not `count` is a warning.
    pub(super) fn report(&mut self, pid: u32, finding: &mut Finding, counts: bool) {
        finding.test = self.tests.of(pid).map(str::to_owned);
        if !counts {
            let Finding { bug, process, summary, .. } = &*finding;
            let test = finding.test.iter().map(|test| format!(", test {test}")).collect::<String>();
            let text = printable(&format!("warning: {bug} in {process}{test}: {summary}"));
            self.print_if_new(pid, finding, "warning", &text);
            return self.tests.charge(pid, Account { standing: Standing::Passed, text });
        }
        if self.are_known(&self.sightings.of_finding(pid, finding)) {
            let standing = if finding.hang { Standing::Skipped } else { Standing::Passed };
            if finding.hang {
                let what = printable(&format!("{} in {}", finding.bug, finding.process));
                say(&format!("known: {what}; the run was ended, so the rest of it was not tested"));
            }
            return self.tests.charge(pid, Account { standing, text: format!("known: {finding}") });
        }
        self.findings += 1;
        let text = format!("finding: {finding}");
        self.print_if_new(pid, finding, "finding", &text);
        self.tests
            .charge(pid, Account { standing: Standing::Failed(finding.bug.to_string()), text });
    }

    /// A new crash fails the run if it `counts`, or if there is a baseline.
    pub(super) fn report_crash(&mut self, pid: u32, signal: i32, crash: &Crash, counts: bool) {
        let mut text = format!("crash: {}", crash.report);
        if let Some(test) = self.tests.of(pid) {
            let line = format!("\n  Test: {}", printable(test));
            text.insert_str(text.find('\n').unwrap_or(text.len()), &line);
        }
        let standing = if self.are_known(&[self.sightings.of_crash(pid, signal, &crash.frames)]) {
            self.known_crashes.push(pid);
            text.insert_str(0, "known ");
            say(text.lines().next().unwrap_or_default());
            Standing::Skipped
        } else {
            say(&text);
            let counts = counts || self.baseline.is_some();
            self.crashes += usize::from(counts);
            if counts { Standing::Failed("crash".into()) } else { Standing::Passed }
        };
        self.tests.charge(pid, Account { standing, text });
    }

    fn are_known(&mut self, sightings: &[Sighting]) -> bool {
        let Some(baseline) = &mut self.baseline else { return false };
        // Each is looked up, so that every entry that matches is seen to.
        let are_known = sightings.iter().filter(|it| !baseline.accepts(it)).count() == 0;
        self.known += usize::from(are_known);
        are_known
    }

    fn print_if_new(&mut self, pid: u32, finding: &Finding, label: &str, text: &str) {
        let likeness = finding.likeness();
        if let Some(repeats) = self.printed.get(&likeness).map(|&at| &mut self.repeats[at]) {
            repeats.count += 1;
            repeats.pids.insert(pid);
            repeats.tests.extend(finding.test.clone());
            return;
        }
        say(text);
        self.printed.insert(likeness, self.repeats.len());
        let heading = format!("the {label} {} in {}", finding.bug, finding.process);
        let (pids, tests) = Default::default();
        self.repeats.push(Repeats { heading, count: 0, pids, tests });
    }

    pub(super) fn fail_the_run(&self) -> bool {
        self.findings + self.crashes > 0
    }

    /// With a baseline, a new crash counts as a finding.
    pub(super) fn has_only_crashes(&self) -> bool {
        self.findings == 0 && self.baseline.is_none()
    }

    /// Prints the totals. `rules` are all that the run was given.
    pub(super) fn finish(&self, was_ended: bool, rules: &[Rule]) -> Result<()> {
        for Repeats { heading, count, pids, tests } in self.repeats.iter().filter(|it| it.count > 0)
        {
            let times = counted(*count, "more time");
            let tests =
                if tests.is_empty() { String::new() } else { format!(", in {}", some_of(tests)) };
            say(&printable(&format!("{heading} came {times}: pid {}{tests}", some_of(pids))));
        }
        let could_occur = |entry: &Signature| {
            entry.rule.as_ref().is_none_or(|rule| rules.iter().any(|given| rule.covers(given)))
        };
        self.baseline.iter().try_for_each(|baseline| baseline.finish(could_occur))?;
        let new = if self.baseline.is_some() { "new " } else { "" };
        let totals = [
            (self.findings, counted(self.findings, "finding")),
            (
                self.crashes,
                format!("{} {new}crash{}", self.crashes, if self.crashes == 1 { "" } else { "es" }),
            ),
            (self.known, counted(self.known, "known bug")),
        ];
        let totals: Vec<_> = totals.into_iter().filter(|it| it.0 > 0).map(|it| it.1).collect();
        if !totals.is_empty() {
            let ended = if was_ended { "; the run was ended" } else { "" };
            say(&format!("{}{ended}", totals.join(", ")));
        }
        Ok(())
    }
}

fn some_of<T: ToString>(items: &BTreeSet<T>) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<_> = items.iter().take(SHOWN).map(T::to_string).collect();
    match items.len().saturating_sub(SHOWN) {
        0 => shown.join(", "),
        others => format!("{} and {others} more", shown.join(", ")),
    }
}
