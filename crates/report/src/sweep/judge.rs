//! Judges one run from its trace.

use softcm_lab::fault::{Rule, distinct_name, program_name};
use softcm_lab::trace::{Bug, CRASH_SIGNALS, Ending, Entry, Finding, Frame, Trace};

use super::{Outcome, Pattern, Verdict};
use crate::known::{Sighting, Sightings};
use crate::os_names::signal_name;

/// Stands for the name of a process that crashed without having used RDMA.
const NON_RDMA_PROCESS: &str = "a process that had not used RDMA";

/// What a sweep expects of its runs.
#[derive(Debug, Default)]
pub struct Judge {
    /// The findings that fail a run at the sweep's level of checking.
    counted: Vec<Bug>,
    must_pass: Vec<Pattern>,
    wrong_exits: Vec<u8>,
    /// The findings and crashes of the run without faults.
    clean_bugs: Vec<Outcome>,
    /// That run left its server waiting, so another run that does so has not failed.
    leaves_server: bool,
}

impl Judge {
    pub fn new(counted: Vec<Bug>, must_pass: Vec<Pattern>, wrong_exits: Vec<u8>) -> Self {
        Self { counted, must_pass, wrong_exits, ..Self::default() }
    }

    /// From now on the findings of this run are ignored, so that they do not hide what a fault did.
    /// So are its crashes of processes that used no RDMA, such as a test that is meant to abort.
    pub fn learn_from_clean_run(&mut self, trace: &Trace) {
        self.clean_bugs = self.bugs(trace).0;
        self.leaves_server = end(trace).is_some_and(|(ending, _)| *ending == Ending::LeftWaiting);
    }

    /// `None` if the run never ended. `is_known` is asked about each bug that would fail the run.
    pub fn outcome(
        &self,
        trace: &Trace,
        rule: Option<&Rule>,
        mut is_known: impl FnMut(&Sighting) -> bool,
    ) -> Option<Outcome> {
        let (ending, unfired) = end(trace)?;
        let is_unreached = rule.is_some_and(|rule| unfired.contains(&rule.to_string()));
        let must_pass = |rule| self.must_pass.iter().any(|pattern| pattern.matches(rule));
        let must_pass = rule.is_some_and(must_pass) && !is_unreached;
        let is_old = |bug: &Outcome| self.clean_bugs.iter().any(|old| old.is_like(bug));
        let passed_clean = rule.is_none() && *ending == Ending::Exited { status: 0 };

        let (mut bugs, sightings) = self.bugs(trace);
        bugs.retain(|bug| match bug.verdict {
            Verdict::Crashed => {
                !(bug.headline.starts_with(NON_RDMA_PROCESS) && (is_old(bug) || passed_clean))
            }
            _ => !is_old(bug) || bug.ends_run,
        });
        bugs.extend(bug_in_ending(ending, &bugs, &sightings));
        for bug in &mut bugs {
            let is_fatal = bug.ends_run || bug.verdict != Verdict::Finding;
            let unknown = bug.sightings.iter().filter(|sighting| !is_known(sighting)).count();
            if unknown == 0 && !(must_pass && is_fatal) {
                bug.verdict = Verdict::Known;
            }
        }

        let has_passed = ended_well(trace)
            && (*ending != Ending::LeftWaiting
                || rule.is_none()
                || self.leaves_server && must_pass);
        let mut plain = match *ending {
            Ending::Exited { status }
                if self.wrong_exits.iter().any(|it| status == i32::from(*it)) =>
            {
                Outcome::new(Verdict::WrongResult, format!("exit status {status}"))
            }
            _ if is_unreached => Outcome::new(Verdict::NotReached, "the rule never fired"),
            _ if has_passed => Outcome::new(Verdict::Passed, "exit status 0"),
            _ => Outcome::new(Verdict::FailedCleanly, failure(ending)),
        };
        if must_pass && plain.verdict == Verdict::FailedCleanly {
            plain.verdict = Verdict::NotSurvived;
        }
        bugs.into_iter().chain([plain]).min_by_key(|outcome| match outcome.verdict {
            Verdict::Crashed if !is_old(outcome) => 0,
            Verdict::Finding if outcome.ends_run => 1,
            Verdict::Hung => 2,
            Verdict::WrongResult => 3,
            Verdict::Finding => 4,
            Verdict::Crashed => 5,
            Verdict::NotSurvived => 6,
            Verdict::Known => 7,
            Verdict::Passed | Verdict::FailedCleanly | Verdict::NotReached => 8,
        })
    }

