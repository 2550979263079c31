//! Everything between processes: the registry that they share, the links between them, and the
//! thread that works while the program does not.
//!
//! A [`Node`] is one process's whole state. It hosts that process's connection manager and verbs
//! engine. This crate is internal to softcm.

mod announce;
mod folder;
mod gate;
mod kernel_files;
pub mod lab;
mod link;
mod network;
mod node;
mod poller;
mod registry;
pub mod roce;
pub mod shared;
pub mod sys;

pub use announce::announce;
pub use folder::{FABRIC_VARIABLE, Folder};
pub use gate::{Gate, Sleeper};
pub use kernel_files::{channel_device_number, is_kernel_path};
pub use network::GidEntry;
pub use node::{ChannelFile, Node, Station, list};
pub use registry::{
    DEFAULT_DEVICE, DeviceEntry, DeviceError, LAYOUT_VERSION, MAX_DEVICES, MAX_PROCESSES,
    ProcessId, Registry,
};
