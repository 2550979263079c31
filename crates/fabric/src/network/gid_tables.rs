//! Each device's GID table: every address of the host, or only those of the device's interface.
//!
//! Elsewhere a GID index is one of the host's table, unless it comes with a [`GidTable`].

use super::{View, default_gid, gid_of};
use softcm_os::netlink::{Address, Interface};
use softcm_verbs::GidEntry;
use std::net::{IpAddr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GidTable {
    pub guid: u64,
    pub interface: Option<u32>,
}

impl GidTable {
    /// The host's table, for those who do not need its entry 0.
    pub const HOST: Self = Self { guid: 0, interface: None };
}

impl View {
    /// As on Linux, the link-local address has index 0, and any other takes the first free one.
    pub(super) fn number_on_interface(&mut self, address: Address) {
        let is_link_local = matches!(address.ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        let mut indices = u8::from(!is_link_local)..=u8::MAX;
        let free =
            indices.find(|index| self.on_interface(address.interface, (*index).into()).is_none());
        self.indices_on_interface.extend(free.map(|index| (address, index)));
    }

    fn on_interface(&self, interface: u32, index: u32) -> Option<Address> {
        let mut all = self.indices_on_interface.iter();
        all.find(|(it, own)| it.interface == interface && u32::from(**own) == index)
            .map(|(it, _)| *it)
    }

    /// The interface of a local address, and the address's index in that interface's own table.
    pub fn place_of(&self, host_index: u8) -> Option<(u32, u8)> {
        let address = self.address_at(host_index.into())?;
        Some((address.interface, *self.indices_on_interface.get(&address)?))
    }

    /// The address and the interface of an entry of the host's table.
    pub fn located(&self, host_index: u8) -> Option<(IpAddr, &Interface)> {
        let address = self.address_at(host_index.into())?;
        Some((address.ip, self.interface(address.interface)?))
    }

    pub fn interface_of(&self, ip: IpAddr) -> Option<u32> {
        Some(self.place_of(self.gid_index(ip, 0)?)?.0)
    }

    /// An entry of the host's table that is this one, or is at least on the same interface.
    pub fn host_index(&self, table: GidTable, index: u8) -> Option<u8> {
        let Some(interface) = table.interface else { return Some(index) };
        let any = || self.addresses.iter().flatten().copied().find(|it| it.interface == interface);
        self.gid_index(self.on_interface(interface, index.into()).or_else(any)?.ip, interface)
    }

    /// Where a table has a local address.
    pub fn index_in(&self, table: GidTable, ip: IpAddr) -> Option<u8> {
        let host_index = self.gid_index(ip, table.interface.unwrap_or(0))?;
        table.interface.map_or(Some(host_index), |_| Some(self.place_of(host_index)?.1))
    }

    /// The first address in a table that is of the same family as `like`.
    pub fn main_address(&self, table: GidTable, like: IpAddr) -> Option<IpAddr> {
        let is_in_table = |it: &&Address| table.interface.is_none_or(|own| own == it.interface);
        let mut ips = self.addresses.iter().flatten().filter(is_in_table).map(|it| it.ip);
        ips.find(|ip| ip.is_ipv4() == like.is_ipv4())
    }

    pub fn link_local_address(&self, interface: u32) -> Option<IpAddr> {
        self.on_interface(interface, 0).map(|address| address.ip)
    }

    fn entry(&self, table: GidTable, index: u32) -> Option<(Ipv6Addr, u32)> {
        let of_address = |address: Address| (gid_of(address.ip), address.interface);
        let default_on = |interface| (default_gid(table.guid), interface);
        match (table.interface, index) {
            (None, 0) => Some(default_on(self.address_at(0)?.interface)),
            (None, _) => self.address_at(index).map(of_address),
            (Some(own), 0) => Some(self.on_interface(own, 0).map_or(default_on(own), of_address)),
            (Some(own), _) => self.on_interface(own, index).map(of_address),
        }
    }

    pub fn gid_value(&self, table: GidTable, index: u32) -> Option<Ipv6Addr> {
        self.entry(table, index).map(|(gid, _)| gid)
    }

    pub fn gid(&self, table: GidTable, index: u32) -> Option<GidEntry> {
        let (gid, interface) = self.entry(table, index)?;
        let name = self.interface(interface).map_or("lo", |interface| &interface.name);
        Some(GidEntry { gid, interface, interface_name: name.to_owned() })
    }
}
