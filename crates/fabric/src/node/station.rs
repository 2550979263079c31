//! The verbs engine's host: the program's memory on one side, the links on the other.

use super::attention::Attention;
use super::base::Base;
use crate::link::{Links, Record};
use crate::network::default_gid;
use crate::poller::Source;
use crate::registry::ProcessId;
use crate::roce::Port;
use crate::shared::published::Withdrawn;
use crate::sys::{guest, memory};
use rustix::io::Errno;
use softcm_abi::{Mtu, QpState, QpType, ibv_ah_attr};
use softcm_sync::Arc;
use softcm_verbs::{
    Advert, AtomicOp, Error, Fault, Flags, Grant, Header, Host, Incident, Part, Path, Plug, Qpn,
    Refused, Result, Route, Transfer,
};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;
use zerocopy::IntoBytes;

/// The part of a node that lives under the engine's lock.
pub struct Station {
    pub(super) base: Arc<Base>,
    pub(super) links: Links,
    pub(super) attention: Attention,
    pub(super) roce: Option<Box<Port>>,
    groups: u32,
}

pub(super) fn host_error(errno: Errno) -> Error {
    Error::Host(errno.raw_os_error())
}

impl Station {
    pub(super) fn new(base: Arc<Base>, roce: Option<Box<Port>>) -> rustix::io::Result<Self> {
        if let Some(port) = &roce {
            base.poller.watch(&port.socket, Source::Socket)?;
            port.gateway
                .iter()
                .try_for_each(|gateway| base.poller.watch(gateway, Source::Gateway))?;
        }
        let attention = Attention::new(base.registry.alarm_of(base.id));
        let links = Links::new(base.id, base.registry.clone(), base.poller.clone())?;
        Ok(Self { links, attention, roce, groups: 0, base })
    }

    fn is_local(&self, gid: Ipv6Addr) -> bool {
        self.base.network.gid_index(gid.into(), 0).is_some()
            || self.base.registry.devices().any(|device| default_gid(device.guid) == gid)
    }

    /// Makes a route to another host.
    fn reach(&mut self, source: IpAddr, destination: IpAddr) -> rustix::io::Result<()> {
        self.base.network.view().route(destination)?;
        let can_send = |port: &&mut Box<Port>| {
            port.endpoint.address == source && source.is_ipv4() == destination.is_ipv4()
        };
        // Off the network, it is as if Linux asked for the neighbour in vain.
        self.roce.as_mut().filter(can_send).ok_or(Errno::TIMEDOUT)?.meet(destination);
        Ok(())
    }

    /// A member whose ring is full misses the datagram.
    fn send_to_groups(
        &mut self,
        header: &Header,
        payload: &[Part<'_>],
    ) -> std::result::Result<(), Refused> {
        for member in self.base.registry.multicast_receivers() {
            if let Ok(outbound) = self.links.outbound(member)
                && outbound.send(Record::PACKET, header.as_bytes(), payload) == Err(Refused::Fault)
            {
                return Err(Refused::Fault);
            }
        }
        Ok(())
    }
}

impl Host for Station {
    fn now(&self) -> Duration {
        self.base.now()
    }

    fn wake_at(&mut self, deadline: Duration) {
        self.base.wake_at(&self.base.verbs_deadline, deadline);
    }

    fn interruptibly<T>(wait: impl FnOnce() -> T) -> T {
        guest::interruptibly(wait)
    }

    #[inline(always)]
    fn write(&mut self, address: u64, bytes: &[u8]) -> std::result::Result<(), Fault> {
        // SAFETY: the engine has checked the range against a key that allows writing.
        unsafe { memory::write_registered(address, bytes) }
    }

    fn atomic(&mut self, address: u64, op: AtomicOp) -> std::result::Result<u64, Fault> {
        // SAFETY: the engine has checked the word's key and alignment.
        unsafe { memory::atomic(address, op) }
    }

    fn claim_qpn_block(&mut self) -> Result<Qpn> {
        let first = self.base.registry.claim_qpn_block(self.base.id).map_err(host_error)?;
        if let Some(port) = &mut self.roce {
            port.own_block(first);
        }
        Ok(first)
    }

    fn port_mtu(&self, _device: Plug) -> Mtu {
        self.base.port_mtu()
    }

