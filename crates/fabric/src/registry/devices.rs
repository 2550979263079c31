//! The fabric's devices. A name keeps its entry and GUID for good; each plugging gets a new number.

use super::{Attachment, Outage, Registry, at, lock_folder};
use rustix::io::Errno;
use softcm_verbs::Plug;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use zerocopy::IntoBytes;

pub const DEFAULT_DEVICE: &str = "softcm0";
pub const MAX_DEVICES: usize = 16;
const MAX_NAME: usize = 31;
const ENTRY_WORDS: usize = 12;
pub(super) const WORDS: usize = MAX_DEVICES * ENTRY_WORDS;

/// Zero while unplugged.
const PLUG: usize = 0;
const ADDRESS_CHANGES: usize = 1;
const IS_NAMED: usize = 2;
pub(super) const OUTAGE: usize = 3;
pub(super) const ATTACHMENT: usize = 4;
const NAME: usize = 5;
/// These three are set only for a device that stands for one of the machine's.
pub(super) const GUID: usize = 9;
pub(super) const KERNEL_INDEX: usize = 10;
pub(super) const IDENTITY: usize = 11;
/// A locally administered EUI-64 with this top byte belongs to no vendor.
const GUID_PREFIX: u64 = 0x02 << 56;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceEntry {
    /// Its place in the table.
    pub position: usize,
    pub name: String,
    pub guid: u64,
    /// `None` while it is unplugged.
    pub plug: Option<Plug>,
    pub address_changes: u64,
    pub outage: Outage,
    pub attachment: Option<Attachment>,
    /// What the kernel numbers it, if it stands for one of the machine's.
    pub kernel_index: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    #[error(
        "a device name is 1 to {MAX_NAME} letters, digits, '_', '-' or '.', and starts with a letter"
    )]
    BadName,
    #[error("it is already plugged in")]
    Present,
    #[error("its interface has a device already, {0}")]
    InterfaceTaken(String),
    #[error("under `--verbs system` the devices are the machine's, which has no such RoCE device")]
    NotOnMachine,
    #[error("it is not plugged in")]
    Absent,
    #[error("a fabric has room for {MAX_DEVICES} device names")]
    TooMany,
    #[error(transparent)]
    System(#[from] Errno),
}

pub(crate) fn is_device_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

impl Registry {
    pub(super) fn device_word(&self, position: usize, field: usize) -> &AtomicU64 {
        self.word(at::DEVICES + position * ENTRY_WORDS + field)
    }

    /// Every device that was ever added, plugged in or not.
    pub fn devices(&self) -> impl Iterator<Item = DeviceEntry> {
        (0..MAX_DEVICES)
            .filter(|position| self.device_word(*position, IS_NAMED).load(SeqCst) != 0)
            .map(|position| {
                let name: [u64; 4] = std::array::from_fn(|index| {
                    self.device_word(position, NAME + index).load(Relaxed)
                });
                let name = name.as_bytes()[..MAX_NAME]
                    .iter()
                    .take_while(|byte| byte.is_ascii_graphic())
                    .map(|byte| char::from(*byte));
                DeviceEntry {
                    position,
                    name: name.collect(),
                    guid: self.guid_at(position),
                    plug: self.plug_at(position),
                    address_changes: self.device_word(position, ADDRESS_CHANGES).load(SeqCst),
                    outage: self.outage_at(position),
                    attachment: self.attachment_at(position),
                    kernel_index: self
                        .mirrors_system()
                        .then(|| self.device_word(position, KERNEL_INDEX).load(SeqCst) as u32),
                }
            })
    }

    pub(super) fn guid_at(&self, position: usize) -> u64 {
        match self.device_word(position, GUID).load(Relaxed) {
            0 => GUID_PREFIX | self.word(at::SEED).load(Relaxed) << 16 >> 8 | position as u64,
            of_machine => of_machine,
        }
    }

    /// `None` once the device has been removed.
    pub fn guid_of(&self, plug: Plug) -> Option<u64> {
        let position = (0..MAX_DEVICES).find(|position| self.plug_at(*position) == Some(plug))?;
        Some(self.guid_at(position))
    }

    pub(super) fn plug_at(&self, position: usize) -> Option<Plug> {
        (self.device_word(position, PLUG).load(SeqCst) as u32).checked_sub(1).map(Plug)
    }

