//! What a run's records say about each bug, in the terms of a known-findings file.

use std::collections::HashMap;

use softcm_lab::fault::{Rule, program_name};
use softcm_lab::names::Call;
use softcm_lab::text::printable;
use softcm_lab::trace::{Backtrace, Bug, Entry, Finding, Frame, ObjectKind, Record};

use super::{Kind, Signature};
use crate::os_names::signal_name;

/// How many functions an entry names. Fewer would confuse the callers of one helper.
const FUNCTIONS_NAMED: usize = 3;
/// C++ can make a name of many kilobytes.
const MAX_NAME_LEN: usize = 200;
/// Stands for the name of a process that had not used RDMA.
const UNKNOWN_PROGRAM: &str = "?";

/// Their frames say how a bug came to light, and not where it is.
const RUNTIME_LIBRARIES: &[&str] = &[
    "ld-linux",
    "libasan.",
    "libc.so",
    "libc++",
    "libgcc_s.",
    "libibverbs.",
    "libpthread.",
    "librdmacm.",
    "libstdc++.",
    "libtsan.",
    "libubsan.",
];
const RUNTIME_FUNCTIONS: &[&str] =
    &["__", "alloc::", "core::", "panic_abort::", "rust_begin_unwind", "rust_panic", "std::"];
const RUNTIME_HEADERS: &[&str] = &["/infiniband/verbs.h:", "/rdma/rdma_verbs.h:"];

/// One occurrence of a bug.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    kind: Kind,
    /// A hang has every program that was still running, the likeliest culprit first.
    programs: Vec<String>,
    /// The RDMA call that the bug is in.
    call: Option<String>,
    last_call: Option<Call>,
    /// The program's own, innermost first. A stripped one has no name.
    functions: Vec<Option<String>>,
    /// Where those are in this build.
    offsets: Vec<u64>,
    /// The rules that had fired, the latest last.
    faults: Vec<Rule>,
    remark: Option<String>,
}

impl Sighting {
    /// The entry that is written for it.
    pub fn signature(&self) -> Signature {
        let (kind, program) = (self.kind, self.programs[0].clone());
        let names: Option<Vec<_>> = self.functions.iter().take(FUNCTIONS_NAMED).cloned().collect();
        match names.filter(|names| !names.is_empty()) {
            Some(functions) => {
                Signature { kind, program, call: self.call.clone(), functions, rule: None }
            }
            None => Signature {
                kind,
                program,
                call: self.nearest_call().map(str::to_owned),
                functions: Vec::new(),
                rule: self.faults.last().cloned(),
            },
        }
    }

    /// A comment for that entry.
    pub(super) fn remark(&self) -> Option<String> {
        self.remark.as_deref().map(printable)
    }

    pub(super) fn fits(&self, entry: &Signature) -> bool {
        let mut own = self.functions.iter().map(Option::as_ref);
        // A race can change the last call before a crash, and the rule has narrowed it enough.
        let is_any_call = self.kind == Kind::Crash && self.call.is_none() && entry.rule.is_some();
        entry.kind == self.kind
            && self.programs.contains(&entry.program)
            && entry
                .call
                .as_deref()
                .is_none_or(|call| is_any_call || Some(call) == self.nearest_call())
            && entry.functions.iter().all(|function| own.next() == Some(Some(function)))
            && entry.rule.as_ref().is_none_or(|rule| self.faults.iter().any(|it| rule.covers(it)))
    }

    /// Whether both have the very same backtrace, and so are one bug whatever led to it. They must
    /// come from the same build.
    pub(super) fn is_same_bug(&self, other: &Self) -> bool {
        !self.offsets.is_empty()
            && (self.kind, &self.programs, &self.offsets, &self.remark)
                == (other.kind, &other.programs, &other.offsets, &other.remark)
    }

    fn nearest_call(&self) -> Option<&str> {
        self.call.as_deref().or(self.last_call.map(Call::name))
    }
}

/// Follows a run's records, so as to describe each bug when it comes.
#[derive(Debug, Default)]
pub struct Sightings {
    processes: HashMap<u32, Process>,
    faults: Vec<Rule>,
}

#[derive(Debug)]
struct Process {
    program: String,
    last_call: Option<Call>,
    is_gone: bool,
}

impl Sightings {
    pub fn follow(&mut self, record: &Record) {
        match &record.entry {
            Entry::Process { command, .. } => {
                let program = program_name(command).to_owned();
                let process = Process { program, last_call: None, is_gone: false };
                self.processes.insert(record.pid, process);
            }
            Entry::Fault { rule, .. } => {
                if let Ok(rule) = rule.parse() {
                    self.faults.retain(|earlier| *earlier != rule);
                    self.faults.push(rule);
                }
            }
            entry => {
                if let Some(process) = self.processes.get_mut(&record.pid) {
                    process.last_call = call_behind(entry).or(process.last_call);
                    process.is_gone |= *entry == Entry::Gone;
                }
            }
        }
    }

