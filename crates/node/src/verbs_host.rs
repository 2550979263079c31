//! The verbs engine's host: the program's memory on one side, the links on the other.

mod counters;
mod groups;

use crate::common::Common;
use rustix::io::Errno;
use softcm_abi::{QpType, Span, ibv_ah_attr};
use softcm_fabric::ProcessId;
use softcm_fabric::Source;
use softcm_fabric::default_gid;
use softcm_fabric::registered;
use softcm_fabric::{Links, Record, View};
use softcm_hooks::{Hooks, Notice};
use softcm_os::guest;
use softcm_os::mapping::Mapping;
use softcm_roce::Port;
use softcm_shm::published::Withdrawn;
use softcm_shm::wake_policy::WakePolicy;
use softcm_sync::Arc;
use softcm_verbs::hot_path::rarely;
use softcm_verbs::{
    AtomicOp, Card, CopyMark, Error, Fault, Flags, Grant, Header, Host, Incident, Observation,
    Part, Path, Plug, PublishedQp, Qpn, Refused, Result, Route, Transfer,
};
use softcm_verbs::{Op, PortCounter};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;
use zerocopy::IntoBytes;

/// The part of a node that lives under the engine's lock.
pub struct VerbsHost {
    pub(crate) common: Arc<Common>,
    /// The same as in `common`, kept here to save each completion a load.
    hooks: Option<&'static dyn Hooks>,
    pub(crate) links: Links,
    pub(crate) wake_policy: WakePolicy<Mapping>,
    pub(crate) roce: Option<Box<Port>>,
    /// The interface of the packet from another host that the engine is now taking.
    pub(crate) arriving_by: Option<u32>,
    groups: groups::Groups,
    counters: counters::Counters,
}

impl VerbsHost {
    pub(crate) fn new(common: Arc<Common>, roce: Option<Box<Port>>) -> rustix::io::Result<Self> {
        if let Some(port) = &roce {
            common.poller.watch(&port.socket, Source::Socket)?;
            port.gateway
                .iter()
                .try_for_each(|gateway| common.poller.watch(gateway, Source::Gateway))?;
        }
        let wake_policy = WakePolicy::new(common.registry.alarm_of(common.id));
        let links = Links::new(common.id, common.registry.clone(), common.poller.clone())?;
        let counters = counters::Counters::open(common.registry.folder(), common.id);
        Ok(Self {
            hooks: common.hooks,
            links,
            wake_policy,
            roce,
            arriving_by: None,
            groups: Default::default(),
            counters,
            common,
        })
    }

    /// A link-local address is this host's only on the interface `scope`, unless that is 0.
    fn is_local(&self, gid: Ipv6Addr, scope: u32) -> bool {
        self.common.network.gid_index(gid.into(), scope).is_some()
            || self.common.registry.devices().any(|device| default_gid(device.guid) == gid)
    }

    /// Makes a route to another host, or to a group's members there.
    fn add_remote_route(
        &mut self,
        device: Plug,
        source: IpAddr,
        destination: IpAddr,
    ) -> Option<()> {
        let (common, port) = (&self.common, self.roce.as_mut()?);
        let is_on_network = match port.endpoint.only_address() {
            Some(own) => own == source && !destination.is_multicast(),
            None => common.registry.attachment_of(device).is_some(),
        };
        let can_send = is_on_network && source.is_ipv4() == destination.is_ipv4();
        let ends = common.ends(source, destination).filter(|_| can_send)?;
        port.add_route(ends, common.port(Some(device)).mtu);
        Some(())
    }

    #[inline(always)]
    fn count_sent(&mut self, header: &Header, outcome: std::result::Result<(), Refused>) {
        match outcome {
            Ok(()) | Err(Refused::Gone) => self.count(PortCounter::SentPackets),
            Err(Refused::Fault) => self.count(PortCounter::SendErrors),
            Err(Refused::Full) => {}
        }
        if outcome.is_ok() && header.op == Op::Send as u8 && header.has(Flags::LAST) {
            self.count(PortCounter::Sends);
        }
    }
}

impl Host for VerbsHost {
    fn now(&self) -> Duration {
        self.common.now()
    }

    fn wake_at(&mut self, deadline: Duration) {
        self.common.wake_at(&self.common.verbs_deadline, deadline);
    }

