//! What came of one run, judged from its trace.

use std::fmt;
use std::time::Duration;

use softcm_lab::fault::{distinct_name, program_name};
use softcm_lab::trace::{Bug, CRASH_SIGNALS, Ending, Entry, Finding, Frame, Trace};

use crate::os_names::signal_name;

/// How a run went, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    FailedCleanly,
    NotReached,
    Hung,
    Crashed,
    Finding,
}

impl Verdict {
    pub(super) const ALL: &[Self] = &[
        Self::Passed,
        Self::FailedCleanly,
        Self::NotReached,
        Self::Hung,
        Self::Crashed,
        Self::Finding,
    ];

    /// Whether it shows a bug.
    pub fn is_bad(self) -> bool {
        self >= Self::Hung
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::FailedCleanly => "failed cleanly",
            Self::NotReached => "not reached",
            Self::Hung => "hung",
            Self::Crashed => "crashed",
            Self::Finding => "finding",
        })
    }
}

/// One run of a sweep.
#[derive(Clone, Debug)]
pub struct Case {
    /// Its rule, or words that say it had none.
    pub name: String,
    pub outcome: Outcome,
    /// The shell command that runs it again.
    pub rerun: String,
    pub trace: String,
    pub duration: Duration,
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
    ends_run: bool,
}

/// Stands for the name of a process that crashed without having used RDMA.
const NON_RDMA_PROCESS: &str = "a process that had not used RDMA";

impl Outcome {
    /// `None` if the run never ended. `known` holds the [`bugs`](Self::bugs) of the run without
    /// faults, and is `None` for that run itself. Known findings are ignored, so that they do not
    /// hide what the fault did. So are known crashes of processes that used no RDMA, such as a test
    /// that is meant to abort.
    pub fn of(trace: &Trace, known: Option<&[Self]>) -> Option<Self> {
        let (ending, unfired) = trace.records.iter().find_map(|record| match &record.entry {
            Entry::End { ending, unfired } => Some((ending, unfired)),
            _ => None,
        })?;
        let is_known = |bug: &Self| known.unwrap_or_default().iter().any(|old| old.is_like(bug));
        let passed_clean = known.is_none() && *ending == Ending::Exited { status: 0 };
        let is_expected = |bug: &Self| match bug.verdict {
            Verdict::Crashed => {
                bug.headline.starts_with(NON_RDMA_PROCESS) && (is_known(bug) || passed_clean)
            }
            _ => is_known(bug) && !bug.ends_run,
        };
        let mut outcomes = Self::bugs(trace);
        outcomes.retain(|bug| !is_expected(bug));
        outcomes.push(Self::from_ending(ending, !unfired.is_empty()));
        outcomes.into_iter().min_by_key(|outcome| match outcome.verdict {
            Verdict::Crashed if !is_known(outcome) => 0,
            _ if outcome.ends_run => 1,
            Verdict::Hung => 2,
            Verdict::Finding => 3,
            Verdict::Crashed => 4,
            _ => 5,
        })
    }

    /// Each crash and finding of a run, in order. Leaks are left out.
    pub fn bugs(trace: &Trace) -> Vec<Self> {
        let (pids, commands): (Vec<u32>, Vec<&[String]>) = (trace.records.iter())
            .filter_map(|record| match &record.entry {
                Entry::Process { command } => Some((record.pid, &command[..])),
                _ => None,
            })
            .unzip();
        let position = |pid| pids.iter().position(|known| *known == pid);
        let bugs = trace.records.iter().filter_map(|record| match &record.entry {
            Entry::Crash { signal, frames } => {
                let name = position(record.pid).map(|index| distinct_name(&commands, index));
                Some(Self::crash(name.as_deref().unwrap_or(NON_RDMA_PROCESS), *signal, frames))
            }
            Entry::Finding(finding) if !finding.bug.is_warning() => {
                let name = position(record.pid).map(|index| program_name(commands[index]));
                Some(Self::finding(name.unwrap_or("a process"), finding))
            }
            _ => None,
        });
        bugs.collect()
    }

    fn crash(program: &str, signal: i32, frames: &[Frame]) -> Self {
        Self {
            verdict: Verdict::Crashed,
            headline: format!("{program} died of {}", signal_name(signal)),
            place: frames.to_vec(),
            details: frames.iter().map(|frame| format!("  {frame}\n")).collect(),
            ends_run: false,
        }
    }

    fn finding(program: &str, finding: &Finding) -> Self {
        // No one call causes an ignored removal, and which objects are left depends on timing, so
        // its backtrace must not split the group.
        let first = finding.backtraces.first().filter(|_| finding.bug != Bug::RemovalIgnored);
        Self {
            verdict: Verdict::Finding,
            headline: format!("{} in {program}", finding.bug),
            place: first.map(|backtrace| backtrace.frames.clone()).unwrap_or_default(),
            details: finding.to_string().lines().skip(1).flat_map(|line| [line, "\n"]).collect(),
            ends_run: finding.hang,
        }
    }

    fn from_ending(ending: &Ending, unfired: bool) -> Self {
        let (verdict, headline) = match *ending {
            Ending::Signalled { signal } if CRASH_SIGNALS.contains(&signal) => {
                return Self::crash("the command", signal, &[]);
            }
            // A shell exits with 128 plus the signal that killed its child.
            Ending::Exited { status: status @ 128.. }
                if CRASH_SIGNALS.contains(&(status - 128)) =>
            {
                return Self::crash("the command", status - 128, &[]);
            }
            Ending::Hung { ref reason } => (Verdict::Hung, reason.clone()),
            Ending::Finding => (Verdict::Finding, "the checker ended the run".to_owned()),
            _ if unfired => (Verdict::NotReached, "the rule never fired".to_owned()),
            Ending::Exited { status: 0 } => (Verdict::Passed, "exit status 0".to_owned()),
            Ending::Exited { .. } => (Verdict::FailedCleanly, "nonzero exit status".to_owned()),
            Ending::Signalled { signal } => (Verdict::FailedCleanly, signal_name(signal)),
            Ending::LeftWaiting => {
                (Verdict::FailedCleanly, "a server was left waiting for a client".to_owned())
            }
        };
        Self { verdict, headline, place: Vec::new(), details: String::new(), ends_run: false }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.verdict, &self.headline, &self.place)
            == (other.verdict, &other.headline, &other.place)
    }
}
