//! Decides which rules fire. A run's processes share only counters, which one atomic addition
//! moves, so a process that dies leaves nothing held.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Action, Point, Rule};

/// The most rules in one run.
pub const MAX_RULES: usize = 256;

/// What a run's processes share about one rule. All zeros is the state before the run.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Counters {
    processes: AtomicU64,
    occurrences: AtomicU64,
    fired: AtomicU64,
}

/// How far a rule got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    /// Processes whose command line it matched.
    pub processes: u64,
    pub occurrences: u64,
    pub fired: u64,
}

impl Counters {
    pub fn tally(&self) -> Tally {
        Tally {
            processes: self.processes.load(Relaxed),
            occurrences: self.occurrences.load(Relaxed),
            fired: self.fired.load(Relaxed),
        }
    }
}

/// The rules that apply to one process.
#[derive(Debug, Default)]
pub struct Schedule<'a> {
    /// Each with its position among the run's.
    rules: Vec<(usize, (&'a Rule, &'a Counters))>,
}

/// A rule that fires now.
#[derive(Clone, Copy, Debug)]
pub struct Firing<'a> {
    pub rule: &'a Rule,
    counters: &'a Counters,
    /// How many times it has fired, this time included.
    nth: u64,
}

impl<'a> Schedule<'a> {
    /// Call once for each of the run's rules, in each process that uses RDMA. Returns whether the
    /// rule applies to this one.
    pub fn add(
        &mut self,
        position: usize,
        rule: &'a Rule,
        counters: &'a Counters,
        command: &[String],
    ) -> bool {
        if rule.process.as_ref().is_some_and(|process| !process.matches(command)) {
            return false;
        }
        let nth = counters.processes.fetch_add(1, Relaxed).wrapping_add(1);
        let applies =
            rule.process.as_ref().and_then(|process| process.ordinal).is_none_or(|k| k == nth);
        self.rules.extend(applies.then_some((position, (rule, counters))));
        applies
    }

    /// Counts one occurrence of `point` for the rules that `counts` picks, by position or content.
    /// Gives those that fire, in the order written.
    pub fn reach(&self, point: Point, counts: impl Fn(usize, &Rule) -> bool) -> Vec<Firing<'a>> {
        let fires = |&(_, (rule, counters)): &(usize, (&'a Rule, &'a Counters))| {
            let occurrence = counters.occurrences.fetch_add(1, Relaxed).wrapping_add(1);
            rule.occurrences.contains(occurrence).then(|| Firing {
                rule,
                counters,
                nth: counters.fired.fetch_add(1, Relaxed).wrapping_add(1),
            })
        };
        let rules =
            self.rules.iter().filter(|(at, (rule, _))| rule.point == point && counts(*at, rule));
        rules.filter_map(fires).collect()
    }
}

impl Firing<'_> {
    /// Whether the burst that this firing belongs to is complete. True for other actions.
    pub fn has_gathered(&self) -> bool {
        let Action::Burst(size) = self.rule.action else { return true };
        let range = self.rule.occurrences;
        let full = self.nth.checked_next_multiple_of(size.into()).unwrap_or(u64::MAX);
        self.counters.fired.load(Relaxed) >= full.min(range.last - range.first + 1)
    }
}

impl Rule {
    /// Why this rule did nothing, or `None` if it fired.
    pub fn why_unfired(&self, tally: Tally) -> Option<String> {
        let point = self.point;
        let wanted = self.process.as_ref().and_then(|process| process.ordinal).unwrap_or(1);
        Some(match (tally.occurrences, &self.process) {
            _ if tally.fired > 0 => return None,
            (0, Some(process)) if tally.processes < wanted => {
                format!("no process that used RDMA matched '{process}'")
            }
            (0, None) if tally.processes == 0 => "no process used RDMA".to_owned(),
            (0, _) => format!("{point} never occurred"),
            (1, _) => format!("{point} occurred only once"),
            (times, _) => format!("{point} occurred only {times} times"),
        })
    }
}
