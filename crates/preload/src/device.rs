//! A device as the program sees it.

use crate::kernel_files::{device_folder, node_folder, node_name};
use softcm_abi::{NodeType, TransportType, ibv_device};
use softcm_fabric::DeviceEntry;
use softcm_verbs::Plug;
use std::ffi::c_char;

/// A device from one plugging to its removal. Lists and contexts keep it alive.
#[repr(C)]
pub(crate) struct Device {
    pub(crate) head: ibv_device,
    /// Vendor libraries look here to see whether the device is theirs.
    provider: [usize; 32],
    pub(crate) plug: Plug,
    pub(crate) guid: u64,
}

fn text<const N: usize>(text: &str) -> [c_char; N] {
    let mut bytes = text.bytes().take(N - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0) as c_char)
}

impl Device {
    pub(crate) fn new(plug: Plug, entry: &DeviceEntry) -> Self {
        let head = ibv_device {
            node_type: NodeType::Ca as u32,
            transport_type: TransportType::Ib as u32,
            name: text(&entry.name),
            dev_name: text(&node_name(entry)),
            dev_path: text(&node_folder(entry)),
            ibdev_path: text(&device_folder(entry)),
            ..ibv_device::default()
        };
        Self { head, provider: [0; 32], plug, guid: entry.guid }
    }
}
