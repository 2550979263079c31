//! `softcm play`: sequences of connection manager commands, played in the simulator.
//!
//! The language and the wording of the answers are those of the C player in `conformance/sequences`,
//! which runs on Linux. So each of its recordings is also a test of this crate.

#![forbid(unsafe_code)]

mod answers;
mod arguments;
mod commands;
mod file;
mod messages;
mod names;
mod player;
mod step;

pub use file::{FileError, Line, MAX_FILE_LEN, Sequence, parse_file};
pub use player::{Answer, Played, play};
