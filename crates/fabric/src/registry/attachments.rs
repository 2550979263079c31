//! Devices that belong to one network interface, as on Linux.

use super::devices::ATTACHMENT;
use super::{MAX_DEVICES, Registry, at};
use crate::GidTable;
use softcm_abi::Mtu;
use softcm_verbs::Plug;
use std::sync::atomic::Ordering::SeqCst;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// The interface's index.
    pub interface: u32,
    /// The largest that fitted the interface when the device was plugged in.
    pub mtu: Mtu,
}

impl Registry {
    pub(super) fn attach(&self, position: usize, attachment: Option<Attachment>) {
        let word = attachment.map_or(0, |it| u64::from(it.interface) << 32 | it.mtu as u64);
        self.word(at::HAS_ATTACHMENTS).fetch_or(u64::from(word != 0), SeqCst);
        self.device_word(position, ATTACHMENT).store(word, SeqCst);
    }

    #[inline]
    pub(super) fn attachment_at(&self, position: usize) -> Option<Attachment> {
        let word = self.device_word(position, ATTACHMENT).load(SeqCst);
        Some(Attachment { interface: (word >> 32) as u32, mtu: Mtu::from_raw(word as u32)? })
    }

    /// The plugged devices that belong to an interface.
    #[inline]
    pub fn attachments(&self) -> impl Iterator<Item = (Plug, Attachment)> {
        let count = if self.word(at::HAS_ATTACHMENTS).load(SeqCst) == 0 { 0 } else { MAX_DEVICES };
        (0..count).filter_map(|position| self.plug_at(position).zip(self.attachment_at(position)))
    }

    #[inline]
    pub fn attachment_of(&self, plug: Plug) -> Option<Attachment> {
        self.attachments().find(|(own, _)| *own == plug).map(|(_, attachment)| attachment)
    }

    /// The device that belongs to this interface.
    pub fn plug_on(&self, interface: u32) -> Option<Plug> {
        self.attachments().find(|(_, it)| it.interface == interface).map(|(plug, _)| plug)
    }

    /// That of the device with this GUID.
    pub fn gid_table(&self, guid: u64) -> GidTable {
        let position = (0..MAX_DEVICES).find(|position| self.guid_at(*position) == guid);
        let attachment = position.and_then(|position| self.attachment_at(position));
        GidTable { guid, interface: attachment.map(|it| it.interface) }
    }
}