    fn resolve(&mut self, device: Plug, address: &ibv_ah_attr) -> Result<Path> {
        let grh = &address.grh;
        let guid = self.base.registry.guid_of(device).ok_or(Error::Removed)?;
        let source = self.base.network.find(|view| view.gid_value(guid, grh.sgid_index.into()));
        let source = source.ok_or(host_error(Errno::NODATA))?;
        let destination = Ipv6Addr::from(grh.dgid.0);
        if destination.is_unspecified() {
            return Err(Error::Invalid);
        }
        if !Path::is_multicast(destination) && !self.is_local(destination) {
            self.reach(source.to_canonical(), destination.to_canonical()).map_err(host_error)?;
        }
        Ok(Path {
            source,
            destination,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            flow_label: grh.flow_label,
        })
    }

    #[inline]
    fn route(&mut self, path: &Path, qp: Qpn) -> Route {
        if let Some(route) = self.roce.as_ref().and_then(|port| port.route(path.destination)) {
            return route;
        }
        let Some(owner) = self.base.registry.qpn_owner(qp) else { return Route::Nowhere };
        // The link also shows the peer our keys, which it may want before we send anything.
        let _ = self.links.connect(owner);
        Route::Local(owner.0)
    }

    fn subscribe(&mut self, _group: Ipv6Addr, member: bool) -> Result<()> {
        self.groups = if member { self.groups + 1 } else { self.groups - 1 };
        self.base.registry.set_wants_multicast(self.base.id, self.groups > 0);
        Ok(())
    }

    #[inline(always)]
    fn send(
        &mut self,
        to: Route,
        header: &Header,
        payload: &[Part<'_>],
    ) -> std::result::Result<(), Refused> {
        match to {
            Route::Local(peer) => {
                let outbound = self.links.outbound(ProcessId(peer))?;
                match header.has(Flags::STREAMING) {
                    true => outbound.stream(Record::PACKET, header.as_bytes(), payload),
                    false => outbound.send(Record::PACKET, header.as_bytes(), payload),
                }
            }
            Route::Multicast => self.send_to_groups(header, payload),
            Route::Remote { .. } => {
                self.roce.as_mut().ok_or(Refused::Gone)?.send(to, header, payload, true)
            }
            Route::Nowhere => Err(Refused::Gone),
        }
    }

    #[inline]
    fn send_control(&mut self, to: Route, header: &Header, payload: &[u8]) {
        if let Route::Local(peer) = to {
            self.links.send_control(ProcessId(peer), Record::PACKET, header.as_bytes(), payload);
        } else if let Some(port) = &mut self.roce {
            // The requester asks again for what is lost.
            let _ = port.send(to, header, &[Part::Bytes(payload)], false);
        }
    }

    #[inline]
    fn can_transfer(&self, peer: Route) -> bool {
        matches!(peer, Route::Local(peer) if self.links.can_reach(ProcessId(peer)))
    }

    #[inline]
    fn transfer(&mut self, peer: Route, transfer: &Transfer<'_>) -> bool {
        let Route::Local(peer) = peer else { return false };
        // With no acknowledgements, only an empty ring shows that earlier packets have landed.
        let in_order = transfer.service == QpType::RC || self.links.is_drained(ProcessId(peer));
        in_order && self.links.transfer(ProcessId(peer), transfer)
    }

    fn note(&mut self, route: Route, incident: Incident) {
        if let (Route::Remote { .. }, Some(port)) = (route, &self.roce) {
            port.counters.add(incident, 1);
        }
    }

    fn qp_changed(&mut self, qp: Qpn, state: QpState) {
        self.base.lab.inspect(|lab| lab.qp_changed(qp, state));
    }

    fn time_scale(&self) -> u32 {
        self.base.lab.map_or(1, |lab| lab.time_scale())
    }

    fn publish_key(&mut self, grant: &Grant) {
        self.links.own.table.publish_key(grant);
    }

    fn withdraw_key(&mut self, key: u32) {
        self.links.withdraw(Withdrawn::Key(key));
    }

    fn publish_qp(&mut self, qp: Qpn, advert: &Advert) {
        self.links.own.table.publish_qp(qp, advert);
    }

    fn withdraw_qp(&mut self, qp: Qpn) {
        self.links.withdraw(Withdrawn::Qp(qp));
    }
}
