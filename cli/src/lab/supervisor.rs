//! Watches a run from outside: reads its records, runs the checker, and ends what is stuck.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use softcm_lab::trace::{Answer, Backtrace, Ending, Entry, Finding, Frame, Record};
use softcm_lab_agent::{Session, ask_for_backtrace, now};
use softcm_report::check::{Checker, InFlight, Standstill, Thread, Wait};
use softcm_report::explain::{Explainer, Report};

use super::connections::Connections;
use super::crashes::Crashes;
use super::findings::Findings;
use super::journal::Journal;
use super::options::Level;
use super::symbols::Symbols;
use crate::exit::say;
use crate::procfs::{self, Threads};

/// The most that one turn spends reading, so that a flood of records cannot hide a time-out.
const READ_LIMIT: Duration = Duration::from_millis(500);
const BACKTRACE_PATIENCE: Duration = Duration::from_millis(300);
/// How often every process is asked again, while one may have lost a wake-up.
const ASK_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(2);

pub(super) struct Supervisor {
    journal: Journal,
    connections: Connections,
    crashes: Crashes,
    /// For each process, its threads when it was last asked about its timers, and the answer.
    timers: HashMap<u32, (Vec<Thread>, u64)>,
    asked_everyone: Instant,
    last_seen: HashMap<u32, Threads>,
    last_record: Instant,
    trace: Option<BufWriter<File>>,
    trace_failure: Option<io::Error>,
    level: Option<Level>,
    /// Only a sweep asks whether the run as a whole has stopped.
    standstill: Option<Standstill>,
    in_flight: InFlight,
    checker: Checker,
    explainer: Explainer,
    symbols: Symbols,
    /// The latest answer to a request for a backtrace.
    backtrace_answer: Option<Record>,
    pub(super) findings: Findings,
}

impl Supervisor {
    pub(super) fn new(
        journal: Journal,
        trace: Option<BufWriter<File>>,
        level: Option<Level>,
        for_sweep: bool,
        findings: Findings,
    ) -> io::Result<Self> {
        Ok(Self {
            connections: Connections::new(&journal.session)?,
            crashes: Crashes::default(),
            timers: HashMap::new(),
            asked_everyone: Instant::now(),
            last_seen: HashMap::new(),
            last_record: Instant::now(),
            journal,
            trace,
            trace_failure: None,
            level,
            standstill: for_sweep.then(Standstill::default),
            in_flight: InFlight::default(),
            checker: Checker::default(),
            explainer: Explainer::new(level == Some(Level::All)),
            symbols: Symbols::default(),
            backtrace_answer: None,
            findings,
        })
    }

    /// Takes what has been written. Returns whether it caught up.
    pub(super) fn read(&mut self) -> io::Result<bool> {
        // The checker would take a missing record for a bug, or miss one.
        if let Some(error) = self.session().loss() {
            return Err(io::Error::other(format!(
                "a process could not write its records: {error}"
            )));
        }
        if self.session().has_internal_error() {
            return Err(io::Error::other(
                "softcm had an internal error, so this run proves nothing",
            ));
        }
        let began = Instant::now();
        self.connections.receive(Duration::ZERO)?;
        let sent = self.connections.records.len();
        let mut caught_up = false;
        while !caught_up && began.elapsed() < READ_LIMIT {
            match self.journal.next_record()? {
                Some(record) => self.take_written(record)?,
                None => caught_up = true,
            }
        }
        if caught_up {
            let records: Vec<_> = self.connections.records.drain(..sent).collect();
            records.into_iter().try_for_each(|record| self.take_written(record))?;
        }
        self.flush();
        Ok(caught_up && self.connections.records.is_empty())
    }

    /// A process has died of `signal`. All that it wrote must have been read.
    pub(super) fn note_death(&mut self, pid: u32, signal: i32) {
        if let Some(crash) = self.level.and_then(|_| self.crashes.note_death(pid, signal)) {
            self.findings.report_crash(pid, signal, &crash, self.level == Some(Level::All));
            let record = note(pid, Entry::Crash { signal, frames: crash.frames });
            self.explain(&record);
            self.keep(record);
        }
    }

    pub(super) fn allow_for_real_devices(&mut self) {
        self.standstill.iter_mut().for_each(Standstill::allow_for_real_devices);
    }

    pub(super) fn session(&self) -> &Session {
        &self.journal.session
    }

    /// Writes the trace's last record.
    pub(super) fn finish(&mut self, end: Record) -> Result<()> {
        self.keep(end);
        self.flush();
        self.trace_failure.take().map_or(Ok(()), Err).context("cannot write the trace")
    }

    fn flush(&mut self) {
        self.write_trace(Write::flush);
    }

