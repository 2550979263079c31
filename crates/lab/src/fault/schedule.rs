//! Decides which rules fire. A run's processes share only counters, which one atomic addition
//! moves, so a process that dies leaves nothing held.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Action, Origin, Point, Rule, Selector};

/// The most rules that a run starts with.
pub const MAX_RULES: usize = 256;
/// The most that it can be given in all, since a cleared rule keeps its place.
pub const MAX_RULES_ADDED: usize = 1024;

/// The bits of [`Counters::flags`].
const MARKED: u64 = 1;
const CLEARED: u64 = 2;

/// What a run's processes share about one rule. All zeros is the state before the run.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Counters {
    processes: AtomicU64,
    occurrences: AtomicU64,
    fired: AtomicU64,
    flags: AtomicU64,
}

/// How far a rule got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally {
    /// Processes whose command line it matched.
    pub processes: u64,
    pub occurrences: u64,
    pub fired: u64,
    /// Whether the mark that the rule names has been made.
    pub is_marked: bool,
    pub is_cleared: bool,
}

impl Counters {
    pub fn tally(&self) -> Tally {
        Tally {
            processes: self.processes.load(Relaxed),
            occurrences: self.occurrences.load(Relaxed),
            fired: self.fired.load(Relaxed),
            is_marked: self.has(MARKED),
            is_cleared: self.has(CLEARED),
        }
    }

    /// The mark that the rule names has been made.
    pub fn mark(&self) {
        self.flags.fetch_or(MARKED, Relaxed);
    }

    /// The rule counts no more, and lets go of any burst that it holds.
    pub fn clear(&self) {
        self.flags.fetch_or(CLEARED, Relaxed);
    }

    fn has(&self, flag: u64) -> bool {
        self.flags.load(Relaxed) & flag != 0
    }

    fn is_counting(&self, rule: &Rule) -> bool {
        !self.has(CLEARED) && (rule.scope.after.is_none() || self.has(MARKED))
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
        (command, origin): (&[String], Origin),
    ) -> bool {
        let is_named =
            |it: &Selector| it.matches(command) && it.origin.is_none_or(|it| it == origin);
        if !rule.process.as_ref().is_none_or(is_named) {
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
        let rules = self.rules.iter().filter(|(at, (rule, counters))| {
            rule.point == point && counters.is_counting(rule) && counts(*at, rule)
        });
        rules.filter_map(fires).collect()
    }
}

impl Firing<'_> {
    /// Whether the burst that this firing belongs to is complete. True for other actions.
    pub fn has_gathered(&self) -> bool {
        let Action::Burst(size) = self.rule.action else { return true };
        let range = self.rule.occurrences;
        let full = self.nth.checked_next_multiple_of(size.into()).unwrap_or(u64::MAX);
        self.counters.has(CLEARED)
            || self.counters.fired.load(Relaxed) >= full.min(range.last - range.first + 1)
    }
}

impl Rule {
    /// Why this rule did nothing, or `None` if it fired.
    pub fn why_unfired(&self, tally: Tally) -> Option<String> {
        let (point, scope) = (self.point, &self.scope);
        let wanted = self.process.as_ref().and_then(|process| process.ordinal).unwrap_or(1);
        Some(match (tally.occurrences, &self.process) {
            _ if tally.fired > 0 => return None,
            (0, Some(process)) if tally.processes < wanted => {
                let is_misplaced =
                    |word: &String| ["host", "on", "port", "after"].contains(&&**word);
                let hint = match process.arguments.iter().find(|word| is_misplaced(word)) {
                    Some(word) => format!("; write '{word}' before 'in'"),
                    None => String::new(),
                };
                format!("no process that used RDMA matched '{process}'{hint}")
            }
            _ if !tally.is_marked && scope.after.is_some() => "its mark was never made".to_owned(),
            (0, None) if tally.processes == 0 => {
                let place = scope.host.map(|host| format!(" on {host}")).unwrap_or_default();
                format!("no process{place} used RDMA")
            }
            (0, _) => format!("{point} never occurred{scope}"),
            (1, _) => format!("{point} occurred only once{scope}"),
            (times, _) => format!("{point} occurred only {times} times{scope}"),
        })
    }
}
