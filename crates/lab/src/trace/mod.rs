//! Traces: a header line, then one JSON record a line.

mod file;
mod finding;
mod object;
mod record;

pub use file::{Header, ReadError, Trace};
pub use finding::{Backtrace, Bug, Finding, Frame};
pub use object::{Object, ObjectKind};
pub use record::{Ending, Entry, Layer, Micros, Module, Queue, Record, Way};
