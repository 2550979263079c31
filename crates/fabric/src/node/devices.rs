//! Keeps a node's connection manager and engine in step with the registry's devices.

use super::Node;
use crate::kernel_files::Tree;
use crate::network::default_gid;
use crate::{DeviceEntry, Gate, GidEntry};
use rustix::io::Errno;
use softcm_abi::{Mtu, ibv_gid, ibv_global_route};
use softcm_cm_core::{Device, DeviceId};
use softcm_sync::Arc;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_verbs::limits::GID_TABLE_LEN;
use softcm_verbs::{ContextId, Path, Plug};
use std::ffi::CString;

impl Node {
    /// The devices that are plugged in.
    pub fn devices(&self) -> Vec<DeviceEntry> {
        self.follow_devices();
        self.devices.lock().clone()
    }

    /// An entry of the GID table of the device with this GUID.
    pub fn gid(&self, guid: u64, index: u32) -> Option<GidEntry> {
        self.core.base.network.find(|view| view.gid(guid, index))
    }

    /// The route by which to answer a datagram that took `path`.
    pub fn route_back(&self, guid: u64, path: &Path) -> Option<ibv_global_route> {
        let (network, local) = (self.core.base.network.view(), path.destination.to_canonical());
        let sgid_index = match local.is_multicast() {
            true => network.gid_index(network.main_address(local)?, 0)?,
            false if path.destination == default_gid(guid) => 0,
            false => network.gid_index(local, 0)?,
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

    /// `gate` opens for the context's asynchronous events.
    pub fn open_device(&self, plug: Plug, gate: Arc<Gate>) -> softcm_verbs::Result<ContextId> {
        self.follow_devices();
        let plugged = self.devices.lock();
        if !plugged.iter().any(|device| device.plug == Some(plug)) {
            return Err(softcm_verbs::Error::Host(libc::ENODEV));
        }
        self.core.with_engine(|engine| engine.open(plug, gate))
    }

    /// The file that stands in for one of [the kernel's](crate::is_kernel_path).
    pub fn stand_in(&self, path: &[u8]) -> rustix::io::Result<CString> {
        let mut tree = Tree::new();
        for device in self.devices() {
            let (mtu, network) = (self.port_mtu(), self.core.base.network.view());
            let gids = (0..GID_TABLE_LEN)
                .filter_map(|index| Some((index, network.gid(device.guid, index)?)));
            tree.add_device(&device, mtu, gids);
        }
        let root = tree
            .root_in(self.core.base.registry.folder())
            .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO))?;
        CString::new([root.as_os_str().as_encoded_bytes(), path].concat()).or(Err(Errno::INVAL))
    }

    pub fn port_mtu(&self) -> Mtu {
        self.core.base.port_mtu()
    }

    /// Acts on the changes that were made before this call. Hold none of the node's locks.
    #[inline]
    pub fn follow_devices(&self) {
        if self.core.base.registry.device_epoch() != self.device_epoch.load(SeqCst) {
            self.apply_device_changes();
        }
    }

    #[cold]
    fn apply_device_changes(&self) {
        let (core, cm) = (&self.core, self.ucma.cm());
        let mut known = self.devices.lock();
        let epoch = core.base.registry.device_epoch();
        let plugged: Vec<_> =
            core.base.registry.devices().filter(|device| device.plug.is_some()).collect();

        for (plug, guid) in plugged.iter().filter_map(|device| Some((device.plug?, device.guid))) {
            cm.add_device(Device { id: DeviceId(plug.0), guid, index: plug.0 });
        }
        *core.serving_device.lock() =
            plugged.first().and_then(|device| device.plug).map(|plug| DeviceId(plug.0));
        for old in known.iter() {
            let Some(plug) = old.plug else { continue };
            match plugged.iter().find(|device| device.plug == old.plug) {
                Some(new) if new.address_changes == old.address_changes => {}
                Some(_) => cm.address_changed(DeviceId(plug.0)),
                None => {
                    self.lab().inspect(|lab| lab.device_removed(&old.name));
                    // In Linux's order: the connection manager hears first.
                    cm.remove_device(DeviceId(plug.0));
                    core.with_engine(|engine| engine.remove_device(plug));
                }
            }
        }
        *known = plugged;
        self.device_epoch.store(epoch, SeqCst);
        if core.base.has_mail() {
            core.base.poller.kick();
        }
    }
}
