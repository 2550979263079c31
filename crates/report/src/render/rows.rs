//! Each record as one row of a ladder.

use std::fmt;

use softcm_abi::EventKind;
use softcm_lab::names::Call;
use softcm_lab::trace::{
    Backtrace, Ending, Entry, Finding, Frame, Layer, Note, Object, ObjectKind, Way,
};
use softcm_wire::cm::words::{Fields, decoded, headline};

use super::sides::Transmission;
use crate::os_names::{errno_name, signal_name};

/// What the page can filter by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Category {
    Message,
    Event,
    Call,
    State,
    Fault,
    Finding,
    Note,
    Process,
}

impl Category {
    pub(super) const ALL: &[Self] = &[
        Self::Message,
        Self::Event,
        Self::Call,
        Self::State,
        Self::Fault,
        Self::Finding,
        Self::Note,
        Self::Process,
    ];
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Message => "message",
            Self::Event => "event",
            Self::Call => "call",
            Self::State => "state",
            Self::Fault => "fault",
            Self::Finding => "finding",
            Self::Note => "note",
            Self::Process => "process",
        })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Row {
    pub(super) category: Category,
    pub(super) text: String,
    pub(super) fields: Fields,
    /// Whether something went wrong here.
    pub(super) trouble: bool,
    /// Of a message: it never arrived.
    pub(super) lost: bool,
}

impl Row {
    fn new(category: Category, text: impl ToString) -> Self {
        Self { category, text: text.to_string(), fields: Vec::new(), trouble: false, lost: false }
    }

    fn trouble(category: Category, text: impl ToString) -> Self {
        Self { trouble: true, ..Self::new(category, text) }
    }

    fn with_report(mut self, summary: String, backtraces: &[Backtrace], fix: &str) -> Self {
        self.fields.push(("summary", summary));
        let known = backtraces.iter().filter(|at| !at.frames.is_empty());
        self.fields.extend(known.map(|at| ("backtrace", at.to_string())));
        self.fields.push(("fix", fix.to_owned()));
        self
    }

    pub(super) fn message(transmission: &Transmission) -> Self {
        let (lost, mad) = (transmission.way == Way::Dropped, transmission.mad());
        let again = if transmission.repeated { " again" } else { "" };
        let text = format!("{}{again}", headline(&mad.message));
        Self { fields: decoded(&mad), lost, trouble: lost, ..Self::new(Category::Message, text) }
    }

    /// With the object that it is about, if it is not about its whole process.
    pub(super) fn of(entry: &Entry) -> Option<(Self, Option<Object>)> {
        let is_drawn = |object: &Object| matches!(object.kind, ObjectKind::Id | ObjectKind::Qp);
        Some(match entry {
            Entry::Created { object, listener: Some(listener), .. } => {
                (Self::new(Category::Call, format!("new id from {listener}")), Some(*object))
            }
            Entry::Created { object, .. } if is_drawn(object) => {
                (Self::new(Category::Call, object.kind.calls().0), Some(*object))
            }
            Entry::Destroyed { object } if is_drawn(object) => {
                (Self::new(Category::Call, object.kind.calls().1), Some(*object))
            }
            Entry::Command { call, object } if !call.releases() && *call != Call::InitQpAttr => {
                (Self::new(Category::Call, call), Some(*object))
            }
            Entry::Failed { call, object, errno } => {
                (Self::trouble(Category::Call, format!("{call}: {}", errno_name(*errno))), *object)
            }
            Entry::State { object, layer: layer @ (Layer::Cm | Layer::Qp), state } => {
                let layer = if *layer == Layer::Qp { "QP " } else { "" };
                (Self::new(Category::State, format!("[{layer}{state}]")), Some(*object))
            }
            Entry::Event { id, event, status, .. } => (Self::event(*event, *status), Some(*id)),
            Entry::Fault { rule, object, .. } => {
                (Self::trouble(Category::Fault, format!("fault {rule}")), *object)
            }
            Entry::ClusterChanged { change, is_over } => (
                Self::trouble(
                    Category::Fault,
                    format!("{}{change}", if *is_over { "end of " } else { "" }),
                ),
                None,
            ),
            Entry::DeviceRemoved { device } => {
                (Self::trouble(Category::Fault, format!("{device} removed")), None)
            }
            Entry::Finding(Finding { bug, summary, backtraces, fix, object, .. }) => {
                let row = Self::trouble(Category::Finding, format!("finding {bug}"));
                (row.with_report(summary.clone(), backtraces, fix), Some(*object))
            }
            Entry::Note(Note { topic, summary, cause, backtraces, fix, object, .. }) => {
                let row = Self::trouble(Category::Note, format!("note {topic}"));
                (row.with_report(format!("{summary} {cause}"), backtraces, fix), *object)
            }
            Entry::Exit { status } => {
                (Self::new(Category::Process, format!("exit {status}")), None)
            }
            Entry::Crash { signal, frames } => {
                let mut row = Self::trouble(Category::Process, signal_name(*signal));
                let frames: Vec<_> = frames.iter().map(Frame::to_string).collect();
                row.fields.push(("backtrace", frames.join("\n")));
                (row, None)
            }
            Entry::Gone => (Self::new(Category::Process, "process ended"), None),
            _ => return None,
        })
    }

    fn event(event: EventKind, status: i32) -> Self {
        match status {
            0 => Self::new(Category::Event, event),
            ..0 => Self::trouble(
                Category::Event,
                format!("{event} -{}", errno_name(status.wrapping_neg())),
            ),
            _ => Self::trouble(Category::Event, format!("{event} {status}")),
        }
    }
}

/// How a run ended, as a sentence.
pub fn ending(ending: &Ending) -> String {
    match ending {
        Ending::Exited { status } => format!("The command exited with status {status}."),
        Ending::Signalled { signal } => format!("The command died of {}.", signal_name(*signal)),
        Ending::Finding => "The checker ended the run.".to_owned(),
        Ending::LeftWaiting => "A server was left waiting for a client.".to_owned(),
        Ending::Hung { reason } => format!("The run hung: {reason}."),
    }
}
