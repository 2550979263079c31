//! The host's addresses, which are the device's GIDs, and the routes from them.

mod gid_tables;

pub use gid_tables::GidTable;

use crate::interfaces::{Interfaces, LOOPBACK_INTERFACE};
use crate::registry::GidIndices;
use crate::{Poller, Registry, Settings, Source};
use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};
use softcm_os::descriptors::Hidden;
use softcm_os::netlink::{self, Address, Hop, Interface, News};
use softcm_sync::atomic::AtomicBool;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_sync::{Arc, Mutex, MutexGuard};
use softcm_verbs::LinkState;
use softcm_verbs::limits::GID_TABLE_LEN;
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const MAX_CACHED_ROUTES: usize = 4096;
/// How long an address that has gone may still be found.
const RECENT: Duration = Duration::from_millis(1);
const MAX_ADDRESSES: usize = GID_TABLE_LEN as usize - 1;
/// These work even while their interface is down.
const LOOPBACK: [Address; 2] = [
    Address { ip: IpAddr::V4(Ipv4Addr::LOCALHOST), interface: LOOPBACK_INTERFACE },
    Address { ip: IpAddr::V6(Ipv6Addr::LOCALHOST), interface: LOOPBACK_INTERFACE },
];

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

/// Something that the process's devices have yet to act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetworkChange {
    /// An entry that concerns the port has come or gone.
    GidTable,
    GidRemoved(Ipv6Addr),
    /// An interface under the port, with these GIDs, has a new state.
    Link(LinkState, LinkGids),
    PortLink(LinkState),
    /// The interface with this index has gained or lost an address.
    InterfaceGids(u32),
    InterfaceLink(u32, LinkState),
}

/// The GIDs of one interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkGids {
    addresses: Vec<Ipv6Addr>,
    has_default_gid: bool,
}

impl LinkGids {
    /// `guid` is the device's.
    pub fn contains(&self, guid: u64, gid: Ipv6Addr) -> bool {
        self.addresses.contains(&gid) || self.has_default_gid && gid == default_gid(guid)
    }
}

pub struct Network {
    view: Mutex<View>,
    has_changes: AtomicBool,
    /// Woken when another thread finds a change.
    poller: OnceLock<Arc<Poller>>,
    pub settings: Settings,
}

/// What the kernel last said.
pub struct View {
    /// Absent where netlink is forbidden. Only loopback is known then.
    news: Option<Hidden>,
    is_stale: bool,
    checked: Option<Instant>,
    /// GIDs from index 1 on. An address keeps its index while it exists.
    addresses: Vec<Option<Address>>,
    /// Each address's index in the table of a device that belongs to its interface.
    indices_on_interface: FxHashMap<Address, u8>,
    /// Whether changes are reported for such devices too.
    follows_each_interface: bool,
    shared_indices: Option<GidIndices>,
    /// The latest addresses to have gone.
    departed: VecDeque<IpAddr>,
    interfaces: Interfaces,
    port_link: LinkState,
    changes: Vec<NetworkChange>,
    routes: FxHashMap<IpAddr, Result<Hop>>,
}

impl Network {
    #[expect(clippy::new_without_default, reason = "it opens a socket")]
    pub fn new() -> Self {
        Self {
            view: Mutex::new(View::new(netlink::watch().ok())),
            has_changes: AtomicBool::new(false),
            poller: OnceLock::new(),
            settings: Settings::open(),
        }
    }

    /// With the GID indices that the fabric's other processes have.
    pub fn of_fabric(registry: &Registry) -> Self {
        let network = Self::new();
        network.view.lock().shared_indices = Some(registry.gid_indices());
        network
    }

    /// From now on `poller` wakes for news, as [`Source::Network`], and for changes that others find.
    pub fn report_to(&self, poller: &Arc<Poller>) -> Result<()> {
        self.poller.get_or_init(|| poller.clone());
        self.view.lock().news.iter().try_for_each(|news| poller.watch(news, Source::Network))
    }

