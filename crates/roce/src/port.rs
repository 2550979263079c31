//! One process's share of the address: its socket, its connection to the gateway, and the hosts
//! that it talks to. It lives under the engine's lock.

use crate::control::{self, MAX_NOTE, Note};
use crate::receive_batch::{Datagram, KeptDatagram, ReceiveBatch};
use crate::send_batch::{CONTROL_HEADROOM, SendBatch};
use crate::shaper::Shaper;
use crate::{Counter, Counters, Endpoint, Ends, ROCE_VARIABLE, translate};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::{Errno, Result};
use rustix::net::SendFlags;
use softcm_abi::Mtu;
use softcm_fabric::{Network, ProcessId, Registry, gid_of, registered};
use softcm_os::descriptors::Hidden;
use softcm_verbs::limits::QPN_BLOCK;
use softcm_verbs::{Header, Part, Path, Qpn, Refused, Route};
use softcm_wire::cm::MadBytes;
use softcm_wire::roce::{Headers, MANAGEMENT_QP, Opcode, Packet};
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Instant;

/// With the kernel's overhead, this much fits the receive buffer that Linux allows by default.
const WINDOW_BYTES: u32 = 128 << 10;
const MAX_WINDOW: u32 = 128;
/// A stopped gateway does not read. Past this many, notes are lost, as on a network.
const MAX_UNSENT_NOTES: usize = 1 << 16;
/// A socket does not show what was left of a datagram's.
const HOP_LIMIT: u8 = 64;

