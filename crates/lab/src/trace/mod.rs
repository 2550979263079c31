//! Traces: a header line, then one JSON record a line.

mod evidence;
mod file;
mod finding;
mod note;
mod object;
mod record;

pub use evidence::{
    Answer, Clue, KeyFault, KeyUse, QpSettings, Reason, Region, Trouble, TroubleKind, Unpolled,
};
pub use file::{Header, ReadError, Reader, Trace};
pub use finding::{Backtrace, Bug, Finding, Frame, Likeness};
pub use note::{Note, Repeated, Topic};
pub use object::{Object, ObjectKind};
pub use record::{Ending, Entry, Layer, Micros, Module, Queue, Record, Way};

/// The signals by which the processor, the kernel or `abort` says that a program has gone wrong.
pub const CRASH_SIGNALS: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGABRT,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];
