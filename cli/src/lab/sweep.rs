//! `softcm sweep`: runs a command once for each fault that it can meet.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use softcm_lab::fault::Rule;
use softcm_lab::text::{counted, printable, shell_word};
use softcm_lab::trace::{Ending, Entry, Trace};
use softcm_report::sweep::{self, Case, Outcome, Verdict};

use super::options::{seconds, time_scale};
use super::trace;
use crate::exit::{Exit, print, say};

/// The least time-out that is chosen by itself, and how many clean runs fit in it otherwise.
const LEAST_TIMEOUT: Duration = Duration::from_secs(10);
const CLEAN_RUNS_IN_TIMEOUT: u32 = 5;
/// Added to it, divided by the time scale: a handshake's and a disconnection's retransmissions.
const PROTOCOL_TIMEOUTS: Duration = Duration::from_secs(150);
const CLEAN_ATTEMPTS: usize = 5;
const CLEAN_TIMEOUT: Duration = Duration::from_secs(120);

/// Run a command once for each fault that it can meet, and report hangs, crashes and findings
#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Sweep {
    /// How many runs at once. Keep 1 if the command uses a fixed TCP port or file
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,

    /// When a run counts as hung [default: 5 times the clean run and at least 10, plus the
    /// protocol's time-outs]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,

    /// Keep each run's trace and output here [default: a new temporary folder]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,

    /// Run protocol timers N times faster
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = time_scale())]
    time_scale: u32,

    /// A command that starts both server and client, and exits 0 when nothing goes wrong
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const EXAMPLES: &str = "\
Examples:
  softcm sweep -- ./test.sh
  softcm sweep --jobs 4 --junit sweep.xml -- make check

The exit status is 1 if a run hung, crashed or had a finding, and 125 if the sweep could not be made.";

struct Runner<'a> {
    sweep: &'a Sweep,
    folder: PathBuf,
    timeout: Duration,
    /// The findings and crashes of the run without faults.
    known: Vec<Outcome>,
}

impl Sweep {
    pub(crate) fn run(&self) -> Result<Exit> {
        let write_junit = |text: String| match &self.junit {
            Some(path) => {
                fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
            }
            None => Ok(()),
        };
        // A bad path is better found now than after the last run.
        write_junit(sweep::junit(&[]))?;
        let timeout = self.timeout.unwrap_or(CLEAN_TIMEOUT);
        let mut runner = Runner { sweep: self, folder: self.folder()?, timeout, known: Vec::new() };

        let (mut cases, (mut clean, mut trace)) = (Vec::new(), runner.case(0, None)?);
        // A race can crash a run with no fault. That is a result, and need not end the sweep.
        while clean.outcome.verdict == Verdict::Crashed
            && !ended_well(&trace)
            && cases.len() + 1 < CLEAN_ATTEMPTS
        {
            say(&format!("without faults: {}; trying again", printable(&clean.outcome.headline)));
            cases.push(clean);
            (clean, trace) = runner.case(cases.len(), None)?;
        }
        let rules = if ended_well(&trace) { sweep::plan(&trace) } else { Vec::new() };
        if rules.is_empty() && cases.is_empty() && !clean.outcome.verdict.is_bad() {
            let log = runner.file(0, "log");
            ensure!(
                !ended_well(&trace),
                "the command used no RDMA, so there is nothing to try; its output is in {}",
                log.display()
            );
            bail!("the command fails with no fault ({}):\n{}", clean.outcome.headline, tail(&log));
        }
        let ample = Duration::from_secs((clean.duration * CLEAN_RUNS_IN_TIMEOUT).as_secs() + 1);
        let ample = ample.max(LEAST_TIMEOUT) + PROTOCOL_TIMEOUTS / self.time_scale;
        runner.timeout = self.timeout.unwrap_or(ample);
        runner.known = Outcome::bugs(&trace);
        say(&format!(
            "without faults: {} in {:.2?}. {} to try; traces and output go to {}",
            clean.outcome.verdict,
            clean.duration,
            counted(rules.len(), "fault"),
            runner.folder.display()
        ));

        cases.push(clean);
        cases.extend(runner.all(&rules, cases.len())?);
        write_junit(sweep::junit(&cases))?;
        print(sweep::table(&cases).as_bytes())?;
        Ok(Exit::Status(cases.iter().any(|case| case.outcome.verdict.is_bad()).into()))
    }

    fn folder(&self) -> Result<PathBuf> {
        let made = match &self.out {
            Some(folder) => fs::create_dir_all(folder).map(|()| folder.clone()),
            None => {
                tempfile::Builder::new().prefix("softcm-sweep-").tempdir().map(|made| made.keep())
            }
        };
        made.context("cannot make a folder for the traces")
    }
}

