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
use softcm_lab::fault::Rule;
use softcm_lab::text::{printable, shell_word};
use softcm_lab::trace::{Ending, Entry, Trace};
use softcm_report::known::Sighting;
use softcm_report::sweep::{self, Case, Depth, Judge, Planned};

use super::Sweep;
use super::history::History;
use crate::card::Chosen;
use crate::exit::say;
use crate::lab::known::Baseline;
use crate::lab::trace;

const CLEAN_TIMEOUT: Duration = Duration::from_secs(120);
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
    /// Of `softcm run`, for every run.
    flags: Vec<OsString>,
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
        let card = sweep.card.choose()?;
        let baseline = sweep.known.open()?.map(Mutex::new);
        let folder = match &sweep.out {
            Some(folder) => fs::create_dir_all(folder).map(|()| folder.clone()),
            None => {
                tempfile::Builder::new().prefix("softcm-sweep-").tempdir().map(|made| made.keep())
            }
        };
        let folder = folder.context("cannot make a folder for the traces")?;

        let mut flags = vec![OsString::from("--private")];
        flags.extend(sweep.own_network.then(|| "--own-network".into()));
        flags.push(sweep.check.flag().into());
        flags.extend(["--time-scale".into(), sweep.time_scale.to_string().into()]);
        let mut plan_flags: Vec<_> = card.iter().flat_map(Chosen::flags).collect();
        plan_flags.extend(sweep.deep.then(|| "--deep".into()));
        plan_flags.extend(sweep.after.iter().flat_map(|mark| ["--after".into(), mark.into()]));
        plan_flags.extend(sweep.require_rdma.then(|| "--require-rdma".into()));
        let description = command_line(&[&flags[..], &plan_flags].concat(), &sweep.command);

        let (must_pass, wrong_exits) = (sweep.must_pass.clone(), sweep.wrong_exit.clone());
        Ok(Self {
            sweep,
            history: History::open(&folder, &description, sweep.resume)?,
            folder,
            flags,
            card,
            judge: Judge::new(sweep.check.counted_bugs(), must_pass, wrong_exits),
            baseline,
            timeout: sweep.timeout.unwrap_or(CLEAN_TIMEOUT),
            deadline,
        })
    }

    pub(super) fn plan(&self, clean: &Trace) -> Vec<Planned> {
        let depth = if self.sweep.deep { Depth::Deep } else { Depth::Usual };
        sweep::plan(clean, depth, self.sweep.after.as_deref())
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
                let case = (self.case(number, Some(rule)))
                    .inspect_err(|_| next.store(faults.len(), Ordering::Relaxed))?
                    .map(|(case, _)| case);
                bar.inc(1);
                let is_new = self.history.earlier(number).is_none();
                if let Some(verdict) = case.as_ref().map(|case| case.outcome.verdict)
                    && (verdict.is_bad() || is_new && !io::stderr().is_terminal())
                {
                    let line = format!("[{}/{}] {rule}: {verdict}", index + 1, faults.len());
                    bar.suspend(|| say(&printable(&line)));
                }
                done.push((planned, case));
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
        let left = done.iter().filter(|(_, case)| case.is_none());
        let left = left.map(|(planned, _)| (*planned).clone()).collect();
        Ok((done.into_iter().filter_map(|(_, case)| case).collect(), left))
    }

    /// `None` if the budget does not reach to the run's end.
    pub(super) fn case(&self, number: usize, rule: Option<&Rule>) -> Result<Option<(Case, Trace)>> {
        let mut flags = self.flags.clone();
        flags.extend(rule.into_iter().flat_map(|rule| ["--fault".into(), rule.to_string().into()]));
        let path = self.file(number, "jsonl");
        let (trace, duration) = match self.history.earlier(number) {
            Some(duration) => (trace::read(&path).context("cannot resume")?, duration),
            None => match self.make(number, &flags, rule.is_none())? {
                Some(made) => made,
                None => return Ok(None),
            },
        };
        let is_known = |sighting: &Sighting| {
            let baseline = self.baseline.as_ref().and_then(|baseline| baseline.lock().ok());
            baseline.is_some_and(|mut baseline| baseline.accepts(sighting))
        };
        let outcome = self.judge.outcome(&trace, rule, is_known);
        let outcome = outcome.with_context(|| format!("{} has no end", path.display()))?;
        flags.extend(self.card.iter().flat_map(Chosen::flags));
        let case = Case {
            rule: rule.cloned(),
            evidence: sweep::evidence(&trace, &output(&self.file(number, "log")), outcome.verdict),
            outcome,
            rerun: format!("softcm run {}", command_line(&flags, &self.sweep.command)),
            trace: path.display().to_string(),
            duration,
        };
        Ok(Some((case, trace)))
    }

    /// Each run is a `softcm run` of its own, which ends the run's processes even if the sweep is
    /// killed.
    fn make(
        &self,
        number: usize,
        flags: &[OsString],
        is_clean: bool,
    ) -> Result<Option<(Trace, Duration)>> {
        let began = Instant::now();
        let time_left = self.deadline.map(|deadline| deadline.saturating_duration_since(began));
        let limit = time_left.map_or(self.timeout, |time_left| time_left.min(self.timeout));
        if limit < LEAST_TIME.min(self.timeout) {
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
            .args(flags)
            .arg(format!("--sweep-case={}", limit.as_secs_f64()))
            .args(self.sweep.after.iter().map(|mark| format!("--survey-after={mark}")))
            .args((is_clean && self.sweep.require_rdma).then_some("--require-rdma"))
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
        if limit < self.timeout && duration >= limit && matches!(ending, Ending::Hung { .. }) {
            return Ok(None);
        }
        self.history.add(number, duration).context("cannot note the run for --resume")?;
        Ok(trace.map(|trace| (trace, duration)))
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
