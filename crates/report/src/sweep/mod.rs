//! The parts of a sweep that run nothing: which faults to try, what came of each, and the report.

mod junit;
mod outcome;
mod plan;
mod table;

pub use junit::junit;
pub use outcome::{Case, Outcome, Verdict};
pub use plan::plan;
pub use table::table;
