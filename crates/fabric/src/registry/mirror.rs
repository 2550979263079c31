//! A fabric whose devices stand for the machine's own, as under `--verbs system`.

use super::devices::{GUID, IDENTITY, KERNEL_INDEX};
use super::{DEFAULT_DEVICE, DeviceError, Registry, at, lock_folder};
use crate::system::{self, SystemDevice};
use softcm_verbs::Plug;
use std::net::IpAddr;
use std::sync::atomic::Ordering::SeqCst;

impl Registry {
    #[inline]
    pub fn mirrors_system(&self) -> bool {
        self.word(at::MIRRORS_SYSTEM).load(SeqCst) != 0
    }

    /// Plugs and unplugs devices as the machine has. One that a command has unplugged stays so, until
    /// the machine adds it again.
    pub fn mirror_system(&self) -> Result<(), DeviceError> {
        let _alone = lock_folder(&self.folder)?;
        self.word(at::MIRRORS_SYSTEM).store(1, SeqCst);
        let mut present = SystemDevice::all();
        present.retain(|device| device.check().is_ok());
        for known in self.devices() {
            let identity = self.device_word(known.position, IDENTITY);
            let is_same =
                |it: &SystemDevice| it.name == known.name && it.identity == identity.load(SeqCst);
            if present.extract_if(.., |it| is_same(it)).count() == 0 {
                identity.store(0, SeqCst);
                // It may be unplugged already.
                let _ = self.remove_device(&known.name);
            }
        }
        present.iter().try_for_each(|device| {
            let position = self.position_for(&device.name)?;
            let index = device.kernel_index().unwrap_or(u32::MAX).into();
            for (field, value) in
                [(GUID, device.guid), (KERNEL_INDEX, index), (IDENTITY, device.identity)]
            {
                self.device_word(position, field).store(value, SeqCst);
            }
            self.plug(&device.name, None)
        })
    }

    /// Whether the machine has a device of this name, plugged in or not.
    pub fn mirrors(&self, name: &str) -> bool {
        self.devices()
            .any(|it| it.name == name && self.device_word(it.position, IDENTITY).load(SeqCst) != 0)
    }

    /// The name of the device that is meant where none is named.
    pub fn default_device(&self) -> String {
        let first = self.devices().find(|device| self.mirrors(&device.name));
        first.map_or(DEFAULT_DEVICE.into(), |device| device.name)
    }

    /// The device that has an address of the interface with this name, and its GID index there.
    pub fn system_entry(&self, address: IpAddr, interface: &str) -> Option<(Plug, u8)> {
        let plugged: Vec<_> = self.devices().filter_map(|it| Some((it.plug?, it.name))).collect();
        let hint = self.last_system_index.load(SeqCst);
        let hinted =
            plugged.iter().find(|(_, name)| system::is_gid_of(name, hint, (address, interface)));
        hinted.map(|(plug, _)| (*plug, hint)).or_else(|| {
            let find = |(plug, name): &(Plug, String)| {
                Some((*plug, system::find_gid(name, (address, interface))?))
            };
            plugged
                .iter()
                .find_map(find)
                .inspect(|(_, index)| self.last_system_index.store(*index, SeqCst))
        })
    }
}
