//! `softcm run` with any of the lab's flags.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::process::{Pid, getppid};

use softcm_lab::cluster::Plan;
use softcm_lab::text::printable;
use softcm_lab::trace::{Ending, Entry};
use softcm_lab_agent::{SESSION_VARIABLE, Session, Settings, pid_namespace};
use softcm_report::junit::Standing;
use softcm_report::render;
use tempfile::TempDir;

use super::Options;
use super::findings::Findings;
use super::journal::{Journal, create_trace};
use super::options::{Level, check_rules};
use super::supervisor::{Supervisor, note};
use super::tests_seen::Account;
use crate::exit::{Exit, say};
use crate::runtime::Fabric;
use crate::supervised::Supervised;
use crate::system::Verbs;

const READ_INTERVAL: Duration = Duration::from_millis(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// Outside a sweep, both intervals grow while no record comes, up to this many times their length.
const MAX_SLOWDOWN: u64 = 10;
const SWEEP_LOOK_INTERVAL: Duration = Duration::from_millis(15);
/// How long RDMA programs are still watched once the command that started them has ended.
const LINGER: Duration = Duration::from_secs(1);
const NO_WORK: &str =
    "no work request completed with success, so the command has moved no data over RDMA";

pub(crate) struct Lab {
    supervisor: Supervisor,
    /// The time-out, if this is one run of a sweep.
    sweep_case: Option<Duration>,
    sweep_pid: Option<Pid>,
    folder: TempDir,
    requires_rdma: bool,
    junit: Option<PathBuf>,
}

impl Lab {
    /// `None` if `options` ask for nothing.
    pub(crate) fn prepare(
        options: &Options,
        fabric: &Fabric,
        cluster: Option<Plan>,
    ) -> Result<Option<Self>> {
        if *options == Options::default() {
            return Ok(None);
        }
        let (rules, sweep_case) = (options.rules()?, options.sweep_case);
        check_rules(&rules, cluster.as_ref())?;
        let (level, findings) = (options.level(), Findings::new(options.known.open()?));
        if options.own_network {
            softcm_os::own_network::enter().context(
                "cannot make a network namespace, which needs root or unprivileged user namespaces",
            )?;
        }
        let settings = Settings {
            time_scale: options.time_scale.unwrap_or(1),
            records: level.is_some() || options.trace.is_some(),
            checks: level.is_some(),
            watches_memory: level == Some(Level::All),
            surveys: sweep_case.is_some() && rules.is_empty(),
            survey_after: options.survey_after.clone(),
            sweep_rules: if sweep_case.is_some() { rules.len() } else { 0 },
            expects_rules: options.lab,
            namespace: pid_namespace(),
            cluster,
        };
        let open = || -> io::Result<_> {
            let folder =
                tempfile::Builder::new().prefix("lab-").tempdir_in(fabric.folder().path())?;
            let session = Session::create(folder.path(), &settings)?;
            rules.iter().try_for_each(|rule| session.add_rule(rule))?;
            Ok((Journal::of(session)?, folder))
        };
        let (journal, folder) = open().context("cannot set up the failure lab")?;
        let trace = (options.trace.as_deref())
            .map(|path| create_trace(path).with_context(|| format!("cannot write {path:?}")));
        let mut supervisor =
            Supervisor::new(journal, trace.transpose()?, level, sweep_case.is_some(), findings)
                .context("cannot set up the failure lab")?;
        if fabric.verbs() == Verbs::System {
            supervisor.allow_for_real_devices();
        }
        let (requires_rdma, junit) = (options.require_rdma, options.junit.clone());
        let sweep_pid = options.sweep_pid.and_then(Pid::from_raw);
        let lab = Self { supervisor, sweep_case, sweep_pid, folder, requires_rdma, junit };
        // This stands if softcm is killed, or cannot start the command.
        lab.write_junit(Standing::Failed("unfinished".into()), "The run did not finish.".into())?;
        Ok(Some(lab))
    }

    pub(crate) fn set_environment(&self, command: &mut Command) {
        command.env(SESSION_VARIABLE, self.folder.path());
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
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

        self.conclude(exit, ending, child.id())
    }

    /// Reports on a run that is over, and gives its exit status. `exit` is that of the command,
    /// whose pid is `command`.
    fn conclude(mut self, exit: Exit, ending: Ending, command: u32) -> Result<Exit> {
        self.supervisor.count_notes();
        let was_ended = ending == Ending::Finding;
        let findings = &self.supervisor.findings;
        let ended_at_known_bug =
            !findings.fail_the_run() && (was_ended || findings.known_crashes.contains(&command));
        let (mut rules, mut unfired, mut complaints) = (Vec::new(), Vec::new(), Vec::new());
        for (rule, counters) in self.supervisor.session().rules() {
            let tally = counters.tally();
            if let Some(reason) = rule.why_unfired(tally).filter(|_| !tally.is_cleared) {
                complaints.push(printable(&format!("the rule '{rule}' never fired: {reason}")));
                unfired.push(rule.to_string());
            }
            rules.push(rule);
        }
        let lacks_work = self.requires_rdma && !self.supervisor.session().has_completed_work();
        complaints.extend(lacks_work.then(|| NO_WORK.to_owned()));
        complaints.iter().for_each(|complaint| say(complaint));

        let account = [render::ending(&ending)].into_iter().chain(complaints.clone());
        let exit = if ended_at_known_bug { Exit::SUCCESS } else { exit };
        let standing = match (complaints.is_empty(), was_ended || ended_at_known_bug) {
            (true, true) => Standing::Skipped,
            (true, false) if exit == Exit::SUCCESS => Standing::Passed,
            _ => Standing::Failed("run".into()),
        };
        let exit = match (findings.fail_the_run(), complaints.is_empty()) {
            // A shell's loop stops at Ctrl-C only if its command dies of it.
            _ if exit == Exit::Signal(libc::SIGINT) => exit,
            // The command's own death says more than a status of ours would.
            (true, _) if matches!(exit, Exit::Signal(_)) && findings.has_only_crashes() => exit,
            (true, _) => Exit::FINDING,
            (false, false) => Exit::OWN_FAILURE,
            (false, true) => exit,
        };
        let reported = findings.finish(was_ended, &rules);
        let written = self.write_junit(standing, account.collect::<Vec<_>>().join("\n"));
        if lacks_work {
            self.supervisor.keep(note(std::process::id(), Entry::NoWork));
        }
        self.supervisor.finish(note(std::process::id(), Entry::End { ending, unfired }))?;
        reported.and(written).map(|()| exit)
    }

    fn write_junit(&self, standing: Standing, text: String) -> Result<()> {
        let Some(path) = &self.junit else { return Ok(()) };
        let xml = self.supervisor.findings.tests.junit(&Account { standing, text });
        fs::write(path, xml).with_context(|| format!("cannot write {}", path.display()))
    }

    fn watch(&mut self, child: &mut Supervised) -> Result<Ending> {
        let began = Instant::now();
        let interval = if self.sweep_case.is_some() { SWEEP_LOOK_INTERVAL } else { LOOK_INTERVAL };
        let (mut looked, mut ended, mut patience) = (began, None, READ_INTERVAL);
        loop {
            // A turn can be slow, and the command may end during it. So one that began late decides.
            let is_late = self.sweep_case.is_some_and(|limit| began.elapsed() >= limit);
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
            let slowdown = match (self.sweep_case, ended) {
                (None, None) => {
                    (1 + 2 * self.supervisor.quiet_time().as_secs()).min(MAX_SLOWDOWN) as u32
                }
                _ => 1,
            };
            patience = if caught_up { READ_INTERVAL * slowdown } else { Duration::ZERO };
            let mut verdict = None;
            if ended.is_some() || looked.elapsed() >= interval * slowdown {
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
                (.., Some(limit)) if is_late || getppid() != self.sweep_pid => {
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
