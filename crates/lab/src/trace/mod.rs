//! Traces: a header line, then one JSON record a line.

mod file;
mod finding;
mod object;
mod record;

pub use file::{Header, ReadError, Trace};
pub use finding::{Backtrace, Bug, Finding, Frame, Likeness};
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
