//! Moves packets from other hosts into the engine and the CM's input queue, and queued ones out.
//!
//! The socket is watched as the rings are: by whoever polls, and by the progress thread only while
//! the alarm is set.

use crate::CmHost;
use crate::common::{CmInput, Transport};
use crate::receive::{self, Engine};
use softcm_fabric::CmMessage;
use softcm_fabric::Source;

use rustix::event::epoll::EventFlags;
use softcm_cm_core::DeviceId;
use softcm_cm_core::host::{Envelope, Host, Resolution};
use softcm_roce::{Arrival, Counter, Datagram};
use softcm_wire::cm::MadBytes;
use std::net::{IpAddr, SocketAddr};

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
    while taken < budget
        && let Some(port) = &mut engine.host().roce
    {
        if buffers.receive_batch.is_empty() && may_have_more {
            may_have_more = port.refill(&mut buffers.receive_batch);
        }
        let Some(packet) = buffers.receive_batch.take() else { break };
        let arrival = port.sort(packet, false, &mut buffers.scratch);
        deliver(engine, packet.from, arrival);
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
    taken > 0
}

pub(crate) fn from_gateway(engine: &mut Engine) {
    let mut scratch = Vec::new();
    engine.host().roce.iter_mut().for_each(|port| port.flush_notes());
    for _ in 0..NOTES_PER_TURN {
        let Some(port) = &mut engine.host().roce else { break };
        let Some((from, bytes)) = port.take_passed() else { break };
        let arrival = port.sort(Datagram { from, bytes: &bytes, place: 0 }, true, &mut scratch);
        if matches!(arrival, Arrival::CmMessage(_)) {
            // A DREQ must not overtake the data or the acknowledgement that was sent before it.
            receive::catch_up(engine);
        }
        deliver(engine, from, arrival);
    }
    engine.flush_acks();
}

#[inline]
fn deliver(engine: &mut Engine, from: SocketAddr, arrival: Arrival<'_>) {
    match arrival {
        Arrival::Handled => {}
        Arrival::CmMessage(mad) => queue_for_cm(engine, from.ip(), mad),
        Arrival::ForEngine(route, header, payload) => {
            engine.host().wake_policy.ended_one_sided = receive::is_one_sided(&header);
            if !engine.receive(route, &header, payload)
                && let Some(port) = &engine.host().roce
            {
                port.counters.add(Counter::Undeliverable, 1);
            }
        }
    }
}

fn queue_for_cm(engine: &mut Engine, source: IpAddr, mad: &MadBytes) {
    let common = &engine.host().common;
    if let (Some(plug), Some(endpoint)) = (common.registry.serving_plug(), common.endpoint) {
        let (device, destination) = (DeviceId(plug.0), endpoint.address);
        let envelope = Envelope { device, source, destination, peer: Transport::Roce.into() };
        common.queue_for_cm(CmInput::Message(
            Transport::Roce,
            Box::new(CmMessage::new(&envelope, mad)),
        ));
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

impl CmHost {
    pub(crate) fn send_remote(&self, envelope: &Envelope, mad: &MadBytes) {
        if !self.common.carries(envelope) {
            return;
        }
        self.with_engine(|engine| {
            if let Some(port) = &mut engine.host().roce {
                port.send_cm_message(envelope.destination, mad);
            }
        });
    }

    /// Our address on the network, if `destination` lies beyond this host and can be sent to.
    pub(crate) fn address_towards(&self, destination: IpAddr) -> Option<IpAddr> {
        let own = self.common.endpoint?.address;
        let is_remote = own.is_ipv4() == destination.is_ipv4()
            && !destination.is_multicast()
            && self.common.network.gid_index(destination, 0).is_none();
        is_remote.then_some(own)
    }

    pub(crate) fn resolve_remote(&self, source: IpAddr, destination: IpAddr) -> Resolution {
        if let Err(errno) = self.common.network.view().route(destination) {
            return Resolution::Refused(errno.into());
        }
        match self.interface(source, 0) {
            Ok(mut interface) if self.find_neighbour(destination) => {
                interface.hop_limit = self.common.network.remote_hop_limit(interface.gid_index);
                Resolution::Found { source, interface }
            }
            Ok(_) => Resolution::Asking,
            Err(errno) => Resolution::Failed(errno),
        }
    }

    /// Whether the next hop's link address is known. If not, the kernel is set looking for it.
    fn find_neighbour(&self, destination: IpAddr) -> bool {
        let is_known = || self.common.network.view().knows_neighbour(destination);
        if is_known() == Some(true) {
            return true;
        }
        self.with_engine(|engine| {
            engine.host().roce.as_mut().map(|port| port.probe_neighbour(destination))
        });
        // Tunnels have no neighbours.
        is_known() != Some(false)
    }
}
