//! Keeps a node's connection manager and engine in step with the registry's devices.

use super::Node;
use super::station::LOCAL_MTU;
use crate::{DeviceEntry, GidEntry};
use softcm_abi::Mtu;
use softcm_cm_core::{Device, DeviceId};
use softcm_sync::atomic::Ordering::SeqCst;

impl Node {
    /// The devices that are plugged in.
    pub fn devices(&self) -> Vec<DeviceEntry> {
        self.follow_devices();
        self.devices.lock().clone()
    }

    /// An entry of the GID table of the device with this GUID.
    pub fn gid(&self, guid: u64, index: u32) -> Option<GidEntry> {
        self.core.base.network.view().gid(guid, index)
    }

    pub fn port_mtu(&self) -> Mtu {
        LOCAL_MTU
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
                    // In Linux's order: the connection manager hears first.
                    cm.remove_device(DeviceId(plug.0));
                    core.with_engine(|engine| engine.remove_device(plug));
                }
            }
        }
        *known = plugged;
        self.device_epoch.store(epoch, SeqCst);
        if core.base.has_mail() {
            core.base.kick();
        }
    }
}
