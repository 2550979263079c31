//! What the `softcm` command makes of a run's records: findings, diagrams and a sweep's results.
//!
//! The command feeds each record to the [`check::Checker`] as it comes, and keeps the trace, from
//! which [`render`] and [`sweep`] work. Nothing here touches a process, a clock or a file, and
//! nothing here is loaded into the programs under test.

#![forbid(unsafe_code)]

pub mod check;
pub mod explain;
mod frames;
pub mod junit;
pub mod known;
pub mod os_names;
pub mod render;
pub mod sweep;
