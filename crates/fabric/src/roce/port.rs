//! One process's share of the address: its socket, its connection to the gateway, and the hosts
//! that it talks to. It lives under the engine's lock.

use super::control::{self, MAX_NOTE, Note};
use super::inbox::{Datagram, Inbox};
use super::outbox::{CONTROL_HEADROOM, Outbox};
use super::{Counter, Counters, Endpoint, ROCE_VARIABLE, translate};
use crate::Folder;
use crate::network::{Network, gid_of};
use crate::registry::ProcessId;
use crate::sys::descriptors::Hidden;
use crate::sys::memory;
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::{Errno, Result};
use rustix::net::SendFlags;
use softcm_verbs::limits::QPN_BLOCK;
use softcm_verbs::{Header, Part, Path, Qpn, Refused, Route};
use softcm_wire::cm::MadBytes;
use softcm_wire::roce::{Headers, MANAGEMENT_QP, Opcode, Packet};
use std::collections::VecDeque;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// With the kernel's overhead, this much fits the receive buffer that Linux allows by default.
const WINDOW_BYTES: u32 = 128 << 10;
const MAX_WINDOW: u32 = 128;
/// A stopped gateway does not read. Past this many, notes are lost, as on a network.
const MAX_UNSENT_NOTES: usize = 1 << 16;
/// A socket does not show what was left of a datagram's.
const HOP_LIMIT: u8 = 64;

