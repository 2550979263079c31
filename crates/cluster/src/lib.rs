//! What the programs of a cluster know of it. This crate is internal to softcm.
//!
//! Each host has a fabric of its own. Three files in that fabric's folder make it part of a cluster:
//! the host's [`Member`] record, the network's [`Conditions`], and the socket of the *keeper*. That
//! is the process which holds the namespaces, and makes every change to them.

#![forbid(unsafe_code)]

mod conditions;
mod member;
mod severance;

pub use conditions::{Conditions, Fate, PathCondition};
pub use member::{MAX_MESSAGE, Member, Reply, Request};
pub use severance::is_severed;

/// The names of the files that all hosts share.
pub const SHARED_FILES: [&str; 2] = [conditions::FILE, KEEPER_SOCKET];
pub const KEEPER_SOCKET: &str = "keeper";