    /// Up to date as of this call.
    pub fn view(&self) -> MutexGuard<'_, View> {
        let mut view = self.view.lock();
        view.catch_up();
        self.report_changes(&view);
        view
    }

    fn report_changes(&self, view: &View) {
        if !view.changes.is_empty() && !self.has_changes.swap(true, SeqCst) {
            self.poller.get().inspect(|poller| poller.kick());
        }
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        self.has_changes.load(SeqCst)
    }

    /// Oldest first.
    pub fn take_changes(&self) -> Vec<NetworkChange> {
        let mut view = self.view.lock();
        self.has_changes.store(false, SeqCst);
        std::mem::take(&mut view.changes)
    }

    /// Looks something up. What is found in a recent view costs no system call.
    pub fn find<T>(&self, look: impl Fn(&View) -> Option<T>) -> Option<T> {
        let view = self.view.lock();
        let found = view.checked.filter(|at| at.elapsed() < RECENT).and_then(|_| look(&view));
        drop(view);
        found.or_else(|| look(&self.view()))
    }

    /// The GID index of a local address. A `scope` of 0 is any.
    pub fn gid_index(&self, ip: IpAddr, scope: u32) -> Option<u8> {
        self.find(|view| view.gid_index(ip, scope))
    }

    /// The program uses this entry of the GID table, so the port now follows its interface. Returns
    /// the state of that interface.
    pub fn use_gid(&self, index: u8) -> LinkState {
        let mut view = self.view.lock();
        let link = view.use_gid(index);
        self.report_changes(&view);
        link
    }

    /// Whether either address was the host's and has gone, or is on an interface that is down.
    pub fn is_cut_off(&self, one: IpAddr, other: IpAddr) -> bool {
        let is_so = |view: &View| view.is_cut_off(one) || other != one && view.is_cut_off(other);
        let seems_so = is_so(&self.view.lock());
        seems_so && is_so(&self.view())
    }

    /// For packets to this host that leave from this entry of the GID table.
    pub fn hop_limit(&self, index: u8) -> u8 {
        match self.view.lock().address_at(index.into()) {
            // The kernel routes its own addresses through loopback.
            Some(address) if address.ip.is_ipv6() => Settings::ipv6_hop_limit("lo"),
            _ => self.settings.ipv4_hop_limit(),
        }
    }

    /// The same for packets to another host.
    pub fn remote_hop_limit(&self, index: u8) -> u8 {
        let view = self.view.lock();
        let ipv6 = view.address_at(index.into()).filter(|address| address.ip.is_ipv6());
        match ipv6.and_then(|address| view.interface(address.interface)) {
            Some(interface) => Settings::ipv6_hop_limit(&interface.name),
            None => self.settings.ipv4_hop_limit(),
        }
    }
}

impl View {
    fn new(news: Option<Hidden>) -> Self {
        Self {
            news,
            is_stale: true,
            checked: None,
            addresses: Vec::new(),
            indices_on_interface: FxHashMap::default(),
            follows_each_interface: false,
            shared_indices: None,
            departed: VecDeque::new(),
            interfaces: Interfaces::default(),
            port_link: LinkState::Up,
            changes: Vec::new(),
            routes: FxHashMap::default(),
        }
    }

    /// News is taken in order, so that even the briefest outage is seen.
    fn catch_up(&mut self) {
        let mut all = Vec::new();
        while let Some(news) = &self.news
            && netlink::take_news(news, |news| all.push(news)) == Err(Errno::NOBUFS)
        {
            self.is_stale = true;
        }
        // The first view is no change from anything.
        let is_first = self.checked.is_none();
        all.into_iter().filter(|_| !is_first).for_each(|news| self.take(news));
        if self.is_stale {
            self.refresh();
        }
        if is_first {
            self.changes.retain(|change| matches!(change, NetworkChange::PortLink(_)));
        }
        self.checked = Some(Instant::now());
    }

    fn take(&mut self, news: News) {
        match news {
            News::AddressAdded(address) => self.add(address),
            News::AddressRemoved(address) => {
                // An address that found no room may have some now.
                self.is_stale |= self.addresses.iter().flatten().count() == MAX_ADDRESSES;
                self.remove(address);
            }
            News::Interface(interface) => self.update_interface(interface),
            News::InterfaceRemoved(interface) => self.remove_interface(interface.index),
            News::Other => {}
        }
        self.review_port();
        self.routes.clear();
    }

    fn refresh(&mut self) {
        self.is_stale = false;
        match netlink::addresses().and_then(|addresses| Ok((addresses, netlink::interfaces()?))) {
            Ok((addresses, interfaces)) => {
                let mut gone = self.interfaces.indices();
                gone.retain(|index| !interfaces.iter().any(|interface| interface.index == *index));
                interfaces.into_iter().for_each(|interface| self.update_interface(interface));
                self.place(addresses);
                gone.into_iter().for_each(|index| self.remove_interface(index));
            }
            Err(errno) => {
                self.is_stale = matches!(errno, Errno::MFILE | Errno::NFILE | Errno::NOMEM);
                self.place(self.addresses.iter().flatten().copied().collect());
            }
        }
        self.review_port();
        self.routes.clear();
    }

    /// Gives indices to as many of the host's addresses as fit beside loopback's.
    fn place(&mut self, mut current: Vec<Address>) {
        current.retain(|address| !LOOPBACK.contains(address));
        current.sort_by_key(|address| !self.addresses.contains(&Some(*address)));
        current.truncate(MAX_ADDRESSES - LOOPBACK.len());
        // GID 1 is the main IPv4 address, which is what programs expect of Soft-RoCE.
        current.extend(LOOPBACK);
        current.sort_by_key(|Address { ip, interface }| {
            (ip.is_ipv6(), self.interfaces.link_of(*interface), ip.is_loopback())
        });
        let known = self.addresses.iter().flatten().copied();
        let gone: Vec<_> = known.filter(|address| !current.contains(address)).collect();
        gone.into_iter().for_each(|address| self.remove(address));
        if self.addresses.is_empty() {
            for &address in &current {
                let shared = self.shared_indices.as_ref().and_then(|it| it.position_of(address));
                shared.inspect(|position| self.add_at(*position, address));
            }
        }
        current.into_iter().for_each(|address| self.add(address));
    }