    /// Whether a command or a fault rule has the device's port down.
    #[inline]
    pub fn is_port_down(&self, plug: Plug) -> bool {
        let position = (0..MAX_DEVICES).find(|position| self.plug_at(*position) == Some(plug));
        position.is_some_and(|position| self.outage_at(position).is_on())
    }

    /// The device for the addresses of every interface that has none of its own.
    pub fn serving_plug(&self) -> Option<Plug> {
        let unattached = (0..MAX_DEVICES).filter(|it| self.attachment_at(*it).is_none());
        unattached.filter_map(|position| self.plug_at(position)).next()
    }

    pub fn is_plugged(&self, plug: Plug) -> bool {
        self.guid_of(plug).is_some()
    }

    /// Grows with every change to a device.
    #[inline]
    pub fn device_epoch(&self) -> u64 {
        self.word(at::DEVICE_EPOCH).load(SeqCst)
    }

    /// Running processes learn of a change at their next call, or when [`announce`](crate::announce)d.
    pub fn add_device(&self, name: &str) -> Result<(), DeviceError> {
        self.add_device_on(name, None)
    }

    /// The same, for a device that may belong to one interface.
    pub fn add_device_on(
        &self,
        name: &str,
        attachment: Option<Attachment>,
    ) -> Result<(), DeviceError> {
        let _alone = lock_folder(&self.folder)?;
        self.plug(name, attachment)
    }

    pub(super) fn plug(
        &self,
        name: &str,
        attachment: Option<Attachment>,
    ) -> Result<(), DeviceError> {
        if self.mirrors_system() && !self.mirrors(name) {
            return Err(DeviceError::NotOnMachine);
        }
        let taken = attachment.and_then(|attachment| self.plug_on(attachment.interface));
        if let Some(other) =
            self.devices().find(|it| taken.is_some() && it.plug == taken && it.name != name)
        {
            return Err(DeviceError::InterfaceTaken(other.name));
        }
        let position = self.position_for(name)?;
        if self.plug_at(position).is_some() {
            return Err(DeviceError::Present);
        }
        self.device_word(position, OUTAGE).store(0, SeqCst);
        self.attach(position, attachment);
        self.device_word(position, PLUG)
            .store(self.word(at::NEXT_PLUG).fetch_add(1, SeqCst) + 1, SeqCst);
        self.word(at::DEVICE_EPOCH).fetch_add(1, SeqCst);
        Ok(())
    }

    /// The name's entry, which is made if it has none.
    pub(super) fn position_for(&self, name: &str) -> Result<usize, DeviceError> {
        if !is_device_name(name) {
            return Err(DeviceError::BadName);
        } else if let Some(known) = self.devices().find(|device| device.name == name) {
            return Ok(known.position);
        }
        let position = Some(self.devices().count())
            .filter(|count| *count < MAX_DEVICES)
            .ok_or(DeviceError::TooMany)?;
        let mut words = [0u64; 4];
        words.as_mut_bytes()[..name.len()].copy_from_slice(name.as_bytes());
        for (field, word) in (NAME..).zip(words) {
            self.device_word(position, field).store(word, Relaxed);
        }
        self.device_word(position, IS_NAMED).store(1, SeqCst);
        Ok(position)
    }

    /// The device's ports are free from this moment, whether or not their owners are running.
    pub fn remove_device(&self, name: &str) -> Result<(), DeviceError> {
        self.change_device(name, |position| self.device_word(position, PLUG).swap(0, SeqCst) != 0)
    }

    /// As when a bond fails over: the device's ids get ADDR_CHANGE.
    pub fn change_address(&self, name: &str) -> Result<(), DeviceError> {
        self.change_device(name, |position| {
            self.device_word(position, ADDRESS_CHANGES).fetch_add(1, SeqCst);
            true
        })
    }

    pub(super) fn change_device(
        &self,
        name: &str,
        change: impl FnOnce(usize) -> bool,
    ) -> Result<(), DeviceError> {
        let device = self.devices().find(|device| device.name == name && device.plug.is_some());
        if !device.is_some_and(|device| change(device.position)) {
            return Err(DeviceError::Absent);
        }
        self.word(at::DEVICE_EPOCH).fetch_add(1, SeqCst);
        Ok(())
    }
}