    /// A trace that cannot be written is given up, and the run goes on.
    fn write_trace(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Some(Err(error)) = self.trace.as_mut().map(write) {
            (self.trace, self.trace_failure) = (None, Some(error));
        }
    }

    fn take_written(&mut self, mut record: Record) -> io::Result<()> {
        self.connections.translate(&mut record)?;
        self.last_record = Instant::now();
        self.take(record);
        Ok(())
    }

    fn take(&mut self, mut record: Record) {
        self.findings.follow(&record);
        let findings = self.checker.feed(&record);
        match record.entry {
            Entry::Standing => self.backtrace_answer = Some(record.clone()),
            Entry::Process { ref command, host } => {
                self.crashes.note_process(record.pid, command, host)
            }
            Entry::ClusterChanged { change, is_over: false } => {
                self.in_flight.note(change, record.time)
            }
            Entry::Faulted { signal } => {
                let mut frames = without_trampoline(self.checker.frames(record.pid, &record.stack));
                self.symbols.name(&mut frames);
                self.crashes.note_signal(record.pid, signal, frames);
            }
            Entry::Reached { ref mut site, .. } => {
                *site = self.checker.frames(record.pid, &record.stack);
            }
            Entry::Crash { signal, .. } => return self.note_death(record.pid, signal),
            Entry::Reaped { child, signal } => {
                self.crashes.note_child_death(record.pid, signal);
                self.note_death(child, signal);
            }
            _ => {}
        }
        self.explain(&record);
        let pid = record.pid;
        let is_needed_by_sweep =
            self.standstill.is_some() && matches!(record.entry, Entry::Reached { .. });
        if record.belongs_in_trace() || is_needed_by_sweep {
            self.keep(record);
        }
        findings.into_iter().for_each(|finding| self.report(pid, finding));
    }

    fn explain(&mut self, record: &Record) {
        for report in self.level.map(|_| self.explainer.feed(record)).unwrap_or_default() {
            match report {
                Report::Finding(pid, finding) => self.report(pid, finding),
                Report::Note(pid, mut explained) => {
                    explained
                        .backtraces
                        .iter_mut()
                        .for_each(|at| self.symbols.name(&mut at.frames));
                    say(&format!("note: {explained}"));
                    self.keep(Record { time: record.time, ..note(pid, Entry::Note(explained)) });
                }
            }
        }
    }

    /// Says how often the notes applied that did so more than once.
    pub(super) fn count_notes(&mut self) {
        for repeated in self.explainer.repeated(|counter| self.session().counted(counter)) {
            say(&repeated.to_string());
            self.keep(note(std::process::id(), Entry::Repeated(repeated)));
        }
    }

    pub(super) fn keep(&mut self, record: Record) {
        self.write_trace(|trace| {
            trace.write_all(&Record { stack: Vec::new(), ..record }.to_line())
        });
    }

    fn report(&mut self, pid: u32, mut finding: Finding) {
        let Some(level) = self.level else { return };
        let counts = level.counts(finding.bug);
        // Names are slow to find in a large program, and a warning prints none.
        if counts || self.trace.is_some() && self.standstill.is_none() {
            for backtrace in &mut finding.backtraces {
                self.symbols.name(&mut backtrace.frames);
            }
        }
        self.findings.report(pid, &mut finding, counts);
        self.keep(note(pid, Entry::Finding(finding)));
    }

    /// How long it is since any process wrote a record.
    pub(super) fn quiet_time(&self) -> Duration {
        self.last_record.elapsed()
    }

    pub(super) fn has_processes(&self) -> bool {
        self.checker.pids().next().is_some()
    }

    /// Looks at every process. Returns how the run ends if it cannot go on.
    pub(super) fn look(&mut self) -> io::Result<Option<Ending>> {
        let mut seen = Vec::new();
        for pid in self.checker.pids().collect::<Vec<_>>() {
            let threads = procfs::threads_since(pid, self.last_seen.remove(&pid).as_ref());
            self.last_seen.extend(threads.clone().map(|threads| (pid, threads)));
            let threads = threads.map(|threads| self.allow_for_timers(pid, threads));
            seen.push((pid, threads.transpose()?));
        }
        let time = now();
        if !self.read()? {
            return Ok(None);
        }
        let (mut hang, mut softcm_threads) = (None, Vec::new());
        for (pid, threads) in seen {
            let Some(threads) = threads else {
                let status = self.connections.take_exit_status(pid).map(ExitStatus::from_raw);
                status
                    .and_then(|status| status.signal())
                    .into_iter()
                    .for_each(|signal| self.note_death(pid, signal));
                self.timers.remove(&pid);
                self.take(note(pid, Entry::Gone));
                continue;
            };
            softcm_threads.extend(threads.softcm);
            hang = hang.or(self.checker.look(pid, threads.program, time).map(|found| (pid, found)));
        }
        let is_settled = !self.in_flight.may_arrive(time);
        let standstill = self.standstill(softcm_threads, time).filter(|_| is_settled);
        let hang = match hang.or_else(|| self.checker.at_standstill(standstill.as_ref()?, time)) {
            None if is_settled => self.lost_wakeup(time)?,
            found => found,
        };
        let Some((pid, mut finding)) = hang.filter(|_| self.level.is_some()) else {
            return Ok(standstill);
        };
        self.add_missing_backtrace(pid, &mut finding)?;
        self.report(pid, finding);
        Ok(Some(Ending::Finding))
    }

