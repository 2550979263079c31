//! Who is on a fabric, its devices and addresses, and the links between its processes. This crate is
//! internal to softcm.

mod announce;
mod folder;
mod interfaces;
mod link;
mod network;
mod poller;
pub mod registered;
mod registry;
mod settings;
pub mod system;
pub mod tracer;

pub use announce::announce;
pub use folder::{FABRIC_VARIABLE, Folder};
pub use link::{CmMessage, Links, Record, announce_to, listen};
pub use network::{GidTable, Network, NetworkChange, View, default_gid, gid_of};
pub use poller::{Poller, Source};
pub use registry::{
    Attachment, DEFAULT_DEVICE, DeviceEntry, DeviceError, LAYOUT_VERSION, MAX_DEVICES,
    MAX_PROCESSES, Outage, ProcessId, Registry,
};
pub use settings::Settings;
