//! What the checker reports.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Object;
use crate::names::names;
use crate::text::printable;

/// A leak can have one for every place that makes an object.
const BACKTRACES_SHOWN: usize = 6;

names! {
    /// A kind of bug.
    pub Bug {
        UnackedCmEvent = "unacked-cm-event",
        UnackedCqEvent = "unacked-cq-event",
        UnackedAsyncEvent = "unacked-async-event",
        OverAckedCqEvent = "over-acked-cq-event",
        BusyDestroy = "busy-destroy",
        EventCannotCome = "event-cannot-come",
        UnansweredDisconnect = "unanswered-disconnect",
        UseAfterRemoval = "use-after-removal",
        RemovalIgnored = "removal-ignored",
        Leak = "leak",
        LostWakeup = "lost-wakeup",
        BufferInFlight = "buffer-in-flight",
        StaleRegion = "stale-region",
        CqOverrun = "cq-overrun",
    }
}

impl Bug {
    /// Whether a correct program may do this, so that only `--check=strict` fails it.
    pub fn is_warning(self) -> bool {
        match self {
            Self::Leak => true,
            Self::UnackedCmEvent
            | Self::UnackedCqEvent
            | Self::UnackedAsyncEvent
            | Self::OverAckedCqEvent
            | Self::BusyDestroy
            | Self::EventCannotCome
            | Self::UnansweredDisconnect
            | Self::UseAfterRemoval
            | Self::RemovalIgnored
            | Self::LostWakeup
            | Self::BufferInFlight
            | Self::StaleRegion
            | Self::CqOverrun => false,
        }
    }
}

/// One bug in one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    #[serde(rename = "name")]
    pub bug: Bug,
    /// Such as `rping (pid 70)`.
    pub process: String,
    /// The pytest test or the mark that the process was in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    pub object: Object,
    pub summary: String,
    pub backtraces: Vec<Backtrace>,
    pub fix: String,
    /// Whether something is stuck, so that the run must be ended.
    pub hang: bool,
    /// A thread that is blocked outside softcm, whose backtrace the report still lacks.
    #[serde(skip)]
    pub blocked_thread: Option<u32>,
}

/// What like findings have in common: the bug, the program, and where each backtrace runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Likeness(Bug, String, Vec<Frame>);

impl Finding {
    pub fn likeness(&self) -> Likeness {
        let frames = self.backtraces.iter().flat_map(|backtrace| backtrace.frames.clone());
        Likeness(self.bug, self.program().to_owned(), frames.collect())
    }

    /// The process's name, without its pid.
    fn program(&self) -> &str {
        self.process.rsplit_once(" (pid ").map_or(&self.process, |(program, _)| program)
    }
}

/// Where something happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backtrace {
    /// Such as `REJECTED was fetched`.
    pub what: String,
    pub frames: Vec<Frame>,
}

/// One caller.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub module: String,
    /// Of the calling instruction, as `addr2line` takes it.
    pub offset: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// File and line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Frame {
    /// The name of the program or library, without its folder.
    pub fn file_name(&self) -> &str {
        self.module.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file_name();
        let place = self.source.clone().unwrap_or_else(|| format!("{file}+{:#x}", self.offset));
        f.write_str(&printable(&match &self.function {
            Some(function) => format!("{function} ({place})"),
            None => place,
        }))
    }
}

impl fmt::Display for Backtrace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "  {} at:", printable(&self.what))?;
        self.frames.iter().try_for_each(|frame| write!(f, "\n    {frame}"))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let test = self.test.iter().map(|test| format!("Test: {test}"));
        let lines: Vec<_> = test.chain([self.summary.clone()]).collect();
        write_report(f, (self.bug.name(), &self.process), &lines, &self.backtraces, &self.fix)
    }
}

/// The layout that findings and notes share.
pub(super) fn write_report(
    f: &mut fmt::Formatter<'_>,
    (name, process): (&str, &str),
    lines: &[String],
    backtraces: &[Backtrace],
    fix: &str,
) -> fmt::Result {
    writeln!(f, "{name} in {}", printable(process))?;
    lines.iter().try_for_each(|line| writeln!(f, "  {}", printable(line)))?;
    for backtrace in
        backtraces.iter().filter(|backtrace| !backtrace.frames.is_empty()).take(BACKTRACES_SHOWN)
    {
        writeln!(f, "{backtrace}")?;
    }
    write!(f, "  Fix: {}", printable(fix))
}
