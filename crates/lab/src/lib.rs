//! The failure lab's formats, which the preloaded library and the `softcm` command share.
//!
//! The command passes [`fault::Rule`]s to the programs under test, and they write
//! [`trace::Record`]s back. This crate is linked into those programs, so whatever only the command
//! needs belongs in `softcm-report`. Nothing here touches a process, a clock or shared memory.

#![forbid(unsafe_code)]

pub mod cluster;
pub mod fault;
pub mod listing;
pub mod names;
pub mod text;
pub mod text_file;
pub mod trace;
