//! `softcm run` with any of the lab's flags.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::getppid;
use softcm_fabric::Folder;
use softcm_lab::fault::Rule;
use softcm_lab::text::{counted, printable};
use softcm_lab::trace::{Ending, Entry};
use softcm_lab_agent::{SESSION_VARIABLE, Session, Settings, pid_namespace};
use tempfile::TempDir;

use super::Options;
use super::journal::{Journal, create_trace};
use super::supervisor::{Supervisor, note};
use crate::exit::{Exit, say};
use crate::supervised::Supervised;

const READ_INTERVAL: Duration = Duration::from_millis(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const SWEEP_LOOK_INTERVAL: Duration = Duration::from_millis(15);
/// How long RDMA programs are still watched once the command that started them has ended.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct Lab {
    rules: Vec<Rule>,
    supervisor: Supervisor,
    /// The time-out, if this is one run of a sweep.
    sweep_case: Option<Duration>,
    folder: TempDir,
}

impl Lab {
    /// `None` if `options` ask for nothing.
    pub(crate) fn prepare(options: &Options, fabric: &Folder) -> Result<Option<Self>> {
        if *options == Options::default() {
            return Ok(None);
        }
        let (rules, sweep_case) = (options.rules()?, options.sweep_case);
        let settings = Settings {
            time_scale: options.time_scale.unwrap_or(1),
            records: options.check.is_some() || options.trace.is_some(),
            checks: options.check.is_some(),
            surveys: sweep_case.is_some() && rules.is_empty(),
            namespace: pid_namespace(),
        };
        let open = || -> io::Result<_> {
            let folder = tempfile::Builder::new().prefix("lab-").tempdir_in(fabric.path())?;
            let session = Session::create(folder.path(), &settings)?;
            rules.iter().try_for_each(|rule| session.add_rule(rule))?;
            Ok((Journal::of(session)?, folder))
        };
        let (journal, folder) = open().context("cannot set up the failure lab")?;
        let trace = (options.trace.as_deref())
            .map(|path| create_trace(path).with_context(|| format!("cannot write {path:?}")));
        let supervisor =
            Supervisor::new(journal, trace.transpose()?, options.check, sweep_case.is_some())
                .context("cannot set up the failure lab")?;
        Ok(Some(Self { rules, supervisor, sweep_case, folder }))
    }

    pub(crate) fn set_environment(&self, command: &mut Command) {
        command.env(SESSION_VARIABLE, self.folder.path());
    }

    pub(crate) fn supervise(mut self, child: &mut Supervised) -> Result<Exit> {
        let ending = self.watch(child);
        let is_over = matches!(ending, Ok(Ending::Exited { .. } | Ending::Signalled { .. }));
        if !is_over || self.sweep_case.is_some() {
            child.kill_all();
        }
        let exit = child.wait()?;
        let ending = ending?;
        while !is_over && !self.supervisor.read()? {}

        let tallies = self.supervisor.session().counters().iter().map(|counters| counters.tally());
        let mut unfired = Vec::new();
        for (rule, tally) in self.rules.iter().zip(tallies) {
            if let Some(reason) = rule.why_unfired(tally) {
                say(&printable(&format!("the rule '{rule}' never fired: {reason}")));
                unfired.push(rule.to_string());
            }
        }
        let findings = self.supervisor.findings;
        let exit = match (findings, unfired.len()) {
            (0, 0) => exit,
            // A shell's loop stops at Ctrl-C only if its command dies of it.
            _ if exit == Exit::Signal(libc::SIGINT) => exit,
            (0, _) => Exit::OWN_FAILURE,
            _ => Exit::FINDING,
        };
        if findings > 0 {
            let ended = if ending == Ending::Finding { "; the run was ended" } else { "" };
            say(&format!("{}{ended}", counted(findings, "finding")));
        }
        self.supervisor.finish(note(std::process::id(), Entry::End { ending, unfired }))?;
        Ok(exit)
    }

    fn watch(&mut self, child: &mut Supervised) -> Result<Ending> {
        let (began, parent) = (Instant::now(), getppid());
        let interval = if self.sweep_case.is_some() { SWEEP_LOOK_INTERVAL } else { LOOK_INTERVAL };
        let (mut looked, mut ended, mut patience) = (began, None, READ_INTERVAL);
        loop {
            if let Some(exit) = child.wait_for(patience)? {
                let is_new = ended.is_none();
                ended.get_or_insert((exit, Instant::now()));
                std::thread::sleep(if is_new { Duration::ZERO } else { patience });
            }
            let caught_up = self.supervisor.read()?;
            if caught_up {
                child
                    .take_deaths()
                    .into_iter()
                    .for_each(|(pid, signal)| self.supervisor.note_death(pid, signal));
            }
            patience = if caught_up { READ_INTERVAL } else { Duration::ZERO };
            let mut verdict = None;
            if ended.is_some() || looked.elapsed() >= interval {
                (verdict, looked) = (self.supervisor.look()?, Instant::now());
            }
            let is_alone = caught_up && !self.supervisor.has_processes();
            match (verdict, ended, self.sweep_case) {
                (Some(Ending::LeftWaiting), Some((exit, _)), _) => return Ok(ending(exit)),
                (Some(verdict), ..) => return Ok(verdict),
                (_, Some((exit, _)), _) if is_alone => return Ok(ending(exit)),
                (_, Some((exit, at)), None)
                    if at.elapsed() >= LINGER && (caught_up || child.left_descendants()) =>
                {
                    return Ok(ending(exit));
                }
                (.., Some(limit)) if began.elapsed() >= limit || getppid() != parent => {
                    return Ok(self.supervisor.timed_out(limit));
                }
                _ => {}
            }
        }
    }
}

fn ending(exit: Exit) -> Ending {
    match exit {
        Exit::Status(status) => Ending::Exited { status: status.into() },
        Exit::Signal(signal) => Ending::Signalled { signal },
    }
}