    /// Each crash and finding of a run, in order, and what is known at its end.
    fn bugs(&self, trace: &Trace) -> (Vec<Outcome>, Sightings) {
        let (pids, commands): (Vec<u32>, Vec<&[String]>) = (trace.records.iter())
            .filter_map(|record| match &record.entry {
                Entry::Process { command, .. } => Some((record.pid, &command[..])),
                _ => None,
            })
            .unzip();
        let position = |pid| pids.iter().position(|known| *known == pid);
        let (mut bugs, mut seen) = (Vec::new(), Sightings::default());
        for record in &trace.records {
            seen.follow(record);
            match &record.entry {
                Entry::Crash { signal, frames } => {
                    let name = position(record.pid).map(|index| distinct_name(&commands, index));
                    let crash = crash(name.as_deref().unwrap_or(NON_RDMA_PROCESS), *signal, frames);
                    let sightings = vec![seen.of_crash(record.pid, *signal, frames)];
                    bugs.push(Outcome { sightings, ..crash });
                }
                Entry::Finding(found) if self.counted.contains(&found.bug) => {
                    let name = position(record.pid).map(|index| program_name(commands[index]));
                    let sightings = seen.of_finding(record.pid, found);
                    bugs.push(Outcome { sightings, ..finding(name.unwrap_or("a process"), found) });
                }
                _ => {}
            }
        }
        (bugs, seen)
    }
}

/// How the run ended, and the rules that never fired.
fn end(trace: &Trace) -> Option<(&Ending, &[String])> {
    trace.records.iter().find_map(|record| match &record.entry {
        Entry::End { ending, unfired } => Some((ending, &unfired[..])),
        _ => None,
    })
}

/// A server that never exits is fine, as long as the rest did its work.
pub fn ended_well(trace: &Trace) -> bool {
    let has = |is: fn(&Entry) -> bool| trace.records.iter().any(|record| is(&record.entry));
    match end(trace) {
        Some((Ending::Exited { status: 0 }, _)) => true,
        Some((Ending::LeftWaiting, _)) => {
            has(|entry| *entry == Entry::Exit { status: 0 })
                && !has(|entry| matches!(entry, Entry::Exit { status: 1.. }))
        }
        _ => false,
    }
}

/// A hang, or a crash that no record has told of.
fn bug_in_ending(ending: &Ending, bugs: &[Outcome], seen: &Sightings) -> Option<Outcome> {
    let signal = match *ending {
        Ending::Hung { ref reason } => {
            let sightings = vec![seen.of_hang(reason)];
            return Some(Outcome { sightings, ..Outcome::new(Verdict::Hung, reason) });
        }
        Ending::Signalled { signal } => signal,
        // A shell exits with 128 plus the signal that killed its child.
        Ending::Exited { status } => status.saturating_sub(128),
        Ending::Finding | Ending::LeftWaiting => return None,
    };
    let is_told = |bug: &Outcome| bug.headline.ends_with(&format!(" of {}", signal_name(signal)));
    (CRASH_SIGNALS.contains(&signal) && !bugs.iter().any(is_told)).then(|| Outcome {
        sightings: vec![seen.of_crash(0, signal, &[])],
        ..crash("the command", signal, &[])
    })
}

fn failure(ending: &Ending) -> String {
    match ending {
        Ending::Exited { .. } => "nonzero exit status".to_owned(),
        Ending::Signalled { signal } => signal_name(*signal),
        Ending::LeftWaiting => "a server was left waiting for a client".to_owned(),
        Ending::Finding => "the checker ended the run".to_owned(),
        Ending::Hung { reason } => reason.clone(),
    }
}

fn crash(program: &str, signal: i32, frames: &[Frame]) -> Outcome {
    Outcome {
        place: frames.to_vec(),
        details: frames.iter().map(|frame| format!("  {frame}\n")).collect(),
        ..Outcome::new(Verdict::Crashed, format!("{program} died of {}", signal_name(signal)))
    }
}

fn finding(program: &str, finding: &Finding) -> Outcome {
    // No one call causes an ignored removal, and which objects are left depends on timing, so
    // its backtrace must not split the group.
    let places = match finding.bug {
        Bug::RemovalIgnored => 0,
        Bug::Leak => usize::MAX,
        _ => 1,
    };
    let places = finding.backtraces.iter().take(places);
    Outcome {
        place: places.flat_map(|backtrace| backtrace.frames.clone()).collect(),
        details: finding.to_string().lines().skip(1).flat_map(|line| [line, "\n"]).collect(),
        ends_run: finding.hang,
        ..Outcome::new(Verdict::Finding, format!("{} in {program}", finding.bug))
    }
}