    /// A leak has one for each place at which its objects were made.
    pub fn of_finding(&self, pid: u32, finding: &Finding) -> Vec<Sighting> {
        let plain = self.plain(pid, Kind::Finding(finding.bug));
        let at = |backtrace: &Backtrace| Sighting {
            call: named_call(&backtrace.what).or_else(|| library_call(&backtrace.frames)),
            functions: functions(&backtrace.frames),
            offsets: offsets(&backtrace.frames),
            ..plain.clone()
        };
        match (finding.bug, finding.backtraces.first()) {
            // No one call causes it, and which objects are left depends on timing.
            (Bug::RemovalIgnored, _) => vec![Sighting { last_call: None, ..plain }],
            (_, None) => vec![plain],
            (Bug::Leak, _) => finding.backtraces.iter().map(at).collect(),
            (_, Some(first)) => vec![at(first)],
        }
    }

    pub fn of_crash(&self, pid: u32, signal: i32, frames: &[Frame]) -> Sighting {
        Sighting {
            call: library_call(frames),
            functions: functions(frames),
            offsets: offsets(frames),
            remark: Some(signal_name(signal)),
            ..self.plain(pid, Kind::Crash)
        }
    }

    /// `reason` is the run's ending, which starts with the culprit's name if there is one.
    pub fn of_hang(&self, reason: &str) -> Sighting {
        let running = self.processes.values().filter(|process| !process.is_gone);
        let mut programs: Vec<_> = running.map(|process| process.program.clone()).collect();
        programs
            .sort_by_cached_key(|name| (!reason.starts_with(&format!("{name} ")), name.clone()));
        programs.extend(programs.is_empty().then(|| UNKNOWN_PROGRAM.to_owned()));
        Sighting { programs, ..self.plain(0, Kind::Hang) }
    }

    fn plain(&self, pid: u32, kind: Kind) -> Sighting {
        let process = self.processes.get(&pid);
        Sighting {
            kind,
            programs: vec![process.map_or(UNKNOWN_PROGRAM, |process| &process.program).to_owned()],
            call: None,
            last_call: process.and_then(|process| process.last_call),
            functions: Vec::new(),
            offsets: Vec::new(),
            faults: self.faults.clone(),
            remark: None,
        }
    }
}

fn call_behind(entry: &Entry) -> Option<Call> {
    match entry {
        Entry::Created { object, listener: None, .. } => Some(object.kind.calls().0),
        Entry::Destroyed { object } => Some(object.kind.calls().1),
        Entry::Command { call, .. } | Entry::Failed { call, .. } => Some(*call),
        Entry::Event { .. } => Some(Call::GetCmEvent),
        _ => None,
    }
}

/// The call in a backtrace's heading, such as "ibv_destroy_cq was called" or "CQ 1 was made".
fn named_call(heading: &str) -> Option<String> {
    let is_call = |word: &&str| word.starts_with("rdma_") || word.starts_with("ibv_");
    let was_made =
        |kind: &&ObjectKind| heading.starts_with(kind.noun()) && heading.ends_with(" made");
    let maker = || Some(ObjectKind::ALL.iter().find(was_made)?.calls().0.name());
    heading.split(' ').find(is_call).or_else(maker).map(str::to_owned)
}

fn library_call(frames: &[Frame]) -> Option<String> {
    frames.first().filter(|frame| frame.file_name().starts_with("librdmacm."))?.function.clone()
}

fn functions(frames: &[Frame]) -> Vec<Option<String>> {
    let own = frames.iter().filter(|frame| !is_runtime(frame));
    let mut names: Vec<_> = own.map(|frame| frame.function.as_deref().map(steady_name)).collect();
    names.dedup_by(|next, name| name.is_some() && next == name);
    names
}

fn offsets(frames: &[Frame]) -> Vec<u64> {
    frames.iter().filter(|frame| !is_runtime(frame)).map(|frame| frame.offset).collect()
}

fn is_runtime(frame: &Frame) -> bool {
    let function = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
    let source = frame.source.as_deref().unwrap_or_default();
    RUNTIME_LIBRARIES.iter().any(|name| frame.file_name().starts_with(name))
        || RUNTIME_FUNCTIONS.iter().any(|name| function.starts_with(name))
        || RUNTIME_HEADERS.iter().any(|name| source.contains(name))
}

/// Without what an optimiser adds to the name of a copy or a part of a function.
fn steady_name(function: &str) -> String {
    let suffixes = [" [clone ", ".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part."];
    let end = suffixes.iter().filter_map(|suffix| function.find(suffix)).min();
    function[..end.unwrap_or(function.len())].chars().take(MAX_NAME_LEN).collect()
}
