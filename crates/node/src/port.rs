//! The state of each device's port, and what a change of it or of the GID table does.
//!
//! A port is down if the registry has an outage on it, or if the link under it is down.

use crate::common::Common;
use crate::devices::Known;
use crate::{Node, receive};
use rustix::io::Errno;
use softcm_abi::{EventType, Mtu};
use softcm_cm_core::DeviceId;
use softcm_cm_core::host::Envelope;
use softcm_fabric::{Attachment, DeviceEntry, NetworkChange};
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
        self.port_with(device.plug)
    }

    /// The same. A device that has been removed is down.
    pub fn port_of_plug(&self, plug: Plug) -> Port {
        self.port_with(Some(plug))
    }

    /// How often this process knows the device's port to have gone down.
    pub fn link_downed(&self, device: &DeviceEntry) -> u64 {
        self.status_of(device.plug).map_or(0, |status| status.downings)
    }

    fn port_with(&self, plug: Option<Plug>) -> Port {
        let link = self.status_of(plug).map_or(LinkState::Disabled, |status| status.link);
        Port::on(link, self.cm_host.common.port(plug).mtu)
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
            match change {
                NetworkChange::PortLink(link) => known.link = link,
                NetworkChange::InterfaceLink(index, link) => {
                    _ = known.interface_links.insert(index, link)
                }
                _ => {}
            }
            for &(plug, ref device) in &devices {
                let own = device.attachment.map(|attachment| attachment.interface);
                match &change {
                    NetworkChange::InterfaceGids(index)
                    | NetworkChange::InterfaceLink(index, _)
                        if own != Some(*index) => {}
                    NetworkChange::GidTable
                    | NetworkChange::Link(..)
                    | NetworkChange::PortLink(_)
                        if own.is_some() => {}
                    NetworkChange::GidTable | NetworkChange::InterfaceGids(_) => {
                        self.raise(plug, EventType::GidChange)
                    }
                    NetworkChange::InterfaceLink(..) if device.outage.is_on() => {}
                    NetworkChange::InterfaceLink(_, link) => {
                        self.set_link(plug, *link, |_| true);
                        self.update_port(&mut known, device, false);
                    }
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
                let link = self.link_under(known, &device, device.outage.is_on());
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

    fn link_under(&self, known: &mut Known, device: &DeviceEntry, has_outage: bool) -> LinkState {
        let link = device.attachment.map_or(known.link, |Attachment { interface, .. }| {
            let follow = || self.cm_host.common.network.view().follow_interface(interface);
            *known.interface_links.entry(interface).or_insert_with(follow)
        });
        if has_outage { LinkState::Disabled } else { link }
    }

    fn update_port(&self, known: &mut Known, device: &DeviceEntry, has_outage: bool) {
        let link = self.link_under(known, device, has_outage);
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
            || (self.attached_device(ip).or_else(|| self.registry.serving_plug()))
                .is_some_and(|plug| self.registry.is_port_down(plug))
    }

    /// The device that belongs to the interface of a local address, with the address's GID index there
    /// and the MTU.
    pub(crate) fn attached_entry(&self, host_index: u8) -> Option<(Plug, u8, Mtu)> {
        if self.registry.mirrors_system() {
            return self.system_entry(host_index);
        }
        self.registry.attachments().next()?;
        let (interface, index) = self.network.find(|view| view.place_of(host_index))?;
        let plug = self.registry.plug_on(interface)?;
        Some((plug, index, self.port(Some(plug)).mtu))
    }

    pub(crate) fn attached_device(&self, ip: IpAddr) -> Option<Plug> {
        if !self.registry.mirrors_system() {
            self.registry.attachments().next()?;
        }
        Some(self.attached_entry(self.network.gid_index(ip, 0)?)?.0)
    }

    /// The device that a message for `destination` comes to, if it leaves by `sender`.
    pub(crate) fn receiving_device(&self, sender: DeviceId, destination: IpAddr) -> DeviceId {
        let serving = || {
            self.registry.attachment_of(Plug(sender.0)).and_then(|_| self.registry.serving_plug())
        };
        self.attached_device(destination).or_else(serving).map_or(sender, |plug| DeviceId(plug.0))
    }

    pub(crate) fn on_receiving_device(&self, envelope: Envelope) -> Envelope {
        Envelope {
            device: self.receiving_device(envelope.device, envelope.destination),
            ..envelope
        }
    }

    /// Whether a connection message gets through.
    pub(crate) fn carries(&self, envelope: &Envelope) -> bool {
        !self.registry.is_port_down(Plug(envelope.device.0))
            && !self.network.is_cut_off(envelope.source, envelope.destination)
    }
}
