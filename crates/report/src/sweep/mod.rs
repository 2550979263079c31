//! The parts of a sweep that run nothing: which faults to try, what came of each, and the report.

mod choice;
mod judge;
mod junit;
mod outcome;
mod page;
mod plan;
mod stall;
mod table;

pub use choice::{Pattern, Shard, most_novel_first};
pub use judge::{Judge, ended_well};
pub use junit::junit;
pub use outcome::{Case, Outcome, Verdict};
pub use page::{evidence, page};
pub use plan::{Depth, Planned, plan};
pub use stall::{ended_after_mra, timed_out_by_stall};
pub use table::{coverage, table};
