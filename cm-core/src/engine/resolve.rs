//! Address and route resolution.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use super::work::Work;
use super::{Engine, Key, PKEY};
use crate::handshake::timing;
use crate::host::{Checked, Interface, Refusal, Resolution};
use crate::{Address, Errno, Event, IbAddress, IdState, PathRecord, Result};

const FLOW_LABEL_MASK: u32 = 0xf_ffff;
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A resolution that waits for a neighbour's answer.
#[derive(Clone, Copy)]
pub(super) struct NeighbourWait {
    bound: Option<IpAddr>,
    destination: SocketAddr,
    began: Duration,
    timeout: Duration,
}

impl Engine {
    pub(crate) fn resolve_addr(
        &mut self,
        key: Key,
        source: Option<Address>,
        destination: Address,
        timeout: Duration,
    ) -> Checked<()> {
        // Linux heeds a destination's scope only when it has to choose the source itself.
        let chooses_source = source.is_none() && self.ids[key].state == IdState::Idle;
        let scope = destination.link().filter(|_| chooses_source).unwrap_or(0);
        if self.ids[key].state == IdState::AddrBound {
            self.ids[key].destination = Some(destination);
        } else {
            self.ids[key].require(&[IdState::Idle, IdState::AddrBound])?;
            let source = source.unwrap_or_else(|| destination.wildcard());
            // If the destination is in another family, Linux records only its port.
            let kept = match source.family() == destination.family() {
                true => destination,
                false => source.wildcard().with_port(self.ids[key].space, destination.port()),
            };
            self.bind(key, source, Some(kept))?;
        }
        let id = &self.ids[key];
        match (id.source, destination) {
            (Some(Address::Ip(source)), Address::Ip(destination))
                if source.is_ipv4() == destination.is_ipv4() =>
            {
                self.resolve_ip(key, source.ip(), destination, scope, timeout)?;
            }
            (Some(Address::Ib(_)), Address::Ib(destination)) => {
                self.resolve_gid(key, destination)?;
            }
            _ => return Err(Refusal::MixedFamilies { destination }),
        }
        self.set_state(key, IdState::AddrQuery);
        Ok(())
    }

    fn resolve_ip(
        &mut self,
        key: Key,
        source: IpAddr,
        mut destination: SocketAddr,
        scope: u32,
        timeout: Duration,
    ) -> Checked<()> {
        if Address::Ip(destination).is_mapped_v4() {
            return Err(Refusal::NoRoute(destination.into()));
        }
        let bound = Some(source).filter(|source| !source.is_unspecified());
        // As with sockets, the wildcard destination means this host.
        if destination.ip().is_unspecified() {
            destination.set_ip(bound.unwrap_or(match source {
                IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            }));
            self.ids[key].destination = Some(destination.into());
        }
        if let SocketAddr::V6(destination) = &mut destination {
            destination.set_scope_id(scope);
        }
        match self.host.resolve(bound, destination) {
            Resolution::Found { source, interface } => {
                self.queue(key, Work::Address(Ok(Some((source, interface)))));
            }
            Resolution::Failed(errno) => self.queue(key, Work::Address(Err(errno))),
            Resolution::Silent => self.start_timer(key, timeout),
            Resolution::Asking => {
                let began = self.host.now();
                self.await_neighbour(key, NeighbourWait { bound, destination, began, timeout });
            }
            Resolution::Refused(Errno::ENETUNREACH) => {
                return Err(Refusal::NoRoute(destination.into()));
            }
            Resolution::Refused(errno) => return Err(Refusal::Host(errno)),
        }
        Ok(())
    }

    fn await_neighbour(&mut self, key: Key, wait: NeighbourWait) {
        let waited = self.host.now().saturating_sub(wait.began);
        self.ids[key].neighbour_wait = Some(wait.into());
        let pause = waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.start_timer(key, pause.min(wait.timeout.saturating_sub(waited)));
    }

    /// The timer of an id that is resolving its address has run out.
    pub(super) fn expire_address(&mut self, key: Key) {
        let wait = self.ids[key].neighbour_wait.take();
        let resolution = wait.as_ref().map(|it| self.host.resolve_again(it.bound, it.destination));
        let outcome = match (resolution, wait) {
            (Some(Resolution::Found { source, interface }), _) => Ok(Some((source, interface))),
            (Some(Resolution::Failed(errno) | Resolution::Refused(errno)), _) => Err(errno),
            (_, Some(wait)) if self.host.now().saturating_sub(wait.began) < wait.timeout => {
                return self.await_neighbour(key, *wait);
            }
            _ => Err(Errno::ETIMEDOUT),
        };
        self.queue(key, Work::Address(outcome));
    }

