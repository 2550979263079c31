//! Makes a sweep's runs, and has each judged.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use softcm_lab::cluster::Change;
use softcm_lab::fault::{Action, Rule};
use softcm_lab::text::{printable, shell_word};
use softcm_lab::trace::{Ending, Entry, Trace};
use softcm_report::known::Sighting;
use softcm_report::sweep::{self, Case, Depth, Judge, Planned};

use super::Sweep;
use super::history::{History, Made};
use crate::card::Chosen;
use crate::exit::say;
use crate::lab::known::Baseline;
use crate::lab::options::check_for_system;
use crate::lab::trace;
use crate::system::Verbs;

const CLEAN_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a handshake's and a disconnection's retransmissions last, at Linux's own speed.
pub(super) const PROTOCOL_TIMEOUTS: Duration = Duration::from_secs(150);
/// The same for a handshake that an MRA has prolonged.
const TIMEOUT_AFTER_MRA: Duration = Duration::from_secs(1200);
/// How much slower the timers of a run are when it is made again after a stall.
const SLOWDOWN: u32 = 5;
/// The least of a budget that is worth giving to a run.
const LEAST_TIME: Duration = Duration::from_millis(10);
/// What is kept of a budget for ending the last runs and writing the results: a fiftieth, and this.
const BUDGET_RESERVE: Duration = Duration::from_millis(300);
/// How much of a run's output the page shows, in bytes, and an error, in lines.
const OUTPUT_ON_PAGE: u64 = 8 << 10;
const OUTPUT_IN_ERROR: usize = 20;

