//! The 24 races of Linux's connection manager, numbered as in `docs/concurrency.md`.

pub(crate) mod callbacks;
pub(crate) mod handles;
pub(crate) mod listening;
pub(crate) mod multicast;
pub(crate) mod protocol;
pub(crate) mod removal;

mod host;
mod peer;
mod raw;
mod world;