    /// An address takes the first free index.
    fn add(&mut self, address: Address) {
        if self.addresses.contains(&Some(address)) {
            return;
        }
        let free = self.addresses.iter().position(Option::is_none).unwrap_or(self.addresses.len());
        if free < MAX_ADDRESSES {
            self.add_at(free, address);
        }
    }

    fn set(&mut self, position: usize, address: Option<Address>) {
        self.addresses.resize(self.addresses.len().max(position + 1), None);
        self.addresses[position] = address;
        self.shared_indices.as_ref().inspect(|shared| shared.set(position, address));
    }

    fn add_at(&mut self, position: usize, address: Address) {
        self.set(position, Some(address));
        self.number_on_interface(address);
        self.departed.retain(|ip| *ip != address.ip);
        self.interfaces.note_address(address);
        self.note_gid_change(address);
    }

    fn remove(&mut self, address: Address) {
        let position = self.addresses.iter().position(|entry| *entry == Some(address));
        let Some(position) = position.filter(|_| !LOOPBACK.contains(&address)) else { return };
        self.set(position, None);
        self.indices_on_interface.remove(&address);
        if self.gid_index(address.ip, 0).is_none() {
            self.departed.truncate(MAX_ADDRESSES);
            self.departed.push_front(address.ip);
            self.changes.push(NetworkChange::GidRemoved(gid_of(address.ip)));
        }
        self.note_gid_change(address);
    }

    fn note_for_interface(&mut self, change: NetworkChange) {
        self.changes.extend(self.follows_each_interface.then_some(change));
    }

    fn note_gid_change(&mut self, address: Address) {
        self.note_for_interface(NetworkChange::InterfaceGids(address.interface));
        if self.interfaces.is_under_port(address.interface) {
            self.changes.push(NetworkChange::GidTable);
        }
    }

    fn update_interface(&mut self, interface: Interface) {
        let index = interface.index;
        let before = self.interfaces.link_of(index);
        self.interfaces.update(interface);
        let link = self.interfaces.link_of(index);
        if link != before {
            self.note_for_interface(NetworkChange::InterfaceLink(index, link));
        }
        // An unused port that stays up has lost nothing.
        let matters = link == LinkState::Up || self.interfaces.port_link() != LinkState::Up;
        if link != before && matters && self.interfaces.is_under_port(index) {
            let addresses = self.addresses.iter().flatten().filter(|it| it.interface == index);
            let gids = LinkGids {
                addresses: addresses.map(|address| gid_of(address.ip)).collect(),
                has_default_gid: self.address_at(0).is_some_and(|it| it.interface == index),
            };
            self.changes.push(NetworkChange::Link(link, gids));
        }
    }

    fn remove_interface(&mut self, index: u32) {
        let addresses = self.addresses.iter().flatten().copied();
        let orphans: Vec<_> = addresses.filter(|address| address.interface == index).collect();
        orphans.into_iter().for_each(|address| self.remove(address));
        self.interfaces.remove(index);
        self.note_for_interface(NetworkChange::InterfaceLink(index, LinkState::Disabled));
    }

    fn review_port(&mut self) {
        let link = self.interfaces.port_link();
        if std::mem::replace(&mut self.port_link, link) != link {
            self.changes.push(NetworkChange::PortLink(link));
        }
    }

    fn use_gid(&mut self, index: u8) -> LinkState {
        let Some(address) = self.address_at(index.into()) else { return LinkState::Up };
        if self.interfaces.note_use(address.interface) {
            self.review_port();
        }
        self.interfaces.link_of(address.interface)
    }

    fn is_cut_off(&self, ip: IpAddr) -> bool {
        match self.gid_index(ip, 0).and_then(|index| self.address_at(index.into())) {
            Some(address) => self.interfaces.link_of(address.interface) != LinkState::Up,
            None => self.departed.contains(&ip.to_canonical()),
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

    /// Entry 0 belongs to the interface of the first address.
    fn address_at(&self, index: u32) -> Option<Address> {
        match index.checked_sub(1) {
            Some(position) => *self.addresses.get(position as usize)?,
            None => self.addresses.iter().flatten().next().copied(),
        }
    }

    /// Changes of this interface are reported from now on. Returns the state that they start from.
    pub fn follow_interface(&mut self, index: u32) -> LinkState {
        self.follows_each_interface = true;
        self.interface(index).map_or(LinkState::Disabled, |_| self.interfaces.link_of(index))
    }

    pub fn interface_named(&self, name: &str) -> Option<&Interface> {
        let mut all = self.interfaces.indices().into_iter().filter_map(|it| self.interface(it));
        all.find(|interface| interface.name == name)
    }

    pub fn interface(&self, index: u32) -> Option<&Interface> {
        self.interfaces.get(index)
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

#[cfg(test)]
mod tests;
