//! What came of one run, judged from its trace.

use crate::check::{Bug, Finding, Frame};
use crate::fault::program_name;
use crate::names::names;
use crate::text::signal_name;
use crate::trace::{Ending, Entry, Trace};

names! {
    /// From best to worst.
    pub Verdict {
        Passed = "passed",
        FailedCleanly = "failed cleanly",
        NotReached = "not reached",
        Hung = "hung",
        Crashed = "crashed",
        Finding = "finding",
    }
}

impl Verdict {
    /// Whether it shows a bug.
    pub fn is_bad(self) -> bool {
        self >= Self::Hung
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
}

pub const CRASH_SIGNALS: [i32; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGILL, libc::SIGFPE];

impl Outcome {
    /// `None` if the run never ended. A finding like that of `clean`, the run without faults, is
    /// passed over, so that it does not hide what the fault did.
    pub fn of(trace: &Trace, clean: Option<&Self>) -> Option<Self> {
        let (ending, unfired) = trace.records.iter().find_map(|record| match &record.entry {
            Entry::End { ending, unfired } => Some((ending, unfired)),
            _ => None,
        })?;
        let program = |pid: u32| {
            let name = trace.records.iter().find_map(|record| match &record.entry {
                Entry::Process { command } if record.pid == pid => Some(program_name(command)),
                _ => None,
            });
            name.unwrap_or("a process")
        };
        let bugs = trace.records.iter().filter_map(|record| match &record.entry {
            Entry::Crash { signal, frames } => {
                Some(Self::crash(program(record.pid), *signal, frames))
            }
            Entry::Finding(finding) if finding.bug != Bug::Leak => {
                let outcome = Self::finding(program(record.pid), finding);
                (finding.hang || !clean.is_some_and(|clean| clean.is_like(&outcome)))
                    .then_some(outcome)
            }
            _ => None,
        });
        let first = bugs.min_by_key(|outcome| outcome.verdict != Verdict::Crashed);
        Some(first.unwrap_or_else(|| Self::from_ending(ending, !unfired.is_empty())))
    }

    fn crash(program: &str, signal: i32, frames: &[Frame]) -> Self {
        Self {
            verdict: Verdict::Crashed,
            headline: format!("{program} died of {}", signal_name(signal)),
            place: frames.to_vec(),
            details: frames.iter().map(|frame| format!("  {frame}\n")).collect(),
        }
    }

    fn finding(program: &str, finding: &Finding) -> Self {
        // An ignored removal has no guilty call: what is left over depends only on the moment.
        let first = finding.backtraces.first().filter(|_| finding.bug != Bug::RemovalIgnored);
        Self {
            verdict: Verdict::Finding,
            headline: format!("{} in {program}", finding.bug),
            place: first.map(|backtrace| backtrace.frames.clone()).unwrap_or_default(),
            details: finding.to_string().lines().skip(1).flat_map(|line| [line, "\n"]).collect(),
        }
    }

    fn from_ending(ending: &Ending, unfired: bool) -> Self {
        let (verdict, headline) = match *ending {
            Ending::Signalled { signal } if CRASH_SIGNALS.contains(&signal) => {
                return Self::crash("the command", signal, &[]);
            }
            // A shell's way to say the same of its child.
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
        Self { verdict, headline, place: Vec::new(), details: String::new() }
    }

    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.verdict, &self.headline, &self.place)
            == (other.verdict, &other.headline, &other.place)
    }
}