    /// Finds a device but no network interface, so the route can never be resolved.
    fn resolve_gid(&mut self, key: Key, destination: IbAddress) -> Checked<()> {
        let no_device = Refusal::NoDeviceHas(destination.into());
        let device = if Address::Ib(destination).is_wildcard() {
            self.devices.first().copied().ok_or(no_device)?
        } else if destination.pkey | 0x8000 == PKEY {
            let interface = self.host.interface(destination.gid.ip(), 0).or(Err(no_device))?;
            self.device(interface.device).ok_or(no_device)?
        } else {
            return Err(no_device);
        };
        let id = &mut self.ids[key];
        id.device = Some(device);
        if let Some(Address::Ib(source)) = &mut id.source {
            source.gid = destination.gid;
        }
        self.queue(key, Work::Address(Ok(None)));
        Ok(())
    }

    pub(super) fn finish_address(
        &mut self,
        key: Key,
        outcome: Result<Option<(IpAddr, Interface)>>,
    ) -> Event<Key> {
        let attached = outcome.and_then(|found| match found {
            Some((source, interface)) => {
                self.attach(key, source, interface).map_err(Refusal::errno)
            }
            None => Ok(()),
        });
        let (state, event) = match attached {
            Ok(()) => (IdState::AddrResolved, Event::AddrResolved),
            Err(errno) => (IdState::AddrBound, Event::AddrError(errno)),
        };
        self.update_claim(key);
        self.set_state(key, state);
        event
    }

    /// The device is looked up only now, since it may have gone while the work waited.
    fn attach(&mut self, key: Key, source: IpAddr, interface: Interface) -> Checked<()> {
        if self.ids[key].device.is_some() {
            return Ok(());
        }
        let device = self.device_for(self.ids[key].space, interface, (source, 0).into())?;
        let id = &mut self.ids[key];
        (id.device, id.interface) = (Some(device), Some(interface));
        if let Some(Address::Ip(address)) = &mut id.source {
            address.set_ip(source);
        }
        Ok(())
    }

    /// The two ends and the interface of an id whose address is resolved.
    fn ends(&self, key: Key) -> Checked<(SocketAddr, SocketAddr, Interface)> {
        let id = &self.ids[key];
        id.require(&[IdState::AddrResolved])?;
        match (id.source, id.destination, id.interface) {
            (Some(Address::Ip(source)), Some(Address::Ip(destination)), Some(interface)) => {
                Ok((source, destination, interface))
            }
            _ => Err(Refusal::NoNetworkInterface),
        }
    }

    pub(crate) fn resolve_route(&mut self, key: Key, timeout: Duration) -> Checked<()> {
        if timeout.is_zero() {
            return Err(Refusal::ZeroTimeout);
        }
        let (source, destination, interface) = self.ends(key)?;
        let outcome = self.host.check_route(source, destination);
        let id = &mut self.ids[key];
        id.path = outcome.is_ok().then(|| PathRecord {
            source: source.ip().into(),
            destination: destination.ip().into(),
            flow_label: flow_label(source, destination),
            hop_limit: interface.hop_limit,
            traffic_class: id.options.type_of_service,
            mtu: interface.mtu,
            packet_lifetime: match id.options.ack_timeout {
                None | Some(0) => timing::PACKET_LIFETIME,
                Some(round_trip) => round_trip - 1,
            },
            ..PathRecord::default()
        });
        self.set_state(key, IdState::RouteQuery);
        self.queue(key, Work::Route(outcome));
        Ok(())
    }

    pub(super) fn finish_route(&mut self, key: Key, outcome: Result<()>) -> Event<Key> {
        let (state, event) = match outcome {
            Ok(()) => (IdState::RouteResolved, Event::RouteResolved),
            Err(errno) => (IdState::AddrResolved, Event::RouteError(errno)),
        };
        self.set_state(key, state);
        event
    }

    pub(crate) fn set_path(&mut self, key: Key, path: PathRecord) -> Checked<()> {
        self.ends(key)?;
        self.ids[key].path = Some(path);
        self.set_state(key, IdState::RouteResolved);
        self.queue(key, Work::Notice(Event::RouteResolved));
        Ok(())
    }
}

/// The caller's own label, or one that spreads connections over a network's paths.
fn flow_label(source: SocketAddr, destination: SocketAddr) -> u32 {
    match source {
        SocketAddr::V6(source) if source.flowinfo() & FLOW_LABEL_MASK != 0 => {
            source.flowinfo() & FLOW_LABEL_MASK
        }
        _ => (u32::from(source.port()) * 31 + u32::from(destination.port())) & FLOW_LABEL_MASK,
    }
}
