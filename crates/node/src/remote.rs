//! Moves packets from other hosts into the engine and the CM's input queue, and queued ones out.
//!
//! The socket is watched as the rings are: by whoever polls, and by the progress thread only while
//! the alarm is set.

use crate::CmHost;
use crate::common::{CmInput, Common, Transport};
use crate::receive::{self, Engine};
use softcm_fabric::CmMessage;
use softcm_fabric::Source;

use rustix::event::epoll::EventFlags;
use softcm_cm_core::DeviceId;
use softcm_cm_core::host::{Envelope, Host, Resolution};
use softcm_roce::{Arrival, Counter, Ends};
use softcm_verbs::Plug;
use softcm_wire::cm::MadBytes;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

/// A sender's window opens while the rest of a batch is still being read.
const PACKETS_PER_ACK: usize = 16;
const NOTES_PER_TURN: usize = 64;

/// Takes up to `budget` packets, and returns whether there were any.
pub(crate) fn from_socket(engine: &mut Engine, budget: usize) -> bool {
    let Some(port) = &mut engine.host().roce else { return false };
    let buffers = std::mem::take(&mut port.buffers);
    let mut lent = scopeguard::guard((engine, buffers), |(engine, buffers)| {
        if let Some(port) = &mut engine.host().roce {
            port.buffers = buffers;
        }
    });
    let ((engine, buffers), mut taken, mut may_have_more) = (&mut *lent, 0, true);
    while let Some(port) = &mut engine.host().roce
        && let Some(packet) = port.take_due()
    {
        let arrival = port.sort(packet.get(), false, &mut buffers.scratch);
        deliver(engine, packet.get().ends, arrival);
        taken += 1;
    }
    let mut withheld = 0;
    while taken + withheld < budget
        && let Some(port) = &mut engine.host().roce
    {
        if buffers.receive_batch.is_empty() && may_have_more {
            may_have_more = port.refill(&mut buffers.receive_batch);
        }
        let Some(packet) = buffers.receive_batch.take() else { break };
        if !port.admits(packet) {
            withheld += 1;
            continue;
        }
        let arrival = port.sort(packet, false, &mut buffers.scratch);
        deliver(engine, packet.ends, arrival);
        taken += 1;
        if taken % PACKETS_PER_ACK == 0 {
            engine.flush_acks();
            flush(engine);
        }
    }
    engine.flush_acks();
    if let Some(port) = engine.host().roce.as_ref().filter(|_| taken > 0) {
        port.counters.add(Counter::Received, taken);
    }
    taken + withheld > 0
}

pub(crate) fn from_gateway(engine: &mut Engine) {
    let mut scratch = Vec::new();
    engine.host().roce.iter_mut().for_each(|port| port.flush_notes());
    for _ in 0..NOTES_PER_TURN {
        let Some(port) = &mut engine.host().roce else { break };
        let Some(packet) = port.take_passed() else { break };
        let arrival = port.sort(packet.get(), true, &mut scratch);
        if matches!(arrival, Arrival::CmMessage(_)) {
            // A DREQ must not overtake the data or the acknowledgement that was sent before it.
            receive::catch_up(engine);
        }
        deliver(engine, packet.get().ends, arrival);
    }
    engine.flush_acks();
}

#[inline]
fn deliver(engine: &mut Engine, ends: Ends, arrival: Arrival<'_>) {
    match arrival {
        Arrival::Handled => {}
        Arrival::CmMessage(mad) => queue_for_cm(engine, ends, mad),
        Arrival::ForEngine(route, header, payload) => {
            engine.host().wake_policy.ended_one_sided = receive::is_one_sided(&header);
            engine.host().arriving_by = Some(ends.interface);
            let is_taken = engine.receive(route, &header, payload);
            engine.host().arriving_by = None;
            // Every process gets a copy of what is for any of the host's groups.
            if !is_taken
                && !ends.local.is_multicast()
                && let Some(port) = &engine.host().roce
            {
                port.counters.add(Counter::Undeliverable, 1);
            }
        }
    }
}

fn queue_for_cm(engine: &mut Engine, ends: Ends, mad: &MadBytes) {
    let common = &engine.host().common;
    let Some(endpoint) = common.endpoint else { return };
    // The kernel accepts a packet for any of the host's addresses on any interface.
    let has_address = |plug: &Plug| {
        endpoint.only_address().is_some() || common.attached_device(ends.local) == Some(*plug)
    };
    if let Some(plug) =
        endpoint.device_for(ends, &common.registry, &common.network).filter(has_address)
    {
        let (device, source, destination) = (DeviceId(plug.0), ends.remote, ends.local);
        let envelope = Envelope { device, source, destination, peer: Transport::Roce.into() };
        common.queue_for_cm(CmInput::Message(Transport::Roce, CmMessage::new(&envelope, mad)));
    }
}