    fn interruptibly<T>(wait: impl FnOnce() -> T) -> T {
        guest::interruptibly(wait)
    }

    #[inline(always)]
    fn write(&mut self, to: Span, bytes: &[u8]) -> std::result::Result<(), Fault> {
        registered::write(to, bytes)
    }

    fn atomic(&mut self, word: Span, op: AtomicOp) -> std::result::Result<u64, Fault> {
        registered::atomic(word, op)
    }

    fn claim_qpn_block(&mut self) -> Result<Qpn> {
        let first = self.common.registry.claim_qpn_block(self.common.id)?;
        if let Some(port) = &mut self.roce {
            port.own_block(first);
        }
        Ok(first)
    }

    fn card(&self) -> Card {
        self.common.card
    }

    fn lock_limit(&self) -> Option<u64> {
        crate::card::lock_limit()
    }

    fn port(&self, device: Plug) -> softcm_verbs::Port {
        self.common.port(Some(device))
    }

    fn resolve(&mut self, device: Plug, address: &ibv_ah_attr) -> Result<Path> {
        let grh = &address.grh;
        let guid = self.common.registry.guid_of(device).ok_or(Error::Removed)?;
        let (table, index) = (self.common.registry.gid_table(guid), grh.sgid_index);
        let entry = |view: &View| {
            Some((view.gid_value(table, index.into())?, view.host_index(table, index)?))
        };
        let (source, host_index) = self.common.network.find(entry).ok_or(Errno::NODATA)?;
        let destination = Ipv6Addr::from(grh.dgid.0);
        if destination.is_unspecified() {
            return Err(Error::BadArgument("ah_attr.grh.dgid"));
        }
        Path::check_families(source, destination)?;
        self.common.open_path(device, host_index)?;
        let mut hop_limit = grh.hop_limit;
        let ends = (source.to_canonical(), destination.to_canonical());
        if Path::is_multicast(destination) {
            self.add_remote_route(device, ends.0, ends.1);
        } else {
            let network = &self.common.network;
            // Linux replaces the program's with the route's.
            hop_limit = network.hop_limit(host_index);
            let scope = (destination.is_unicast_link_local())
                .then(|| network.view().gid(table, index.into()))
                .flatten()
                .map_or(0, |entry| entry.interface);
            if !self.is_local(destination, scope) {
                self.common.network.view().route(ends.1)?;
                // Off the network, it is as if Linux asked for the neighbour in vain.
                self.add_remote_route(device, ends.0, ends.1).ok_or(Errno::TIMEDOUT)?;
            }
        }
        Ok(Path {
            source,
            destination,
            hop_limit,
            traffic_class: grh.traffic_class,
            flow_label: grh.flow_label,
        })
    }

    #[inline]
    fn route(&mut self, path: &Path, qp: Qpn) -> Route {
        if let Some(route) = self.roce.as_ref().and_then(|port| port.route(path)) {
            return route;
        }
        let Some(owner) = self.common.registry.qpn_owner(qp) else { return Route::Nowhere };
        // The link also shows the peer our keys, which it may want before we send anything.
        let _ = self.links.connect(owner);
        Route::Local(owner.0)
    }

    fn subscribe(&mut self, group: Ipv6Addr, member: bool) -> Result<()> {
        Ok(self.set_membership(group, member)?)
    }

    #[inline]
    fn reaches(&self, path: &Path, device: Plug) -> bool {
        let Common { registry, network, endpoint, .. } = &*self.common;
        let own = registry.attachment_of(device).map(|attachment| attachment.interface);
        match (self.arriving_by, own) {
            (None, None) => true,
            (None, Some(own)) => {
                let end = if Path::is_multicast(path.destination) {
                    path.source
                } else {
                    path.destination
                };
                network.find(|view| view.interface_of(end.into())).is_none_or(|it| it == own)
            }
            (Some(_), _) if registry.is_port_down(device) => false,
            (Some(_), None) => endpoint.is_some_and(|endpoint| endpoint.only_address().is_some()),
            (Some(interface), Some(own)) => interface == own,
        }
    }

