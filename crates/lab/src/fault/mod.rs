//! Fault rules: `ACTION:POINT[@N][ in PROCESS]`.

mod file;
mod parse;
mod process;
mod rule;
mod schedule;

pub use file::{FileError, MAX_FILE_LEN, parse_file};
pub use parse::RuleError;
pub(crate) use process::program_name;
pub use process::{Selector, distinct_name};
pub use rule::{Action, Occurrences, Point, Rule};
pub use schedule::{Counters, Firing, MAX_RULES, Schedule, Tally};
