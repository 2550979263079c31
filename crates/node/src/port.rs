//! The state of each device's port, and what a change of it or of the GID table does.
//!
//! A port is down if the registry has an outage on it, or if the host's link under it is down.

use crate::common::Common;
use crate::devices::Known;
use crate::{Node, receive};
use rustix::io::Errno;
use softcm_abi::EventType;
use softcm_cm_core::host::Envelope;
use softcm_fabric::{DeviceEntry, NetworkChange};
use softcm_verbs::{LinkState, Path, Plug, Port};
use std::net::IpAddr;
use std::time::Duration;

/// A port as its contexts were last told of it.
#[derive(Clone, Copy)]
pub(crate) struct PortStatus {
    link: LinkState,
    downings: u64,
}

impl Node {
    /// Up to date as of this call. Hold none of the node's locks.
    pub fn port_of(&self, device: &DeviceEntry) -> Port {
        self.port_with(self.status_of(device.plug))
    }

    /// The same. A device that has been removed is down.
    pub fn port_of_plug(&self, plug: Plug) -> Port {
        self.port_with(self.status_of(Some(plug)))
    }

    /// How often this process knows the device's port to have gone down.
    pub fn link_downed(&self, device: &DeviceEntry) -> u64 {
        self.status_of(device.plug).map_or(0, |status| status.downings)
    }

    fn port_with(&self, status: Option<PortStatus>) -> Port {
        let link = status.map_or(LinkState::Disabled, |status| status.link);
        Port::on(link, self.cm_host.common.port().mtu)
    }

    fn status_of(&self, plug: Option<Plug>) -> Option<PortStatus> {
        self.follow_network();
        let known = self.devices.lock();
        known.ports.get(&known.plugged.iter().find(|device| device.plug == plug)?.position).copied()
    }

    /// As [`follow_devices`](Self::follow_devices), with the news that the kernel has just sent.
    pub(crate) fn follow_network(&self) {
        drop(self.cm_host.common.network.view());
        self.follow_devices();
    }

    #[cold]
    pub(crate) fn apply_network_changes(&self) {
        let mut known = self.devices.lock();
        let devices: Vec<_> =
            known.plugged.iter().filter_map(|it| Some((it.plug?, it.clone()))).collect();
        for change in self.cm_host.common.network.take_changes() {
            if let NetworkChange::PortLink(link) = change {
                known.link = link;
            }
            for &(plug, ref device) in &devices {
                match &change {
                    NetworkChange::GidTable => self.raise(plug, EventType::GidChange),
                    NetworkChange::GidRemoved(gid) => self.cm_host.with_engine(|engine| {
                        receive::catch_up(engine);
                        engine.end_paths_from(*gid);
                    }),
                    NetworkChange::Link(..) if device.outage.is_on() => {}
                    NetworkChange::Link(link, gids) => self.set_link(plug, *link, |path| {
                        let ends = [path.source, path.destination];
                        ends.into_iter().any(|gid| gids.contains(device.guid, gid))
                    }),
                    NetworkChange::PortLink(_) => {
                        self.update_port(&mut known, device, device.outage.is_on())
                    }
                }
            }
        }
        if self.cm_host.common.has_cm_input() {
            self.cm_host.common.poller.kick();
        }
    }

    /// Acts on what has become of each port since the devices were as in `before`.
    pub(crate) fn apply_outages(&self, known: &mut Known, before: &[DeviceEntry]) {
        for device in known.plugged.clone() {
            let Some(plug) = device.plug else { continue };
            let old = before.iter().find(|old| old.plug == device.plug).map(|old| old.outage);
            let has_begun = old.is_some_and(|old| old.count != device.outage.count);
            if old.is_none() {
                let downings = device.outage.count.into();
                let link = if device.outage.is_on() { LinkState::Disabled } else { known.link };
                known.ports.insert(device.position, PortStatus { link, downings });
            } else if has_begun {
                // The outage before this one has ended, even if nobody saw it end.
                self.update_port(known, &device, false);
                self.set_link(plug, LinkState::Disabled, |_| true);
                self.update_port(known, &device, true);
            }
            if !device.outage.is_on() && old.is_some_and(|old| has_begun || old.is_on()) {
                self.set_link(plug, LinkState::Up, |_| true);
                self.update_port(known, &device, false);
            }
            self.wake_after(device.outage.time_left());
        }
    }

    /// For the progress thread, when the outage timer fires.
    pub(crate) fn end_due_outages(&self) {
        self.registry().end_due_outages();
        self.follow_devices();
        self.devices.lock().plugged.iter().for_each(|it| self.wake_after(it.outage.time_left()));
    }

    fn wake_after(&self, time: Option<Duration>) {
        let common = &self.cm_host.common;
        time.inspect(|time| common.wake_at(&common.outage_deadline, common.now() + *time));
    }

    fn update_port(&self, known: &mut Known, device: &DeviceEntry, has_outage: bool) {
        let link = if has_outage { LinkState::Disabled } else { known.link };
        let (Some(plug), Some(status)) = (device.plug, known.ports.get_mut(&device.position))
        else {
            return;
        };
        match (std::mem::replace(&mut status.link, link) == LinkState::Up, link == LinkState::Up) {
            (true, false) => {
                status.downings += 1;
                self.raise(plug, EventType::PortErr);
            }
            (false, true) => self.raise(plug, EventType::PortActive),
            _ => {}
        }
    }

    fn raise(&self, plug: Plug, kind: EventType) {
        self.cm_host.with_engine(|engine| engine.raise_port_event(plug, kind));
    }

    fn set_link(&self, plug: Plug, link: LinkState, is_on_link: impl Fn(&Path) -> bool) {
        self.cm_host.with_engine(|engine| {
            // Work that has succeeded does not fail.
            receive::catch_up(engine);
            match link {
                LinkState::Up => engine.enable_link(plug, is_on_link),
                LinkState::NoCarrier => engine.lose_carrier(plug, is_on_link),
                LinkState::Disabled => engine.disable_link(plug, is_on_link),
            }
        });
    }
}

impl Common {
    /// The program uses a local address, whose GID index this returns. A `scope` of 0 is any.
    pub(crate) fn use_address(&self, ip: IpAddr, scope: u32) -> Option<u8> {
        let index = self.network.gid_index(ip, scope)?;
        self.network.use_gid(index);
        Some(index)
    }

    /// The program makes a path from this GID. No route leaves by a link that is down.
    pub(crate) fn open_path(&self, device: Plug, gid_index: u8) -> rustix::io::Result<()> {
        match self.network.use_gid(gid_index) {
            _ if self.registry.is_port_down(device) => Err(Errno::NETUNREACH),
            LinkState::Disabled => Err(Errno::NETUNREACH),
            // As when the neighbour does not answer.
            LinkState::NoCarrier => Err(Errno::TIMEDOUT),
            LinkState::Up => Ok(()),
        }
    }

    /// Whether the link that has this local address is switched off.
    pub(crate) fn is_disabled(&self, ip: IpAddr) -> bool {
        let link = self.network.gid_index(ip, 0).map(|index| self.network.use_gid(index));
        link == Some(LinkState::Disabled)
            || self.registry.serving_plug().is_some_and(|plug| self.registry.is_port_down(plug))
    }

    /// Whether a connection message gets through.
    pub(crate) fn carries(&self, envelope: &Envelope) -> bool {
        !self.registry.is_port_down(Plug(envelope.device.0))
            && !self.network.is_cut_off(envelope.source)
            && !self.network.is_cut_off(envelope.destination)
    }
}