    #[inline(always)]
    fn send(
        &mut self,
        to: Route,
        header: &Header,
        payload: &[Part<'_>],
    ) -> std::result::Result<(), Refused> {
        let sent = match to {
            Route::Local(peer) => {
                let outbound = self.links.outbound(ProcessId(peer))?;
                match header.has(Flags::STREAMING) {
                    true => outbound.stream(Record::PACKET, header.as_bytes(), payload),
                    false => outbound.send(Record::PACKET, header.as_bytes(), payload),
                }
            }
            _ => {
                // These are slow anyway. They get copies of the header, so that it can stay in registers.
                rarely();
                match to {
                    Route::Multicast => self.send_to_groups(&{ *header }, payload),
                    Route::Remote { .. } => self.roce.as_mut().ok_or(Refused::Gone)?.send(
                        to,
                        &{ *header },
                        payload,
                        true,
                    ),
                    _ => Err(Refused::Gone),
                }
            }
        };
        self.count_sent(header, sent);
        sent
    }

    #[inline]
    fn send_control(&mut self, to: Route, header: &Header, payload: &[u8]) {
        self.count(PortCounter::SentPackets);
        if let Route::Local(peer) = to {
            self.links.send_control(ProcessId(peer), Record::PACKET, header.as_bytes(), payload);
        } else if let Some(port) = &mut self.roce {
            // The requester asks again for what is lost.
            let _ = port.send(to, header, &[Part::Bytes(payload)], false);
        }
    }

    #[inline]
    fn can_transfer(&self, peer: Route) -> bool {
        matches!(peer, Route::Local(peer) if self.links.can_copy_with(ProcessId(peer)))
    }

    #[inline]
    fn is_drained(&self, peer: Route) -> bool {
        matches!(peer, Route::Local(peer) if self.links.is_drained(ProcessId(peer)))
    }

    #[inline]
    fn transfer(&mut self, peer: Route, transfer: &Transfer<'_>) -> bool {
        let Route::Local(peer) = peer else { return false };
        // With no acknowledgements, only an empty ring shows that earlier packets have landed.
        let in_order = transfer.service == QpType::RC || self.links.is_drained(ProcessId(peer));
        let copied = in_order && self.links.transfer(ProcessId(peer), transfer);
        if copied {
            self.count(PortCounter::SentPackets);
            self.count(PortCounter::ReceivedPackets);
        }
        copied
    }

    #[inline(always)]
    fn count(&mut self, counter: PortCounter) {
        self.counters.count(counter);
    }

    fn note(&mut self, route: Route, incident: Incident) {
        if let Some(counter) = PortCounter::of_incident(incident) {
            self.count(counter);
        }
        if let (Route::Remote { .. }, Some(port)) = (route, &self.roce) {
            port.counters.add(incident, 1);
        }
    }

    #[inline(always)]
    fn observe(&mut self, observation: Observation<'_>) {
        if let Some(counter) = PortCounter::of_observation(&observation) {
            self.count(counter);
        }
        if let Some(hooks) = self.hooks {
            hooks.notice(Notice::Verbs(observation));
        }
    }

    fn watches_memory(&self) -> bool {
        self.common.hooks.is_some_and(|hooks| hooks.watches_memory())
    }

    fn checksum(&self, memory: Span, so_far: u32) -> std::result::Result<u32, Fault> {
        registered::checksum(memory, so_far)
    }

    fn time_scale(&self) -> u32 {
        self.common.time_scale()
    }

    fn is_severed(&self, route: Route) -> bool {
        self.roce.as_ref().is_some_and(|port| port.is_severed(route, self.common.registry.folder()))
    }

    fn publish_key(&mut self, grant: &Grant) {
        self.links.own.table.publish_key(grant);
    }

    fn withdraw_key(&mut self, key: u32) {
        self.links.withdraw(Withdrawn::Key(key));
    }

    fn publish_qp(&mut self, qp: Qpn, published_qp: &PublishedQp) {
        self.links.own.table.publish_qp(qp, published_qp);
    }

    #[inline(always)]
    fn publish_copies(&mut self, qp: Qpn, mark: Option<CopyMark>) {
        self.links.own.table.publish_copies(qp, mark);
    }

    fn copies_of(&self, peer: Route, qp: Qpn) -> Option<CopyMark> {
        let Route::Local(peer) = peer else { return None };
        self.links.published_by(ProcessId(peer))?.table.copies_of(qp)
    }

    fn withdraw_qp(&mut self, qp: Qpn) {
        self.links.withdraw(Withdrawn::Qp(qp));
    }
}
