//! The host's addresses, which are the device's GIDs, and the routes from them.

use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};
use rustix::net::RecvFlags;
use softcm_os::descriptors::Hidden;
use softcm_os::netlink::{self, Address, Hop, Interface};
use softcm_sync::{Mutex, MutexGuard};
use softcm_verbs::GidEntry;
use softcm_verbs::limits::GID_TABLE_LEN;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

const MAX_CACHED_ROUTES: usize = 4096;
/// How long an address that has gone may still be found.
const RECENT: Duration = Duration::from_millis(1);
const LOOPBACK_INTERFACE: u32 = 1;

pub fn gid_of(ip: IpAddr) -> Ipv6Addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
}

/// GID 0 of a device, as on RoCE hardware: a link-local address made from its GUID.
pub fn default_gid(guid: u64) -> Ipv6Addr {
    Ipv6Addr::from(0xfe80 << 112 | u128::from(guid))
}

pub struct Network(Mutex<View>);

/// What the kernel last said.
pub struct View {
    /// Absent where netlink is forbidden. Only loopback is known then.
    changes: Option<Hidden>,
    is_stale: bool,
    checked: Instant,
    /// GIDs from index 1 on. An address keeps its index while it exists.
    addresses: Vec<Option<Address>>,
    interfaces: Vec<Interface>,
    routes: FxHashMap<IpAddr, Result<Hop>>,
}

impl Network {
    #[expect(clippy::new_without_default, reason = "it opens a socket")]
    pub fn new() -> Self {
        let (addresses, interfaces, routes) = Default::default();
        Self(Mutex::new(View {
            changes: netlink::watch().ok(),
            is_stale: true,
            checked: Instant::now(),
            addresses,
            interfaces,
            routes,
        }))
    }

    /// Up to date as of this call.
    pub fn view(&self) -> MutexGuard<'_, View> {
        let mut view = self.0.lock();
        while let Some(changes) = &view.changes
            && matches!(
                rustix::net::recv(changes, &mut [0; 1], RecvFlags::DONTWAIT),
                Ok(_) | Err(Errno::NOBUFS)
            )
        {
            view.is_stale = true;
        }
        if view.is_stale {
            view.refresh();
        }
        view.checked = Instant::now();
        view
    }

    /// Looks something up. What is found in a recent view costs no system call.
    pub fn find<T>(&self, look: impl Fn(&View) -> Option<T>) -> Option<T> {
        let view = self.0.lock();
        let found = (view.checked.elapsed() < RECENT).then(|| look(&view)).flatten();
        drop(view);
        found.or_else(|| look(&self.view()))
    }

    /// The GID index of a local address. A `scope` of 0 is any.
    pub fn gid_index(&self, ip: IpAddr, scope: u32) -> Option<u8> {
        self.find(|view| view.gid_index(ip, scope))
    }
}

impl View {
    fn refresh(&mut self) {
        let mut current = Vec::new();
        self.is_stale = false;
        match netlink::addresses().and_then(|addresses| Ok((addresses, netlink::interfaces()?))) {
            Ok((addresses, interfaces)) => (current, self.interfaces) = (addresses, interfaces),
            Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => {
                self.is_stale = true;
                current.extend(self.addresses.iter().flatten());
            }
            Err(_) => {}
        }
        self.place(current);
        self.routes.clear();
    }

    /// Gives indices to as many of the host's addresses as fit beside loopback's.
    fn place(&mut self, mut current: Vec<Address>) {
        let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]
            .map(|ip| Address { ip, interface: LOOPBACK_INTERFACE });
        current.retain(|address| !loopback.contains(address));
        current.sort_by_key(|address| !self.addresses.contains(&Some(*address)));
        current.truncate(GID_TABLE_LEN as usize - 1 - loopback.len());
        // Loopback works even while its interface is down. GID 1 is the main IPv4 address, which is
        // what programs expect of Soft-RoCE.
        current.extend(loopback);
        current.sort_by_key(|address| (address.ip.is_ipv6(), address.ip.is_loopback()));
        for entry in &mut self.addresses {
            entry.take_if(|address| !current.contains(address));
        }
        for address in current.into_iter().map(Some) {
            if !self.addresses.contains(&address) {
                match self.addresses.iter_mut().find(|entry| entry.is_none()) {
                    Some(free) => *free = address,
                    None => self.addresses.push(address),
                }
            }
        }
    }

    /// The GID index of a local address. All of 127.0.0.0/8 is local. A `scope` of 0 is any.
    pub fn gid_index(&self, ip: IpAddr, scope: u32) -> Option<u8> {
        let find = |ip| {
            self.addresses.iter().position(|entry| {
                entry
                    .is_some_and(|entry| entry.ip == ip && (scope == 0 || scope == entry.interface))
            })
        };
        let ip = ip.to_canonical();
        let position =
            find(ip).or_else(|| find(Ipv4Addr::LOCALHOST.into()).filter(|_| ip.is_loopback()))?;
        Some(position as u8 + 1)
    }

    /// Entry 0 belongs to the interface of entry 1.
    fn address_at(&self, index: u32) -> Option<Address> {
        *self.addresses.get(index.saturating_sub(1) as usize)?
    }

    /// The GID at `index` for the device with this GUID.
    pub fn gid_value(&self, guid: u64, index: u32) -> Option<Ipv6Addr> {
        let address = self.address_at(index)?;
        Some(if index == 0 { default_gid(guid) } else { gid_of(address.ip) })
    }

    pub fn gid(&self, guid: u64, index: u32) -> Option<GidEntry> {
        let (gid, interface) = (self.gid_value(guid, index)?, self.address_at(index)?.interface);
        let name = self.interface(interface).map_or("lo", |interface| &interface.name);
        Some(GidEntry { gid, interface, interface_name: name.to_owned() })
    }

    pub fn interface(&self, index: u32) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.index == index)
    }

    /// The first address of the same family as `like`.
    pub fn main_address(&self, like: IpAddr) -> Option<IpAddr> {
        self.addresses
            .iter()
            .flatten()
            .map(|address| address.ip)
            .find(|ip| ip.is_ipv4() == like.is_ipv4())
    }

    /// The same for the next hop to `destination` as [`netlink::knows_neighbour`].
    pub fn knows_neighbour(&mut self, destination: IpAddr) -> Option<bool> {
        let hop = self.route(destination).ok()?;
        netlink::knows_neighbour(hop.router.unwrap_or(destination), hop.interface)
    }

    pub fn route(&mut self, destination: IpAddr) -> Result<Hop> {
        if self.routes.len() >= MAX_CACHED_ROUTES {
            self.routes.clear();
        }
        let hop = *self.routes.entry(destination).or_insert_with(|| netlink::route(destination));
        if matches!(hop, Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM)) {
            self.routes.remove(&destination);
        }
        hop
    }
}

#[test]
fn loopback_and_known_addresses_keep_their_gids_on_a_crowded_host() {
    let address =
        |number: u32| Address { ip: Ipv4Addr::from(10 << 24 | number).into(), interface: 2 };
    let network = Network::new();
    let mut view = network.0.lock();
    view.place((500..900).map(address).collect());
    view.place((0..900).map(address).collect());
    let ips =
        [address(500).ip, Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), address(0).ip];
    assert_eq!(ips.map(|ip| view.gid_index(ip, 0)), [Some(1), Some(253), Some(254), None]);
}
