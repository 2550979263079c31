//! What the checker explains without failing the run.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::finding::write_report;
use super::{Backtrace, Object};
use crate::names::names;

names! {
    /// A kind of note.
    pub Topic {
        ErrorCompletion = "error-completion",
        Refused = "refused",
        RequestDropped = "request-dropped",
        RnrStall = "rnr-stall",
        StaleCompletion = "stale-completion",
        CqOverrun = "cq-overrun",
    }
}

/// The explanation of one error in one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    #[serde(rename = "name")]
    pub topic: Topic,
    /// Such as `rping (pid 70)`.
    pub process: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Object>,
    /// What the program saw.
    pub summary: String,
    pub cause: String,
    pub backtraces: Vec<Backtrace>,
    pub fix: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = [self.summary.clone(), self.cause.clone()];
        write_report(f, (self.topic.name(), &self.process), &lines, &self.backtraces, &self.fix)
    }
}

/// How often a note applied in all, if that was more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeated {
    #[serde(rename = "name")]
    pub topic: Topic,
    /// The process and the summary of the first time.
    pub process: String,
    pub summary: String,
    pub count: u64,
}

impl fmt::Display for Repeated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, process, summary, count } = self;
        let line = format!("{count} times in all, {topic} in {process}: {summary}");
        f.write_str(&crate::text::printable(&line))
    }
}