fn flush(engine: &mut Engine) {
    while let Some(route) = engine.host().roce.as_mut().and_then(|port| port.flush()) {
        engine.resume(route);
    }
}

/// Call before letting go of the engine: sends what is queued, and sees that the socket is watched.
pub(crate) fn settle(engine: &mut Engine) {
    flush(engine);
    let verbs_host = engine.host();
    let Some(port) = &mut verbs_host.roce else { return };
    if let Some((gateway, wants_room)) = port.gateway_watch_change() {
        verbs_host.common.poller.watch_for_room(gateway, Source::Gateway, wants_room);
    }
    if let Some(due) = port.next_due() {
        let (common, wait) = (&verbs_host.common, due.saturating_duration_since(Instant::now()));
        common.wake_at(&common.verbs_deadline, common.now() + wait);
    }
    let mut wanted = EventFlags::empty();
    wanted.set(EventFlags::IN, verbs_host.wake_policy.is_alarm_set());
    wanted.set(EventFlags::OUT, port.is_stalled());
    if wanted.contains(EventFlags::IN) && !port.buffers.receive_batch.is_empty() {
        verbs_host.common.poller.kick();
    }
    if !port.watched.contains(wanted) {
        port.watched = wanted;
        verbs_host.common.poller.watch_once(&port.socket, Source::Socket, wanted);
    }
}

/// The one-shot watch has fired.
pub(crate) fn take_socket_event(engine: &mut Engine) {
    engine.host().wake_policy.progress_wakes();
    if let Some(port) = &mut engine.host().roce {
        port.watched = EventFlags::empty();
    }
}

impl Common {
    /// `None` if `local` is not an address of this host.
    pub(crate) fn ends(&self, local: IpAddr, remote: IpAddr) -> Option<Ends> {
        Some(Ends { local, remote, interface: self.network.find(|view| view.interface_of(local))? })
    }
}

impl CmHost {
    pub(crate) fn send_remote(&self, envelope: &Envelope, mad: &MadBytes) {
        let ends = self.common.ends(envelope.source, envelope.destination);
        let Some(ends) = ends.filter(|_| self.common.carries(envelope)) else { return };
        self.with_engine(|engine| {
            if let Some(port) = &mut engine.host().roce {
                port.send_cm_message(ends, mad);
            }
        });
    }

    /// Whether `destination` lies beyond this host, and some address of ours could send to it.
    pub(crate) fn is_remote(&self, destination: IpAddr) -> bool {
        let has_family = |own: IpAddr| own.is_ipv4() == destination.is_ipv4();
        self.common.endpoint.is_some_and(|endpoint| endpoint.only_address().is_none_or(has_family))
            && !destination.is_multicast()
            && self.common.network.gid_index(destination, 0).is_none()
    }

    /// Our address on the network, if `destination` is remote. `bound` is the id's own, if it has one.
    pub(crate) fn address_towards(
        &self,
        bound: Option<IpAddr>,
        destination: SocketAddr,
    ) -> Option<IpAddr> {
        let endpoint = self.common.endpoint.filter(|_| self.is_remote(destination.ip()))?;
        let routed = || match destination {
            SocketAddr::V6(scoped) if scoped.scope_id() != 0 => {
                self.common.network.view().link_local_address(scoped.scope_id())
            }
            _ => self.common.network.view().route(destination.ip()).ok()?.source,
        };
        let has_device = |own: &IpAddr| self.common.attached_device(*own).is_some();
        endpoint.only_address().or_else(|| bound.or_else(routed).filter(has_device))
    }

    pub(crate) fn resolve_remote(&self, source: IpAddr, destination: IpAddr) -> Resolution {
        if let Err(errno) = self.common.network.view().route(destination) {
            return Resolution::Refused(errno.into());
        }
        match self.interface(source, 0) {
            Ok(mut interface) if self.find_neighbour(source, destination) => {
                let network = &self.common.network;
                interface.hop_limit =
                    network.remote_hop_limit(network.gid_index(source, 0).unwrap_or(0));
                Resolution::Found { source, interface }
            }
            Ok(_) => Resolution::Asking,
            Err(errno) => Resolution::Failed(errno),
        }
    }

    /// Whether the next hop's link address is known. If not, the kernel is set looking for it.
    fn find_neighbour(&self, source: IpAddr, destination: IpAddr) -> bool {
        let is_known = || self.common.network.view().knows_neighbour(destination);
        if is_known() == Some(true) {
            return true;
        }
        let ends = self.common.ends(source, destination);
        self.with_engine(|engine| {
            engine.host().roce.as_mut().zip(ends).map(|(port, ends)| port.probe_neighbour(ends))
        });
        // Tunnels have no neighbours.
        is_known() != Some(false)
    }
}
