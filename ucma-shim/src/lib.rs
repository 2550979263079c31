//! Linux's `rdma_ucm` as a library: event channels, and handles that outlive their id.

#![forbid(unsafe_code)]

mod abi;
mod channel;
mod commands;
mod context;
mod inbox;
mod ucma;

pub use abi::{Caller, LONGEST_COMMAND};
pub use channel::{Channel, Delivery};
pub use commands::IdOption;
pub use inbox::Notifier;
pub use ucma::{ContextInfo, Ucma};

/// A program's name for an id. The lowest free number is given first, as with file descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle(pub u32);

/// A program's name for one join of a multicast group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupHandle(pub u32);
