//! Stand-ins for the files that the kernel's RDMA subsystem puts under `/dev`, `/sys` and `/proc`.
//!
//! The [`Layout`] says what there is, and [`walk`] follows a path through it and the host's files.
//! A call then goes to a real [`Tree`] in the fabric's folder, so that the program gets real
//! descriptors and a real working directory.

mod layout;
mod tree;
mod value;
pub(crate) mod walk;

pub(crate) use layout::{Entry, Layout};
pub(crate) use tree::{Tree, shown_part};
pub(crate) use value::{COUNTERS, Value};

use softcm_fabric::DeviceEntry;

const DEVICES: &str = "/sys/class/infiniband";
const VERBS_NODES: &str = "/sys/class/infiniband_verbs";
const CHANNEL_LINK: &str = "/sys/class/misc/rdma_cm";
const CHANNEL_NODE: &str = "/sys/devices/virtual/misc/rdma_cm";
/// Each device has a parent here, where a card has its PCI function.
const CARDS: &str = "/sys/devices/platform/softcm";
const DEVICE_FILES: &str = "/dev/infiniband";
const SETTINGS: &str = "/proc/sys/net/rdma_ucm";
pub(crate) const CHANNEL: &str = "/dev/infiniband/rdma_cm";

/// These hide whatever the host has in their place.
pub(crate) const ROOTS: [&str; 7] =
    [DEVICES, VERBS_NODES, CHANNEL_LINK, CHANNEL_NODE, CARDS, DEVICE_FILES, SETTINGS];

pub(crate) const CHANNEL_ABI: u64 = 4;
/// The version of a driver's own additions to the verbs commands.
pub(crate) const DRIVER_ABI: u64 = 1;

/// Whether `path` is `folder` or lies beneath it. Both are absolute and have no dots or links.
fn is_within(path: &[u8], folder: &[u8]) -> bool {
    matches!(path.strip_prefix(folder), Some([] | [b'/', ..]))
}

/// librdmacm compares what netlink says with what `fstat` says of its channel.
pub(crate) fn channel_device_number() -> libc::dev_t {
    crate::system::channel_number().unwrap_or(rustix::fs::makedev(10, 121))
}

pub(crate) fn node_device_number(device: &DeviceEntry) -> libc::dev_t {
    rustix::fs::makedev(231, 192 + device.position as u32)
}

/// A device's folder in sysfs.
pub(crate) fn device_folder(device: &DeviceEntry) -> String {
    format!("{DEVICES}/{}", device.name)
}

/// The name of its file in `/dev/infiniband`.
pub(crate) fn node_name(device: &DeviceEntry) -> String {
    format!("uverbs{}", device.position)
}

pub(crate) fn node_folder(device: &DeviceEntry) -> String {
    format!("{VERBS_NODES}/{}", node_name(device))
}
