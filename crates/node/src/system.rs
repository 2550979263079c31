//! What differs for the connection manager when the devices are the machine's own.

use crate::common::Common;
use crate::{CmHost, Node};
use rustix::event::{EventfdFlags, eventfd};
use softcm_abi::{Errno, Mtu};
use softcm_fabric::announce;
use softcm_fabric::system::DeviceNews;
use softcm_os::descriptors::Hidden;
use softcm_os::udp;
use softcm_verbs::Plug;
use std::net::IpAddr;
use std::time::Duration;

impl Node {
    /// Acts on the devices that the machine has gained or lost. Hold none of the node's locks.
    #[inline]
    pub(crate) fn follow_system(&self) {
        if let Some(news) = &self.cm_host.common.device_news {
            // A command must not pass another thread that has taken the news and not yet acted on it.
            self.apply_system_news(&news.lock());
        }
    }

    #[cold]
    fn apply_system_news(&self, news: &DeviceNews) {
        let registry = self.registry();
        if news.take() {
            let epoch = registry.device_epoch();
            // What fails is tried again at the next news.
            let _ = registry.mirror_system();
            if registry.device_epoch() != epoch {
                announce(registry, Duration::ZERO);
            }
        }
    }
}

impl Common {
    /// The machine's device for an entry of the host's table, with its GID index and its MTU.
    pub(crate) fn system_entry(&self, host_index: u8) -> Option<(Plug, u8, Mtu)> {
        let (address, interface) =
            self.network.find(|view| view.located(host_index).map(|(ip, on)| (ip, on.clone())))?;
        let found = self.registry.system_entry(address, &interface.name);
        let mut known = self.system_entries.lock();
        known.extend(found.map(|entry| (address, entry)));
        // The table is in sysfs, and on Linux an id needs no descriptor.
        let lacks_descriptors = || eventfd(0, EventfdFlags::CLOEXEC).is_err();
        let last = || {
            known.get(&address).filter(|it| lacks_descriptors() && self.registry.is_plugged(it.0))
        };
        let (plug, index) = found.or_else(|| last().copied())?;
        Some((plug, index, softcm_roce::largest_mtu(&interface).ok()?))
    }
}

impl CmHost {
    /// Our address on the network, if `other` is one of this host's that another fabric may have.
    pub(crate) fn own_address_beside(&self, other: IpAddr) -> Option<IpAddr> {
        let own = self
            .common
            .endpoint?
            .only_address()
            .filter(|_| self.common.registry.mirrors_system())?;
        (own != other && own.is_ipv4() == other.is_ipv4() && !other.is_multicast()).then_some(own)
    }

    /// A real device gets a group's datagrams only while its host is a member.
    pub(crate) fn join_on_network(
        &self,
        source: IpAddr,
        group: IpAddr,
    ) -> Result<Option<Hidden>, Errno> {
        let is_due = self.common.registry.mirrors_system() && group.is_multicast();
        let interface =
            self.common.network.find(|view| view.interface_of(source)).filter(|_| is_due);
        Ok(interface.map(|on| Hidden::open(|| udp::join_group(group, on))).transpose()?)
    }
}
