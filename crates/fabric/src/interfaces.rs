//! Which of the host's interfaces lie under the port.
//!
//! On Linux a device has one interface. Ours has the addresses of all, so its port follows those
//! that the process has used. Until it has used one, the port follows every interface that has had
//! an address beyond its own link, and is up while any of them is.

use softcm_os::netlink::{Address, Interface};
use softcm_verbs::LinkState;
use std::collections::BTreeMap;
use std::net::IpAddr;

pub(crate) const LOOPBACK_INTERFACE: u32 = 1;

struct Known {
    interface: Interface,
    /// A bridge with no members never had one, and yet its address serves local programs.
    has_had_carrier: bool,
    has_had_address: bool,
    is_used: bool,
}

impl Known {
    fn link(&self) -> LinkState {
        match self.interface {
            Interface { index: LOOPBACK_INTERFACE, .. } => LinkState::Up,
            Interface { is_enabled: false, .. } => LinkState::Disabled,
            Interface { has_carrier: false, .. } if self.has_had_carrier => LinkState::NoCarrier,
            _ => LinkState::Up,
        }
    }
}

#[derive(Default)]
pub(crate) struct Interfaces {
    known: BTreeMap<u32, Known>,
}

impl Interfaces {
    pub(crate) fn get(&self, index: u32) -> Option<&Interface> {
        self.known.get(&index).map(|known| &known.interface)
    }

    pub(crate) fn indices(&self) -> Vec<u32> {
        self.known.keys().copied().collect()
    }

    pub(crate) fn update(&mut self, interface: Interface) {
        let known = self.known.entry(interface.index).or_insert_with(|| Known {
            interface: interface.clone(),
            has_had_carrier: false,
            has_had_address: false,
            is_used: false,
        });
        known.has_had_carrier |= interface.has_carrier;
        known.interface = interface;
    }

    pub(crate) fn remove(&mut self, index: u32) {
        self.known.remove(&index);
    }

    pub(crate) fn note_address(&mut self, address: Address) {
        let is_link_local = matches!(address.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        if let Some(known) = self.known.get_mut(&address.interface) {
            known.has_had_address |= !is_link_local && address.interface != LOOPBACK_INTERFACE;
        }
    }

    /// Returns whether this is the first use.
    pub(crate) fn note_use(&mut self, index: u32) -> bool {
        self.known.get_mut(&index).is_some_and(|known| !std::mem::replace(&mut known.is_used, true))
    }

    pub(crate) fn link_of(&self, index: u32) -> LinkState {
        self.known.get(&index).map_or(LinkState::Up, Known::link)
    }

    pub(crate) fn is_under_port(&self, index: u32) -> bool {
        let uses_none = !self.known.values().any(|known| known.is_used);
        self.known.get(&index).is_some_and(|known| {
            known.is_used || uses_none && (known.has_had_address || index == LOOPBACK_INTERFACE)
        })
    }

    pub(crate) fn port_link(&self) -> LinkState {
        let used = self.known.values().filter(|known| known.is_used);
        let addressed = self.known.values().filter(|known| known.has_had_address);
        (used.map(Known::link).max())
            .or_else(|| addressed.map(Known::link).min())
            .unwrap_or(LinkState::Up)
    }
}