pub(super) struct Runner<'a> {
    sweep: &'a Sweep,
    pub(super) folder: PathBuf,
    pub(super) card: Option<Chosen>,
    pub(super) history: History,
    pub(super) judge: Judge,
    pub(super) baseline: Option<Mutex<Baseline>>,
    pub(super) timeout: Duration,
    /// When the budget ends the last run.
    deadline: Option<Instant>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(sweep: &'a Sweep) -> Result<Self> {
        let usable = |budget: Duration| (budget - budget / 50).saturating_sub(BUDGET_RESERVE);
        let deadline = sweep.budget.map(|budget| Instant::now() + usable(budget));
        sweep.cluster.plan()?;
        if sweep.verbs == Some(Verbs::System) {
            crate::run::refuse_own_device(&sweep.card, &sweep.cluster)?;
            check_for_system(Some(sweep.check), sweep.require_rdma, sweep.own_network)?;
            crate::system::check_devices()?;
        }
        let card = sweep.card.choose()?;
        let baseline = sweep.known.open()?.map(Mutex::new);
        let folder = match &sweep.out {
            Some(folder) => fs::create_dir_all(folder).map(|()| folder.clone()),
            None => {
                tempfile::Builder::new().prefix("softcm-sweep-").tempdir().map(|made| made.keep())
            }
        };
        let folder = folder.context("cannot make a folder for the traces")?;

        let mut flags = sweep.run_flags(sweep.time_scale, None);
        flags.extend(card.iter().flat_map(Chosen::flags));
        flags.extend(sweep.deep.then(|| "--deep".into()));
        flags.extend(sweep.after.iter().flat_map(|mark| ["--after".into(), mark.into()]));
        flags.extend(sweep.require_rdma.then(|| "--require-rdma".into()));
        let description = command_line(&flags, &sweep.command);

        let (must_pass, wrong_exits) = (sweep.must_pass.clone(), sweep.wrong_exit.clone());
        Ok(Self {
            sweep,
            history: History::open(&folder, &description, sweep.resume)?,
            folder,
            card,
            judge: Judge::new(sweep.check.counted_bugs(), must_pass, wrong_exits),
            baseline,
            timeout: sweep.timeout.unwrap_or(CLEAN_TIMEOUT),
            deadline,
        })
    }

    pub(super) fn plan(&self, clean: &Trace) -> Vec<Planned> {
        let depth = if self.sweep.deep { Depth::Deep } else { Depth::Usual };
        let mut plan = sweep::plan(clean, depth, self.sweep.after.as_deref());
        if self.sweep.verbs == Some(Verbs::System) {
            plan.retain(|planned| !planned.rule.action.needs_own_device());
            plan.iter_mut().enumerate().for_each(|(number, planned)| planned.number = number);
        }
        plan
    }

    pub(super) fn file(&self, number: usize, extension: &str) -> PathBuf {
        self.folder.join(format!("{number:03}.{extension}"))
    }

    /// The last lines that a run printed, indented.
    pub(super) fn last_words(&self, number: usize) -> String {
        let text = output(&self.file(number, "log"));
        let lines: Vec<_> = text.lines().map(|line| format!("  {}", printable(line))).collect();
        lines[lines.len().saturating_sub(OUTPUT_IN_ERROR)..].join("\n")
    }

    /// Tries the faults in order. Gives their runs in the plan's order, and the faults that the
    /// budget left. The files of the plan's first fault have the number `first`.
    pub(super) fn all(
        &self,
        faults: &[Planned],
        first: usize,
    ) -> Result<(Vec<Case>, Vec<Planned>)> {
        // An earlier sweep's runs are judged again, which takes time that a budget must allow for.
        let mut faults: Vec<_> = faults.iter().collect();
        faults.sort_by_key(|planned| self.history.earlier(first + planned.number).is_none());
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
        let bar = ProgressBar::new(faults.len() as u64).with_style(style);
        let next = AtomicUsize::new(0);
        let work = || {
            let mut done = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(&planned) = faults.get(index) else { return Ok(done) };
                let (number, rule) = (first + planned.number, &planned.rule);
                bar.set_message(printable(&rule.to_string()));
                let run = (self.make(number, Some(rule)))
                    .and_then(|run| {
                        let judge = |(made, trace)| {
                            Ok((made, self.judge(number, Some(rule), made, &trace)?))
                        };
                        run.map(judge).transpose()
                    })
                    .inspect_err(|_| next.store(faults.len(), Ordering::Relaxed))?;
                bar.inc(1);
                let is_new = self.history.earlier(number).is_none();
                if let Some(verdict) = run.as_ref().map(|(_, case)| case.outcome.verdict)
                    && (verdict.is_bad() || is_new && !io::stderr().is_terminal())
                {
                    let line = format!("[{}/{}] {rule}: {verdict}", index + 1, faults.len());
                    bar.suspend(|| say(&printable(&line)));
                }
                done.push((planned, run));
            }
        };
        let done: Result<Vec<Vec<_>>> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..self.sweep.jobs).map(|_| scope.spawn(work)).collect();
            let join = |worker: std::thread::ScopedJoinHandle<_>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().map(join).collect()
        });
        bar.finish_and_clear();
        let mut done: Vec<_> = done?.into_iter().flatten().collect();
        done.sort_by_key(|(planned, _)| planned.number);
        let (mut cases, mut left) = (Vec::new(), Vec::new());
        for (planned, run) in done {
            let number = first + planned.number;
            match run {
                None => left.push(planned.clone()),
                // A later run may have shown that its bug is a known one.
                Some((made, case)) if case.outcome.verdict.is_bad() && self.baseline.is_some() => {
                    let trace = trace::read(&self.file(number, "jsonl"))?;
                    cases.push(self.judge(number, Some(&planned.rule), made, &trace)?);
                }
                Some((_, case)) => cases.push(case),
            }
        }
        Ok((cases, left))
    }

    pub(super) fn judge(
        &self,
        number: usize,
        rule: Option<&Rule>,
        made: Made,
        trace: &Trace,
    ) -> Result<Case> {
        let (path, mut flags) =
            (self.file(number, "jsonl"), self.sweep.run_flags(made.time_scale, rule));
        let is_known = |sighting: &Sighting| {
            let baseline = self.baseline.as_ref().and_then(|baseline| baseline.lock().ok());
            baseline.is_some_and(|mut baseline| baseline.accepts(sighting))
        };
        let outcome = self.judge.outcome(trace, rule, is_known);
        let outcome = outcome.with_context(|| format!("{} has no end", path.display()))?;
        flags.extend(self.card.iter().flat_map(Chosen::flags));
        Ok(Case {
            rule: rule.cloned(),
            evidence: sweep::evidence(trace, &output(&self.file(number, "log")), outcome.verdict),
            outcome,
            rerun: format!("softcm run {}", command_line(&flags, &self.sweep.command)),
            trace: path.display().to_string(),
            duration: made.duration,
        })
    }

    /// Makes a run, unless an earlier sweep has. `None` if the budget does not reach to its end.
    pub(super) fn make(&self, number: usize, rule: Option<&Rule>) -> Result<Option<(Made, Trace)>> {
        if let Some(made) = self.history.earlier(number) {
            return Ok(Some((
                made,
                trace::read(&self.file(number, "jsonl")).context("cannot resume")?,
            )));
        }
        let (mut time_scale, mut allows_for_mra) = (self.sweep.time_scale, false);
        loop {
            let mut timeout = self.timeout + PROTOCOL_TIMEOUTS / time_scale;
            timeout -= PROTOCOL_TIMEOUTS / self.sweep.time_scale;
            timeout += if allows_for_mra { TIMEOUT_AFTER_MRA / time_scale } else { Duration::ZERO };
            let Some((made, trace)) = self.make_once(number, rule, time_scale, timeout)? else {
                break;
            };
            let may_be_early =
                made.duration >= timeout && self.sweep.timeout.is_none() && !allows_for_mra;
            let (cause, remedy) = if time_scale > 1 && sweep::timed_out_by_stall(&trace) {
                time_scale = (time_scale / SLOWDOWN).max(1);
                (
                    "a process stalled for longer than the handshake's time-out",
                    format!("--time-scale {time_scale}"),
                )
            } else if may_be_early && sweep::ended_after_mra(&trace) {
                allows_for_mra = true;
                (
                    "a slow answer made a handshake outlast the run's time-out",
                    "more time".to_owned(),
                )
            } else {
                self.history.add(number, made).context("cannot note the run for --resume")?;
                return Ok(Some((made, trace)));
            };
            let name =
                rule.map_or("without faults".to_owned(), |rule| printable(&rule.to_string()));
            say(&format!("{name}: {cause}; making the run again with {remedy}"));
        }
        Ok(None)
    }

    /// Each run is a `softcm run` of its own, which ends the run's processes even if the sweep is
    /// killed.
    fn make_once(
        &self,
        number: usize,
        rule: Option<&Rule>,
        time_scale: u32,
        timeout: Duration,
    ) -> Result<Option<(Made, Trace)>> {
        let began = Instant::now();
        let time_left = self.deadline.map(|deadline| deadline.saturating_duration_since(began));
        let limit = time_left.map_or(timeout, |time_left| time_left.min(timeout));
        if limit < LEAST_TIME.min(timeout) {
            return Ok(None);
        }
        let (trace_path, log_path) = (self.file(number, "jsonl"), self.file(number, "log"));
        let log = File::create(&log_path)
            .with_context(|| format!("cannot write {}", log_path.display()))?;
        // An earlier sweep's trace must not pass for this run's.
        let _ = fs::remove_file(&trace_path);
        // AddressSanitizer would otherwise turn a crash into a clean exit with status 1.
        let mut run = process::Command::new(std::env::current_exe()?);
        crate::run::prepend_option(&mut run, "ASAN_OPTIONS", "abort_on_error=1");
        self.card.iter().for_each(|card| card.set_environment(&mut run));
        let status = run
            .arg("run")
            .args(self.sweep.run_flags(time_scale, rule))
            .arg(format!("--sweep-case={}", limit.as_secs_f64()))
            .arg(format!("--sweep-pid={}", process::id()))
            .args(self.sweep.after.iter().map(|mark| format!("--survey-after={mark}")))
            .args((rule.is_none() && self.sweep.require_rdma).then_some("--require-rdma"))
            .args(["--trace".as_ref(), trace_path.as_os_str(), "--".as_ref()])
            .args(&self.sweep.command)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .status()?;
        let duration = began.elapsed();

        let trace = trace::read(&trace_path).ok();
        let last = trace.as_ref().and_then(|trace| trace.records.last());
        let Some(Entry::End { ending, .. }) = last.map(|record| &record.entry) else {
            bail!("a run could not be made ({status}):\n{}", self.last_words(number));
        };
        if limit < timeout && duration >= limit && matches!(ending, Ending::Hung { .. }) {
            return Ok(None);
        }
        Ok(trace.map(|trace| (Made { duration, time_scale }, trace)))
    }
}

