//! Packets that have been read from a socket in a batch, and not yet taken.

use crate::{Endpoint, Ends};
use rustix::fd::AsFd;
use softcm_os::udp::{self, BATCH, Incoming, SLOT};
use softcm_wire::roce::Flow;
use std::net::{IpAddr, Ipv4Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    pub ends: Ends,
    pub source_port: u16,
    pub bytes: &'a [u8],
    /// In its run, which is likely to be its IPv4 identification.
    pub place: u16,
}

/// A datagram that outlasts its batch.
pub struct KeptDatagram(Datagram<'static>, Vec<u8>);

impl Datagram<'_> {
    #[inline]
    pub(crate) fn flow(&self) -> Flow {
        Flow { source: (self.ends.remote, self.source_port).into(), destination: self.ends.local }
    }

    pub(crate) fn keep(self) -> KeptDatagram {
        KeptDatagram(Datagram { bytes: &[], ..self }, self.bytes.into())
    }
}

impl KeptDatagram {
    pub fn get(&self) -> Datagram<'_> {
        Datagram { bytes: &self.1, ..self.0 }
    }
}

pub struct ReceiveBatch {
    own_place: (IpAddr, u32),
    /// Pages that no packet has reached take no memory.
    slots: Vec<u8>,
    runs: Vec<Incoming>,
    /// The run and the place in it of the next packet.
    next: (usize, u16),
}

/// It has no room, and stands in for one that is lent out.
impl Default for ReceiveBatch {
    fn default() -> Self {
        let own_place = (Ipv4Addr::UNSPECIFIED.into(), 0);
        Self { own_place, slots: Vec::new(), runs: Vec::new(), next: (0, 0) }
    }
}

impl ReceiveBatch {
    pub(crate) fn new(endpoint: Endpoint) -> Self {
        Self { own_place: endpoint.own_place(), slots: vec![0; BATCH * SLOT], ..Self::default() }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next.0 == self.runs.len()
    }

    /// Replaces the contents. Returns whether the socket may have more.
    pub(crate) fn refill(&mut self, socket: impl AsFd) -> bool {
        self.runs.clear();
        self.next = (0, 0);
        udp::receive(socket, self.slots.as_chunks_mut().0, &mut self.runs);
        self.runs.len() == BATCH
    }

    #[inline]
    pub fn take(&mut self) -> Option<Datagram<'_>> {
        let (slot, place) = self.next;
        let run = self.runs.get(slot)?;
        let start = usize::from(place) * run.segment;
        let end = run.length.min(start + run.segment);
        self.next = if end == run.length { (slot + 1, 0) } else { (slot, place + 1) };
        let (local, interface) = run.to.unwrap_or(self.own_place);
        let (ends, source_port) =
            (Ends { local, remote: run.from.ip(), interface }, run.from.port());
        Some(Datagram { ends, source_port, bytes: &self.slots[slot * SLOT..][start..end], place })
    }
}
