//! The failure lab's commands, and its part of `softcm run`.

mod connections;
mod crashes;
mod journal;
pub(crate) mod list;
mod options;
mod run;
mod supervisor;
pub(crate) mod sweep;
mod symbols;
pub(crate) mod trace;

pub(crate) use options::Options;
pub(crate) use run::Lab;