/// What a packet turns out to be.
pub(crate) enum Arrival<'a> {
    ForEngine(Route, Header, &'a [u8]),
    Letter(&'a MadBytes),
    /// It has been counted or passed on.
    Handled,
}

/// What is lent out while packets are given to the engine, which holds the port.
#[derive(Default)]
pub(crate) struct Desk {
    pub inbox: Inbox,
    pub scratch: Vec<u8>,
}

pub(crate) struct Port {
    pub endpoint: Endpoint,
    pub counters: Counters,
    pub socket: Hidden,
    /// `None` once the gateway has been killed.
    pub gateway: Option<Hidden>,
    pub desk: Desk,
    /// What the progress thread's one-shot watch on the socket still waits for.
    pub watched: rustix::event::epoll::EventFlags,
    outbox: Outbox,
    /// Notes that wait for room in the gateway's socket, and whether that is being watched for.
    unsent_notes: VecDeque<Vec<u8>>,
    awaits_gateway: bool,
    /// Routes whose QPs wait for room in the outbox.
    refused: Vec<Route>,
    /// Indexed by a route's `host`.
    hosts: Vec<IpAddr>,
    host_numbers: FxHashMap<IpAddr, u32>,
    own_blocks: FxHashSet<u32>,
}

impl Port {
    /// `None` if the process was not started with an address, or its gateway has gone.
    pub(crate) fn join(
        folder: &Folder,
        id: ProcessId,
        network: &Network,
    ) -> Result<Option<Box<Self>>> {
        let address = std::env::var(ROCE_VARIABLE).ok().and_then(|text| text.parse().ok());
        let Some(endpoint) = address.and_then(|it| Endpoint::find(it, &network.view()).ok()) else {
            return Ok(None);
        };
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
            outbox: Outbox::new(endpoint, &socket),
            desk: Desk { inbox: Inbox::new(), scratch: Vec::new() },
            watched: rustix::event::epoll::EventFlags::empty(),
            gateway: Some(gateway),
            unsent_notes: VecDeque::new(),
            awaits_gateway: false,
            refused: Vec::new(),
            hosts: Vec::new(),
            host_numbers: FxHashMap::default(),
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
    pub(crate) fn flush_notes(&mut self) {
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
    pub(crate) fn gateway_watch_change(&mut self) -> Option<(&Hidden, bool)> {
        let wants_room = !self.unsent_notes.is_empty();
        let has_changed = std::mem::replace(&mut self.awaits_gateway, wants_room) != wants_room;
        Some((self.gateway.as_ref().filter(|_| has_changed)?, wants_room))
    }

    pub(crate) fn own_block(&mut self, first: Qpn) {
        self.own_blocks.insert(first.0 / QPN_BLOCK);
        self.tell_gateway(Note::Own { first: first.0 });
    }

    /// It follows all data sent so far.
    pub(crate) fn send_letter(&mut self, to: IpAddr, mad: &MadBytes) {
        self.outbox.flush(&self.socket, &self.counters);
        self.tell_gateway(Note::Send { to, mad });
    }

    /// Makes the kernel look for a neighbour, with a packet for QP 0, which RoCE does not have.
    pub(crate) fn knock(&mut self, at: IpAddr) {
        let _ = self.outbox.push(at, &Headers::new(Opcode::DATAGRAM, 0, 0), (0, 0), |_| Ok(()));
    }

    /// From now on there is a route to `host`.
    pub(crate) fn meet(&mut self, host: IpAddr) {
        self.host_numbers.entry(host).or_insert_with(|| {
            self.hosts.push(host);
            self.hosts.len() as u32 - 1
        });
    }

    #[inline]
    pub(crate) fn route(&self, gid: Ipv6Addr) -> Option<Route> {
        let window = (WINDOW_BYTES / self.endpoint.mtu.bytes()).min(MAX_WINDOW) as u16;
        Some(Route::Remote { host: *self.host_numbers.get(&gid.to_canonical())?, window })
    }

    /// Queues a packet. One that `can_wait` is refused sooner.
    #[inline(never)]
    pub(crate) fn send(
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
        let fill = |payload: &mut [u8]| memory::gather(parts, payload);
        let mut outcome = self.outbox.push(to, &headers, sizes, fill);
        if outcome == Err(Refused::Full) {
            self.outbox.flush(&self.socket, &self.counters);
            outcome = self.outbox.push(to, &headers, sizes, fill);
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
    pub(crate) fn flush(&mut self) -> Option<Route> {
        self.outbox.flush(&self.socket, &self.counters);
        (self.outbox.is_empty() && !self.refused.is_empty()).then(|| self.refused.remove(0))
    }

    #[inline]
    pub(crate) fn is_stalled(&self) -> bool {
        !self.outbox.is_empty()
    }

    /// Returns whether the socket may have more.
    #[inline]
    pub(crate) fn refill(&self, inbox: &mut Inbox) -> bool {
        inbox.refill(&self.socket)
    }

    /// The next packet that the gateway has passed on.
    pub(crate) fn take_passed(&mut self) -> Option<(SocketAddr, Vec<u8>)> {
        let mut note = [0; MAX_NOTE];
        let Ok(length) = control::receive(self.gateway.as_ref()?, &mut note) else {
            self.gateway = None;
            return None;
        };
        let Note::Packet { from, bytes } = Note::parse(&note[..length?])? else { return None };
        Some((from, bytes.into()))
    }

    /// Checks a packet. One that `was_passed` on by the gateway does not go back to it.
    #[inline]
    pub(crate) fn sort<'a>(
        &mut self,
        Datagram { from, bytes, place }: Datagram<'a>,
        was_passed: bool,
        scratch: &'a mut Vec<u8>,
    ) -> Arrival<'a> {
        let packet = match Packet::parse_guessing(&self.endpoint.flow_from(from), place, bytes) {
            Ok(packet) => packet,
            Err(error) => {
                self.counters.add(error, 1);
                return Arrival::Handled;
            }
        };
        let dest_qp = packet.headers.dest_qp;
        if was_passed && dest_qp == MANAGEMENT_QP {
            return packet.payload.try_into().map_or(Arrival::Handled, Arrival::Letter);
        } else if !was_passed && !self.own_blocks.contains(&(dest_qp / QPN_BLOCK)) {
            // An interface joined it to a run that began with a packet of ours.
            self.tell_gateway(Note::Packet { from, bytes });
            return Arrival::Handled;
        }
        let source = gid_of(from.ip());
        let path = || Path {
            source,
            destination: gid_of(self.endpoint.address),
            hop_limit: HOP_LIMIT,
            traffic_class: 0,
            flow_label: 0,
        };
        let (header, payload) = translate::from_wire(packet, path, scratch);
        let stranger = Route::Remote { host: u32::MAX, window: 0 };
        Arrival::ForEngine(self.route(source).unwrap_or(stranger), header, payload)
    }
}
