//! The sweep's thinking: which faults to try, what came of each, and the report.

mod outcome;
mod plan;
mod report;

pub use outcome::{CRASH_SIGNALS, Outcome, Verdict};
pub use plan::{OCCURRENCES_TRIED, plan};
pub use report::{Case, junit, table};
