//! Fault rules: `ACTION:POINT[@N][ host NAME][ on DEVICE][ port N][ after MARK][ in PROCESS]`.

mod file;
mod parse;
mod process;
mod rule;
mod schedule;
mod time;

pub use file::{FileError, MAX_FILE_LEN, parse_file};
pub use parse::RuleError;
pub use process::{Origin, Selector, distinct_name, program_name};
pub use rule::{Action, Occurrences, Point, Rule, Scope};
pub use schedule::{Counters, Firing, MAX_RULES, MAX_RULES_ADDED, Schedule, Tally};
pub use time::Time;

/// How many occurrences of each point a process reports, and a sweep tries. Later ones seldom run
/// code that the first few do not.
pub const OCCURRENCES_TRIED: u64 = 4;
