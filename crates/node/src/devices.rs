//! Keeps a node's connection manager and engine in step with the registry's devices.

use crate::port::PortStatus;
use crate::{EventNotifier, Node};
use softcm_abi::{Errno, ibv_gid, ibv_global_route};
use softcm_cm_core::{Device, DeviceId};
use softcm_fabric::DeviceEntry;
use softcm_fabric::default_gid;
use softcm_hooks::Notice;
use softcm_sync::Arc;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_verbs::limits::GID_TABLE_LEN;
use softcm_verbs::{ContextId, GidEntry, LinkState, Path, Plug};
use std::collections::BTreeMap;

/// The devices as this process last acted on them.
pub(crate) struct Known {
    pub plugged: Vec<DeviceEntry>,
    /// By the device's position.
    pub ports: BTreeMap<usize, PortStatus>,
    /// Of the host's interfaces that lie under the ports.
    pub link: LinkState,
    /// Of those that devices belong to, by index.
    pub interface_links: BTreeMap<u32, LinkState>,
}

impl Known {
    pub(crate) fn new() -> Self {
        Self {
            plugged: Vec::new(),
            ports: BTreeMap::new(),
            link: LinkState::Up,
            interface_links: BTreeMap::new(),
        }
    }
}

impl Node {
    /// The devices that are plugged in.
    pub fn devices(&self) -> Vec<DeviceEntry> {
        self.follow_devices();
        self.devices.lock().plugged.clone()
    }

    /// An entry of the GID table of the device with this GUID.
    pub fn gid(&self, guid: u64, index: u32) -> Option<GidEntry> {
        let table = self.registry().gid_table(guid);
        self.cm_host.common.network.find(|view| view.gid(table, index))
    }

    /// The route by which to answer a datagram that took `path`.
    pub fn route_back(&self, guid: u64, path: &Path) -> Option<ibv_global_route> {
        let (network, local) =
            (self.cm_host.common.network.view(), path.destination.to_canonical());
        let table = self.registry().gid_table(guid);
        let sgid_index = match local.is_multicast() {
            true => network.index_in(table, network.main_address(table, local)?)?,
            false if path.destination == default_gid(guid) => 0,
            false => network.index_in(table, local)?,
        };
        let Path { flow_label, traffic_class, .. } = *path;
        Some(ibv_global_route {
            dgid: ibv_gid(path.source.octets()),
            flow_label,
            sgid_index,
            hop_limit: u8::MAX,
            traffic_class,
        })
    }

    /// `notifier` serves the context's asynchronous events.
    pub fn open_device(
        &self,
        plug: Plug,
        notifier: Arc<EventNotifier>,
    ) -> softcm_verbs::Result<ContextId> {
        // The context hears of no change that came before it.
        self.follow_network();
        let known = self.devices.lock();
        if !known.plugged.iter().any(|device| device.plug == Some(plug)) {
            return Err(softcm_verbs::Error::Host(Errno::ENODEV));
        }
        self.cm_host.with_engine(|engine| engine.open(plug, notifier))
    }

    /// Every entry of that table, with its index.
    pub fn gids(&self, guid: u64) -> Vec<(u32, GidEntry)> {
        let (network, table) =
            (self.cm_host.common.network.view(), self.registry().gid_table(guid));
        (0..GID_TABLE_LEN).filter_map(|index| Some((index, network.gid(table, index)?))).collect()
    }

    /// Acts on the changes that were made before this call. Hold none of the node's locks.
    #[inline]
    pub fn follow_devices(&self) {
        if self.cm_host.common.registry.device_epoch() != self.device_epoch.load(SeqCst) {
            self.apply_device_changes();
        }
        if self.cm_host.common.network.has_changes() {
            self.apply_network_changes();
        }
    }

    #[cold]
    fn apply_device_changes(&self) {
        let (cm_host, cm) = (&self.cm_host, self.ucma.cm());
        let mut known = self.devices.lock();
        let epoch = cm_host.common.registry.device_epoch();
        let plugged: Vec<_> =
            cm_host.common.registry.devices().filter(|device| device.plug.is_some()).collect();

        for (plug, device) in plugged.iter().filter_map(|device| Some((device.plug?, device))) {
            let index = device.kernel_index.unwrap_or(plug.0);
            cm.add_device(Device { id: DeviceId(plug.0), guid: device.guid, index });
        }
        let serving = plugged
            .iter()
            .find(|device| device.attachment.is_none() && device.kernel_index.is_none());
        *cm_host.serving_device.lock() =
            serving.and_then(|device| device.plug).map(|plug| DeviceId(plug.0));
        let before = std::mem::replace(&mut known.plugged, plugged);
        for old in &before {
            let Some(plug) = old.plug else { continue };
            match known.plugged.iter().find(|device| device.plug == old.plug) {
                Some(new) if new.address_changes == old.address_changes => {}
                Some(_) => cm.address_changed(DeviceId(plug.0)),
                None => {
                    self.notice(Notice::DeviceRemoved { name: &old.name });
                    // In Linux's order: the connection manager hears first.
                    cm.remove_device(DeviceId(plug.0));
                    cm_host.with_engine(|engine| engine.remove_device(plug));
                }
            }
        }
        self.apply_outages(&mut known, &before);
        self.device_epoch.store(epoch, SeqCst);
        if cm_host.common.has_cm_input() {
            cm_host.common.poller.kick();
        }
    }
}
