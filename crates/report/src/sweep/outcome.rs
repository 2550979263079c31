//! What came of one run.

use std::fmt;
use std::time::Duration;

use softcm_lab::fault::Rule;
use softcm_lab::trace::Frame;

use crate::known::Sighting;

/// How a run went. Those that fail a sweep come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    FailedCleanly,
    NotReached,
    /// It had a bug that the known-findings file lists, and no other.
    Known,
    Hung,
    Crashed,
    Finding,
    /// It failed under a fault that it must survive.
    NotSurvived,
    WrongResult,
}

impl Verdict {
    pub(super) const ALL: &[Self] = &[
        Self::Passed,
        Self::FailedCleanly,
        Self::NotReached,
        Self::Known,
        Self::Hung,
        Self::Crashed,
        Self::Finding,
        Self::NotSurvived,
        Self::WrongResult,
    ];

    /// Whether it fails the sweep.
    pub fn is_bad(self) -> bool {
        self >= Self::Hung
    }

    /// Whether only a flag can bring it about.
    pub(super) fn is_optional(self) -> bool {
        matches!(self, Self::Known | Self::NotSurvived | Self::WrongResult)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::FailedCleanly => "failed cleanly",
            Self::NotReached => "not reached",
            Self::Known => "known",
            Self::Hung => "hung",
            Self::Crashed => "crashed",
            Self::Finding => "finding",
            Self::NotSurvived => "not survived",
            Self::WrongResult => "wrong result",
        })
    }
}

/// One run of a sweep.
#[derive(Clone, Debug)]
pub struct Case {
    /// `None` for a clean run.
    pub rule: Option<Rule>,
    pub outcome: Outcome,
    /// The shell command that runs it again.
    pub rerun: String,
    pub trace: String,
    pub duration: Duration,
    /// Its output and ladders, from [`evidence`](super::evidence).
    pub evidence: String,
}

impl Case {
    pub fn name(&self) -> String {
        self.rule.as_ref().map_or_else(|| "no fault".to_owned(), Rule::to_string)
    }
}

/// A verdict and its grounds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub verdict: Verdict,
    /// Outcomes with the same verdict, headline and place are alike.
    pub headline: String,
    pub(super) place: Vec<Frame>,
    /// The finding or the crash in full.
    pub(super) details: String,
    /// It is a finding that is also a hang.
    pub(super) ends_run: bool,
    pub(super) sightings: Vec<Sighting>,
}

impl Outcome {
    pub(super) fn new(verdict: Verdict, headline: impl Into<String>) -> Self {
        Self {
            verdict,
            headline: headline.into(),
            place: Vec::new(),
            details: String::new(),
            ends_run: false,
            sightings: Vec::new(),
        }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.verdict, &self.headline, &self.place)
            == (other.verdict, &other.headline, &other.place)
    }
}

/// Like outcomes together, the worst last.
pub(super) fn groups(cases: &[Case]) -> Vec<Vec<&Case>> {
    let mut groups: Vec<Vec<&Case>> = Vec::new();
    for case in cases {
        match groups.iter_mut().find(|group| group[0].outcome.is_like(&case.outcome)) {
            Some(group) => group.push(case),
            None => groups.push(vec![case]),
        }
    }
    groups.sort_by_key(|group| group[0].outcome.verdict);
    groups
}
