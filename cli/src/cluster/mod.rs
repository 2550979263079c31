//! Clusters: `--hosts`, `softcm host` and `softcm net`.
//!
//! A host is a network namespace and a UTS namespace, with a fabric of its own. A rail is a bridge in
//! one more namespace, the switch. The keeper is the process that holds all these and changes them.

mod commands;
mod entry;
mod host;
mod keeper;
mod processes;
mod start;
mod switch;

pub(crate) use commands::{HostCommand, NetCommand};
pub(crate) use entry::Cluster;
pub(crate) use keeper::{KEEPER_COMMAND, KeeperCommand};
pub(crate) use start::{Options, Running};
