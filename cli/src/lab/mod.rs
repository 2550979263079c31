//! The failure lab's commands, and its part of `softcm run`.

mod connections;
mod crashes;
mod findings;
mod journal;
mod known;
pub(crate) mod list;
pub(crate) mod live;
mod options;
mod run;
mod supervisor;
pub(crate) mod sweep;
mod symbols;
mod tests_seen;
pub(crate) mod trace;

pub(crate) use options::Options;
pub(crate) use run::Lab;
