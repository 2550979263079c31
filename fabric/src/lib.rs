//! Everything between processes: the registry that they share, the links between them, and the
//! thread that works while the program does not.
//!
//! A [`Node`] is one process's whole state. It hosts that process's connection manager and verbs
//! engine. This crate is internal to softcm.

mod announce;
mod folder;
mod gate;
mod link;
mod network;
mod node;
mod registry;
pub mod shared;
pub mod sys;

pub use announce::announce;
pub use folder::{FABRIC_VARIABLE, Folder};
pub use gate::{Gate, Sleeper};
pub use network::GidEntry;
pub use node::{Node, Station};
pub use registry::{
    DEFAULT_DEVICE, DeviceEntry, DeviceError, LAYOUT_VERSION, MAX_DEVICES, MAX_PROCESSES,
    ProcessId, Registry,
};