impl Sweep {
    /// The flags of `softcm run` that a user needs to repeat a run, but for the card's.
    fn run_flags(&self, time_scale: u32, rule: Option<&Rule>) -> Vec<OsString> {
        let mut flags = vec!["--private".to_owned()];
        flags.extend(self.own_network.then(|| "--own-network".to_owned()));
        flags.extend(self.cluster.flags());
        if self.verbs == Some(Verbs::System) {
            flags.extend(["--verbs", "system"].map(String::from));
        }
        if rule.is_some_and(|rule| matches!(rule.action, Action::Cluster(Change::Shape { .. }))) {
            flags.extend(["--seed".to_owned(), self.card.seed().to_string()]);
        }
        flags.extend([self.check.flag(), "--time-scale".to_owned(), time_scale.to_string()]);
        flags.extend(rule.into_iter().flat_map(|rule| ["--fault".to_owned(), rule.to_string()]));
        flags.into_iter().map(OsString::from).collect()
    }
}

pub(super) fn shell_words(words: &[OsString]) -> String {
    words.iter().map(|word| shell_word(word.as_bytes())).collect::<Vec<_>>().join(" ")
}

fn command_line(flags: &[OsString], command: &[OsString]) -> String {
    format!("{} -- {}", shell_words(flags), shell_words(command))
}

/// The end of what a run printed.
fn output(log: &Path) -> String {
    let read = || -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(log)?, Vec::new());
        let skipped = file.metadata()?.len().saturating_sub(OUTPUT_ON_PAGE);
        file.seek(SeekFrom::Start(skipped))?;
        file.take(OUTPUT_ON_PAGE).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes).replace('\t', "    ");
        Ok(if skipped > 0 {
            format!("[The start is in {}]\n…{text}", log.display())
        } else {
            text
        })
    };
    read().unwrap_or_default()
}
