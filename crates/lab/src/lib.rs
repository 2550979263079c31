//! The failure lab's logic. Nothing here touches a process, a clock or shared memory.
//!
//! Programs under test write [`trace::Record`]s. The `softcm` command reads them as they come,
//! feeds the [`check::Checker`] and keeps the trace, from which [`render`] and [`sweep`] work.

#![forbid(unsafe_code)]

pub mod check;
pub mod fault;
pub mod listing;
pub mod names;
pub mod render;
pub mod sweep;
pub mod text;
pub mod trace;
