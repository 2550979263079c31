//! Moves packets from other hosts into the engine and the mail, and queued ones out.
//!
//! The socket is watched as the rings are: by whoever polls, and by the progress thread only while
//! the alarm is set.

use super::Core;
use super::base::Mail;
use super::receive::{self, Engine};
use crate::link::Letter;
use crate::poller::Source;
use crate::registry::ProcessId;
use crate::roce::{Arrival, Counter, Datagram};
use rustix::event::epoll::EventFlags;
use softcm_cm_core::host::{Envelope, Host, Resolution};
use softcm_cm_core::{DeviceId, Errno};
use softcm_wire::cm::MadBytes;
use std::net::{IpAddr, SocketAddr};

/// Stands for every other host where a process is expected. No process has this id.
pub(super) const NETWORK: ProcessId = ProcessId(0);
/// A sender's window opens while the rest of a batch is still being read.
const PACKETS_PER_ACK: usize = 16;
const NOTES_PER_TURN: usize = 64;

/// Takes up to `budget` packets, and returns whether there were any.
pub(super) fn from_socket(engine: &mut Engine, budget: usize) -> bool {
    let Some(port) = &mut engine.host().roce else { return false };
    let desk = std::mem::take(&mut port.desk);
    let mut lent = scopeguard::guard((engine, desk), |(engine, desk)| {
        if let Some(port) = &mut engine.host().roce {
            port.desk = desk;
        }
    });
    let ((engine, desk), mut taken, mut may_have_more) = (&mut *lent, 0, true);
    while taken < budget
        && let Some(port) = &mut engine.host().roce
    {
        if desk.inbox.is_empty() && may_have_more {
            may_have_more = port.refill(&mut desk.inbox);
        }
        let Some(packet) = desk.inbox.take() else { break };
        let arrival = port.sort(packet, false, &mut desk.scratch);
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

pub(super) fn from_gateway(engine: &mut Engine) {
    let mut scratch = Vec::new();
    engine.host().roce.iter_mut().for_each(|port| port.flush_notes());
    for _ in 0..NOTES_PER_TURN {
        let Some(port) = &mut engine.host().roce else { break };
        let Some((from, bytes)) = port.take_passed() else { break };
        let arrival = port.sort(Datagram { from, bytes: &bytes, place: 0 }, true, &mut scratch);
        if matches!(arrival, Arrival::Letter(_)) {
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
        Arrival::Letter(mad) => post(engine, from.ip(), mad),
        Arrival::ForEngine(route, header, payload) => {
            engine.host().attention.ended_one_sided = receive::is_one_sided(&header);
            if !engine.receive(route, &header, payload)
                && let Some(port) = &engine.host().roce
            {
                port.counters.add(Counter::Undeliverable, 1);
            }
        }
    }
}

fn post(engine: &mut Engine, source: IpAddr, mad: &MadBytes) {
    let base = &engine.host().base;
    if let (Some(plug), Some(endpoint)) = (base.registry.serving_plug(), base.endpoint) {
        let (device, destination) = (DeviceId(plug.0), endpoint.address);
        let envelope = Envelope { device, source, destination, peer: NETWORK.into() };
        base.post(Mail::Letter(NETWORK, Box::new(Letter::new(&envelope, mad))));
    }
}

fn flush(engine: &mut Engine) {
    while let Some(route) = engine.host().roce.as_mut().and_then(|port| port.flush()) {
        engine.resume(route);
    }
}

/// Call before letting go of the engine: sends what is queued, and sees that the socket is watched.
pub(super) fn settle(engine: &mut Engine) {
    flush(engine);
    let station = engine.host();
    let Some(port) = &mut station.roce else { return };
    if let Some((gateway, wants_room)) = port.gateway_watch_change() {
        station.base.poller.watch_for_room(gateway, Source::Gateway, wants_room);
    }
    let mut wanted = EventFlags::empty();
    wanted.set(EventFlags::IN, station.attention.is_alarm_set());
    wanted.set(EventFlags::OUT, port.is_stalled());
    if wanted.contains(EventFlags::IN) && !port.desk.inbox.is_empty() {
        station.base.poller.kick();
    }
    if !port.watched.contains(wanted) {
        port.watched = wanted;
        station.base.poller.watch_once(&port.socket, Source::Socket, wanted);
    }
}

/// The one-shot watch has fired.
pub(super) fn take_socket_event(engine: &mut Engine) {
    engine.host().attention.progress_wakes();
    if let Some(port) = &mut engine.host().roce {
        port.watched = EventFlags::empty();
    }
}

impl Core {
    pub(super) fn send_remote(&self, envelope: &Envelope, mad: &MadBytes) {
        self.with_engine(|engine| {
            if let Some(port) = &mut engine.host().roce {
                port.send_letter(envelope.destination, mad);
            }
        });
    }

    /// Our address on the network, if `destination` lies beyond this host and can be sent to.
    pub(super) fn address_towards(&self, destination: IpAddr) -> Option<IpAddr> {
        let own = self.base.endpoint?.address;
        let is_remote = own.is_ipv4() == destination.is_ipv4()
            && !destination.is_multicast()
            && self.base.network.gid_index(destination, 0).is_none();
        is_remote.then_some(own)
    }

    pub(super) fn resolve_remote(&self, source: IpAddr, destination: IpAddr) -> Resolution {
        if let Err(errno) = self.base.network.view().route(destination) {
            return Resolution::Refused(Errno(errno.raw_os_error()));
        }
        match self.interface(source, 0) {
            Ok(interface) if self.find_neighbour(destination) => {
                Resolution::Found { source, interface }
            }
            Ok(_) => Resolution::Asking,
            Err(errno) => Resolution::Failed(errno),
        }
    }

    /// Whether the next hop's link address is known. If not, the kernel is set looking for it.
    fn find_neighbour(&self, destination: IpAddr) -> bool {
        let is_known = || self.base.network.view().knows_neighbour(destination);
        if is_known() == Some(true) {
            return true;
        }
        self.with_engine(|engine| engine.host().roce.as_mut().map(|port| port.knock(destination)));
        // Tunnels have no neighbours.
        is_known() != Some(false)
    }
}