/// A server that never exits is fine, as long as the rest did its work.
fn ended_well(trace: &Trace) -> bool {
    let failed = |entry: &Entry| matches!(entry, Entry::Exit { status: 1.. });
    trace.records.iter().any(|record| match &record.entry {
        Entry::End { ending: Ending::Exited { status: 0 }, .. } => true,
        Entry::End { ending: Ending::LeftWaiting, .. } => {
            trace.records.iter().any(|record| record.entry == Entry::Exit { status: 0 })
                && !trace.records.iter().any(|record| failed(&record.entry))
        }
        _ => false,
    })
}

fn tail(log: &Path) -> String {
    const LINES: usize = 20;
    let text = String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned();
    let lines: Vec<_> = text.lines().map(|line| format!("  {}", printable(line))).collect();
    lines[lines.len().saturating_sub(LINES)..].join("\n")
}

impl Runner<'_> {
    fn file(&self, number: usize, extension: &str) -> PathBuf {
        self.folder.join(format!("{number:03}.{extension}"))
    }

    /// `first` numbers the first run's files.
    fn all(&self, rules: &[Rule], first: usize) -> Result<Vec<Case>> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")?;
        let bar = ProgressBar::new(rules.len() as u64).with_style(style);
        let next = AtomicUsize::new(0);
        let work = || {
            let mut done = Vec::new();
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(rule) = rules.get(index) else { return Ok(done) };
                bar.set_message(rule.to_string());
                let (case, _) = (self.case(first + index, Some(rule)))
                    .inspect_err(|_| next.store(rules.len(), Ordering::Relaxed))?;
                bar.inc(1);
                let verdict = case.outcome.verdict;
                if verdict.is_bad() || !io::stderr().is_terminal() {
                    bar.suspend(|| {
                        say(&format!("[{}/{}] {rule}: {verdict}", index + 1, rules.len()))
                    });
                }
                done.push((index, case));
            }
        };
        let done: Result<Vec<Vec<(usize, Case)>>> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..self.sweep.jobs).map(|_| scope.spawn(work)).collect();
            let join = |worker: std::thread::ScopedJoinHandle<_>| {
                worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            workers.into_iter().map(join).collect()
        });
        bar.finish_and_clear();
        let mut done = done?.concat();
        done.sort_by_key(|(index, _)| *index);
        Ok(done.into_iter().map(|(_, case)| case).collect())
    }

    /// Each case is a `softcm run` of its own, which ends the case's processes even if the sweep
    /// is killed.
    fn case(&self, number: usize, rule: Option<&Rule>) -> Result<(Case, Trace)> {
        let scale = self.sweep.time_scale.to_string();
        let mut flags =
            ["run", "--private", "--check", "--time-scale", &scale].map(OsString::from).to_vec();
        flags.extend(rule.into_iter().flat_map(|rule| ["--fault".into(), rule.to_string().into()]));
        let (trace_path, log_path) = (self.file(number, "jsonl"), self.file(number, "log"));
        let log = File::create(&log_path)
            .with_context(|| format!("cannot write {}", log_path.display()))?;
        // An earlier sweep's trace must not pass for this run's.
        let _ = fs::remove_file(&trace_path);
        // AddressSanitizer would otherwise turn a crash into a clean exit with status 1.
        let mut run = process::Command::new(std::env::current_exe()?);
        crate::run::prepend_option(&mut run, "ASAN_OPTIONS", "abort_on_error=1");

        let began = Instant::now();
        let status = run
            .args(&flags)
            .arg(format!("--sweep-case={}", self.timeout.as_secs_f64()))
            .args(["--trace".as_ref(), trace_path.as_os_str(), "--".as_ref()])
            .args(&self.sweep.command)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .status()?;
        let duration = began.elapsed();

        let judge = |trace: Trace| Some((Outcome::of(&trace, rule.map(|_| &*self.known))?, trace));
        let Some((mut outcome, trace)) = trace::read(&trace_path).ok().and_then(judge) else {
            bail!("a run could not be made ({status}):\n{}", tail(&log_path));
        };
        if rule.is_none() && outcome.verdict == Verdict::FailedCleanly && ended_well(&trace) {
            outcome.verdict = Verdict::Passed;
        }
        let quoted = |words: &[OsString]| -> Vec<String> {
            words.iter().map(|word| shell_word(word.as_bytes())).collect()
        };
        let case = Case {
            name: rule.map_or_else(|| "no fault".to_owned(), Rule::to_string),
            outcome,
            rerun: format!(
                "softcm {} -- {}",
                quoted(&flags).join(" "),
                quoted(&self.sweep.command).join(" ")
            ),
            trace: trace_path.display().to_string(),
            duration,
        };
        Ok((case, trace))
    }
}