    fn lost_wakeup(&mut self, time: u64) -> io::Result<Option<(u32, Finding)>> {
        if !self.checker.suspects_lost_wakeup(time) {
            return Ok(None);
        }
        if self.asked_everyone.elapsed() >= ASK_INTERVAL {
            self.asked_everyone = Instant::now();
            for pid in self.checker.pids().collect::<Vec<_>>() {
                self.ask(pid)?;
            }
        }
        let has_only_inner_peers = |pid| self.explainer.has_only_inner_peers(pid);
        let (bystanders, is_strictest) = (self.bystanders(), self.level == Some(Level::All));
        Ok(self.checker.lost_wakeup(bystanders, has_only_inner_peers, is_strictest, time))
    }

    fn ask(&mut self, pid: u32) -> io::Result<Option<Answer>> {
        let answer = self.connections.ask(pid)?;
        answer.iter().for_each(|answer| self.checker.note_answer(pid, answer, now()));
        Ok(answer)
    }

    /// Threads that all sleep are not stuck if a timer is set whose signal the process will notice.
    fn allow_for_timers(&mut self, pid: u32, mut threads: Threads) -> io::Result<Threads> {
        let runs = |thread: &Thread| matches!(thread.wait, Wait::Nothing | Wait::Continue);
        if self.level.is_none() || threads.program.iter().any(runs) {
            return Ok(threads);
        }
        // The last answer holds until a thread runs, since only a running thread can set a timer.
        let signals = match self.timers.get(&pid).filter(|(then, _)| *then == threads.program) {
            Some((_, signals)) => Some(*signals),
            None => self.ask(pid)?.map(|answer| answer.timer_signals),
        };
        self.timers.extend(signals.map(|signals| (pid, (threads.program.clone(), signals))));
        if signals.is_none_or(|signals| signals & threads.noticed_signals != 0) {
            threads.program.iter_mut().for_each(|thread| thread.wait = Wait::Nothing);
        }
        Ok(threads)
    }

    fn standstill(&mut self, softcm_threads: Vec<Thread>, time: u64) -> Option<Ending> {
        let others = self.standstill.is_some().then(|| self.bystanders())?;
        self.standstill.as_mut()?.judge(&self.checker, others, softcm_threads, time)
    }

    /// The threads of the run's processes that use no RDMA.
    fn bystanders(&self) -> Vec<Thread> {
        let mut others = procfs::descendants(&[]);
        others.retain(|pid| self.checker.pids().all(|known| known != *pid));
        let others = others.into_iter().filter_map(procfs::threads);
        others.flat_map(|threads| threads.program).collect()
    }

    /// The thread never goes on after it has answered, so ask only when the run is to be ended.
    fn add_missing_backtrace(&mut self, pid: u32, finding: &mut Finding) -> io::Result<()> {
        let Some(tid) = finding.blocked_thread else { return Ok(()) };
        let began = Instant::now();
        procfs::outer_tid(pid, tid).inspect(|tid| ask_for_backtrace(pid, *tid));
        while self.backtrace_answer.is_none() && began.elapsed() < BACKTRACE_PATIENCE {
            std::thread::sleep(PAUSE);
            self.read()?;
        }
        if let Some(answer) = self.backtrace_answer.take() {
            let frames = without_trampoline(self.checker.frames(pid, &answer.stack));
            finding.backtraces.insert(0, Backtrace { what: "The thread waits".into(), frames });
        }
        Ok(())
    }

    /// Names the processes that a time-out found running.
    pub(super) fn timed_out(&self, limit: Duration) -> Ending {
        let names = self.checker.programs();
        let who = if names.is_empty() { "the command".to_owned() } else { names.join(" and ") };
        Ending::Hung { reason: format!("{who} had not ended after {limit:?}") }
    }
}

/// Drops the first frame of a backtrace taken in a signal handler, which is the signal trampoline.
fn without_trampoline(frames: Vec<Frame>) -> Vec<Frame> {
    frames.into_iter().skip(1).collect()
}

/// Makes a record that the supervisor writes itself.
pub(super) fn note(pid: u32, entry: Entry) -> Record {
    Record { time: now(), pid, namespace: 0, tid: 0, entry, stack: Vec::new() }
}