/// What a packet turns out to be.
pub enum Arrival<'a> {
    ForEngine(Route, Header, &'a [u8]),
    CmMessage(&'a MadBytes),
    /// It has been counted or passed on.
    Handled,
}

/// What is lent out while packets are given to the engine, which holds the port.
#[derive(Default)]
pub struct ReceiveBuffers {
    pub receive_batch: ReceiveBatch,
    pub scratch: Vec<u8>,
}

pub struct Port {
    pub endpoint: Endpoint,
    pub counters: Counters,
    pub socket: Hidden,
    /// `None` once the gateway has been killed.
    pub gateway: Option<Hidden>,
    pub buffers: ReceiveBuffers,
    /// What the progress thread's one-shot watch on the socket still waits for.
    pub watched: rustix::event::epoll::EventFlags,
    send_batch: SendBatch,
    /// Notes that wait for room in the gateway's socket, and whether that is being watched for.
    unsent_notes: VecDeque<Vec<u8>>,
    awaits_gateway: bool,
    /// Routes whose QPs wait for room in the batch of outgoing packets.
    refused: Vec<Route>,
    /// Indexed by a route's `host`.
    hosts: Vec<Ends>,
    /// By the local address and the remote one.
    routes: FxHashMap<(IpAddr, IpAddr), Route>,
    shaper: Option<Shaper>,
    own_blocks: FxHashSet<u32>,
}

impl Port {
    /// `None` if the process has no way onto the network, or its gateway has gone.
    pub fn join(
        registry: &Registry,
        id: ProcessId,
        network: &Network,
    ) -> Result<Option<Box<Self>>> {
        let address = std::env::var(ROCE_VARIABLE).ok().and_then(|text| text.parse().ok());
        let own = address
            .and_then(|address| Endpoint::of_fabric(address, registry, &network.view()).ok());
        let attached = registry.devices().any(|device| device.attachment.is_some());
        let Some(endpoint) = own.or(attached.then_some(Endpoint::ATTACHED)) else {
            return Ok(None);
        };
        let folder = registry.folder();
        let greeted = control::dial(folder, endpoint.address, Note::Join { process: id.0 })
            .and_then(|gateway| Hidden::open(|| Ok(gateway)))
            .and_then(|gateway| Ok((control::await_welcome(&gateway)?, gateway)));
        let (socket, gateway) = match greeted {
            Err(Errno::NOENT | Errno::CONNREFUSED) => return Ok(None),
            greeted => greeted?,
        };
        let socket = Hidden::open(|| socket.ok_or(Errno::MFILE))?;
        Ok(Some(Box::new(Self {
            counters: Counters::open(folder, endpoint.address)?,
            send_batch: SendBatch::new(endpoint, &socket),
            buffers: ReceiveBuffers {
                receive_batch: ReceiveBatch::new(endpoint),
                scratch: Vec::new(),
            },
            watched: rustix::event::epoll::EventFlags::empty(),
            gateway: Some(gateway),
            unsent_notes: VecDeque::new(),
            awaits_gateway: false,
            refused: Vec::new(),
            hosts: Vec::new(),
            routes: FxHashMap::default(),
            shaper: Shaper::of_fabric(folder),
            own_blocks: FxHashSet::default(),
            endpoint,
            socket,
        })))
    }

    /// Never waits, since the caller has the engine's lock.
    fn tell_gateway(&mut self, note: Note<'_>) {
        if self.unsent_notes.len() < MAX_UNSENT_NOTES {
            self.unsent_notes.push_back(note.to_bytes());
            self.flush_notes();
        } else {
            self.counters.add(Counter::Unsent, 1);
        }
    }

    /// Sends the notes that the gateway has room for.
    pub fn flush_notes(&mut self) {
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        while let Some(note) = self.unsent_notes.front() {
            match self.gateway.as_ref().map(|gateway| rustix::net::send(gateway, note, flags)) {
                Some(Ok(_)) => {}
                Some(Err(Errno::AGAIN)) => return,
                _ => self.counters.add(Counter::Unsent, 1),
            }
            self.unsent_notes.pop_front();
        }
    }

    /// The gateway's socket and whether to watch it for room, if that has changed.
    #[inline]
    pub fn gateway_watch_change(&mut self) -> Option<(&Hidden, bool)> {
        let wants_room = !self.unsent_notes.is_empty();
        let has_changed = std::mem::replace(&mut self.awaits_gateway, wants_room) != wants_room;
        Some((self.gateway.as_ref().filter(|_| has_changed)?, wants_room))
    }

    pub fn own_block(&mut self, first: Qpn) {
        self.own_blocks.insert(first.0 / QPN_BLOCK);
        self.tell_gateway(Note::Own { first: first.0 });
    }

    /// It follows all data sent so far.
    pub fn send_cm_message(&mut self, ends: Ends, mad: &MadBytes) {
        self.send_batch.flush(&self.socket, &self.counters);
        self.tell_gateway(Note::Send { ends, mad });
    }

    /// Makes the kernel look for a neighbour, with a packet for QP 0, which RoCE does not have.
    pub fn probe_neighbour(&mut self, at: Ends) {
        let _ = self.send_batch.push(at, &Headers::new(Opcode::DATAGRAM, 0, 0), (0, 0), |_| Ok(()));
    }

    /// From now on there is a route between these ends, for packets of up to `mtu`.
    pub fn add_route(&mut self, ends: Ends, mtu: Mtu) {
        self.routes.entry((ends.local, ends.remote)).or_insert_with(|| {
            self.hosts.push(ends);
            let window = (WINDOW_BYTES / mtu.bytes()).min(MAX_WINDOW) as u16;
            Route::Remote { host: self.hosts.len() as u32 - 1, window }
        });
    }

    #[inline]
    pub fn route(&self, path: &Path) -> Option<Route> {
        self.routes.get(&(path.source.to_canonical(), path.destination.to_canonical())).copied()
    }

    /// Whether a cluster has been told to keep the route's peer from answering.
    pub fn is_severed(&self, route: Route, fabric: &softcm_fabric::Folder) -> bool {
        let Route::Remote { host, .. } = route else { return false };
        let ends = self.hosts.get(host as usize).filter(|_| self.shaper.is_some());
        ends.is_some_and(|ends| softcm_cluster::is_severed(fabric, ends.local, ends.remote))
    }

    /// Queues a packet. One that `can_wait` is refused sooner.
    #[inline(never)]
    pub fn send(
        &mut self,
        route: Route,
        header: &Header,
        parts: &[Part<'_>],
        can_wait: bool,
    ) -> std::result::Result<(), Refused> {
        let Route::Remote { host, .. } = route else { return Err(Refused::Gone) };
        let to = *self.hosts.get(host as usize).ok_or(Refused::Gone)?;
        let (headers, parts) = translate::to_wire(header, parts).ok_or(Refused::Gone)?;
        let sizes =
            (parts.iter().map(Part::length).sum(), if can_wait { CONTROL_HEADROOM } else { 0 });
        let fill = |payload: &mut [u8]| registered::gather(parts, payload);
        let mut outcome = self.send_batch.push(to, &headers, sizes, fill);
        if outcome == Err(Refused::Full) {
            self.send_batch.flush(&self.socket, &self.counters);
            outcome = self.send_batch.push(to, &headers, sizes, fill);
        }
        match outcome {
            Err(Refused::Full) if !can_wait => self.counters.add(Counter::Unsent, 1),
            Err(Refused::Full) if !self.refused.contains(&route) => self.refused.push(route),
            _ => {}
        }
        outcome
    }

    /// Sends what is queued. If all of it went, returns a route that was waiting for that.
    #[inline]
    pub fn flush(&mut self) -> Option<Route> {
        self.send_batch.flush(&self.socket, &self.counters);
        (self.send_batch.is_empty() && !self.refused.is_empty()).then(|| self.refused.remove(0))
    }

    #[inline]
    pub fn is_stalled(&self) -> bool {
        !self.send_batch.is_empty()
    }

    /// Returns whether the socket may have more.
    #[inline]
    pub fn refill(&self, receive_batch: &mut ReceiveBatch) -> bool {
        receive_batch.refill(&self.socket)
    }

    /// The next packet that the gateway has passed on.
    pub fn take_passed(&mut self) -> Option<KeptDatagram> {
        let mut note = [0; MAX_NOTE];
        let Ok(length) = control::receive(self.gateway.as_ref()?, &mut note) else {
            self.gateway = None;
            return None;
        };
        let Note::Packet(packet) = Note::parse(&note[..length?])? else { return None };
        Some(packet.keep())
    }

    /// Whether a packet from the socket arrives now, and is neither lost nor delayed.
    #[inline]
    pub fn admits(&mut self, packet: Datagram<'_>) -> bool {
        self.shaper.as_mut().is_none_or(|shaper| shaper.admits(packet, &self.counters))
    }

    /// A delayed packet whose time has come.
    #[inline]
    pub fn take_due(&mut self) -> Option<KeptDatagram> {
        self.shaper.as_mut()?.take_due()
    }

    #[inline]
    pub fn next_due(&self) -> Option<Instant> {
        self.shaper.as_ref()?.next_due()
    }

    /// Checks a packet. One that `was_passed` on by the gateway does not go back to it.
    #[inline]
    pub fn sort<'a>(
        &mut self,
        datagram: Datagram<'a>,
        was_passed: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Arrival<'a> {
        let Datagram { ends, bytes, place, .. } = datagram;
        let packet = match Packet::parse_guessing(&datagram.flow(), place, bytes) {
            Ok(packet) => packet,
            Err(error) => {
                self.counters.add(error, 1);
                return Arrival::Handled;
            }
        };
        let dest_qp = packet.headers.dest_qp;
        if was_passed && dest_qp == MANAGEMENT_QP {
            return packet.payload.try_into().map_or(Arrival::Handled, Arrival::CmMessage);
        } else if !was_passed
            && !self.own_blocks.contains(&(dest_qp / QPN_BLOCK))
            && !ends.local.is_multicast()
        {
            // An interface joined it to a run that began with a packet of ours.
            self.tell_gateway(Note::Packet(datagram));
            return Arrival::Handled;
        }
        let path = || Path {
            source: gid_of(ends.remote),
            destination: gid_of(ends.local),
            hop_limit: HOP_LIMIT,
            traffic_class: 0,
            flow_label: 0,
        };
        let (header, payload) = translate::from_wire(packet, path, scratch);
        let stranger = Route::Remote { host: u32::MAX, window: 0 };
        let route = self.routes.get(&(ends.local, ends.remote));
        Arrival::ForEngine(route.copied().unwrap_or(stranger), header, payload)
    }
}
