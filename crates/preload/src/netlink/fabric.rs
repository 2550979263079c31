//! The process's fabric, as the subject of netlink's requests. The first that needs it joins it.

use super::answers::{Device, Fabric};
use crate::kernel_files::COUNTERS;
use rustix::io::{Errno, Result};
use rustix::thread::CapabilitySet;
use softcm_lab_agent::resources::{self, Owner};
use softcm_node::Node;
use std::time::Duration;

/// A stopped process never answers.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct OwnFabric;

fn node() -> Result<&'static Node> {
    crate::process::node().map_err(|error| Errno::from_raw_os_error(error.errno().0))
}

impl Fabric for OwnFabric {
    fn devices(&self) -> Result<Vec<Device>> {
        let node = node()?;
        let devices = node.devices().into_iter().filter_map(|entry| {
            Some(Device {
                index: entry.plug?.0,
                card: *node.card(),
                port: node.port_of(&entry).attributes(node.card()),
                first_gid: node.gid(entry.guid, 0),
                entry,
            })
        });
        Ok(devices.collect())
    }

    fn counters(&self, device: &Device) -> Result<Vec<(&'static str, u64)>> {
        let node = node()?;
        Ok(COUNTERS.map(|(name, counter)| (name, counter.read(node, &device.entry))).into())
    }

    fn owners(&self) -> Result<Vec<Owner>> {
        Ok(resources::gather(node()?.registry(), PATIENCE))
    }

    fn is_privileged(&self) -> bool {
        let held = rustix::thread::capabilities(None);
        held.is_ok_and(|held| held.effective.contains(CapabilitySet::NET_ADMIN))
    }
}
