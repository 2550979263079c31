//! A host whose memory is a vector, whose clock is a number, and whose packets pile up.

use softcm_abi::{Mtu, Span, ibv_ah_attr};
use softcm_verbs::limits::QPN_BLOCK;
use softcm_verbs::*;
use std::collections::VecDeque;
use std::net::Ipv6Addr;
use std::ops::Range;
use std::time::Duration;

/// The address of the first byte of memory.
pub const BASE: u64 = 0x10_0000;
pub const MEMORY: usize = 1 << 20;
pub const PORT_MTU: Mtu = Mtu::B1024;

#[derive(Clone, Debug)]
pub struct Packet {
    pub header: Header,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
pub struct Published {
    grant: Option<Grant>,
    qp: Option<PublishedQp>,
    mark: Option<CopyMark>,
}

pub struct TestHost {
    pub memory: Vec<u8>,
    pub now: Duration,
    pub wake: Option<Duration>,
    pub sent: VecDeque<Packet>,
    /// `send` is refused while this many packets wait.
    pub capacity: usize,
    pub incidents: Vec<Incident>,
    pub send_failures: Vec<SendFailure>,
    pub request_failures: Vec<RequestFailure>,
    /// The last key and QP that this side published, and how far its copies have got.
    pub published: Published,
    /// What it has been shown of the other side's.
    pub peers: Published,
    pub copies: usize,
    /// How far each copy moves the clock on.
    pub copy_time: Duration,
    /// To the other side.
    pub route: Route,
    pub card: Card,
    pub lock_limit: Option<u64>,
    side: usize,
}

pub fn gid(side: usize) -> Ipv6Addr {
    std::net::Ipv4Addr::new(198, 18, 0, 1 + side as u8).to_ipv6_mapped()
}

impl TestHost {
    pub fn new(side: usize, route: Route) -> Self {
        let (now, wake, sent, incidents, send_failures, request_failures) = Default::default();
        let memory = vec![0; MEMORY];
        Self {
            memory,
            now,
            wake,
            sent,
            capacity: 24,
            incidents,
            send_failures,
            request_failures,
            published: Published::default(),
            peers: Published::default(),
            copies: 0,
            copy_time: Duration::ZERO,
            route,
            card: Card::DEFAULT,
            lock_limit: None,
            side,
        }
    }

    /// The engine must never name memory that could not have been registered.
    fn range(address: u64, length: usize) -> Range<usize> {
        if length == 0 {
            return 0..0;
        }
        let start = address.checked_sub(BASE).expect("an address below the memory") as usize;
        start..start + length
    }
}

impl Host for TestHost {
    fn card(&self) -> Card {
        self.card
    }

    fn lock_limit(&self) -> Option<u64> {
        self.lock_limit
    }

    fn now(&self) -> Duration {
        self.now
    }

    fn wake_at(&mut self, deadline: Duration) {
        self.wake = Some(self.wake.map_or(deadline, |wake| wake.min(deadline)));
    }

    fn write(&mut self, to: Span, bytes: &[u8]) -> std::result::Result<(), Fault> {
        assert!(bytes.len() as u64 <= to.length());
        self.memory[Self::range(to.address(), bytes.len())].copy_from_slice(bytes);
        Ok(())
    }

    fn atomic(&mut self, word: Span, op: AtomicOp) -> std::result::Result<u64, Fault> {
        let word = &mut self.memory[Self::range(word.address(), 8)];
        let old = u64::from_ne_bytes((&*word).try_into().unwrap());
        let new = match op {
            AtomicOp::Add(amount) => old.wrapping_add(amount),
            AtomicOp::Store(value) => value,
            AtomicOp::CompareSwap { compare, swap } if old == compare => swap,
            AtomicOp::CompareSwap { .. } => old,
        };
        word.copy_from_slice(&new.to_ne_bytes());
        Ok(old)
    }

    fn claim_qpn_block(&mut self) -> Result<Qpn> {
        Ok(Qpn((1 + self.side as u32) * QPN_BLOCK))
    }

    fn port(&self, _device: Plug) -> Port {
        Port::active(PORT_MTU)
    }

    fn resolve(&mut self, _device: Plug, address: &ibv_ah_attr) -> Result<Path> {
        let source = gid(self.side + 2 * usize::from(address.grh.sgid_index));
        let destination = address.grh.dgid.0.into();
        Ok(Path { source, destination, hop_limit: 64, traffic_class: 0, flow_label: 0 })
    }

    fn route(&mut self, _path: &Path, _qp: Qpn) -> Route {
        self.route
    }

    fn subscribe(&mut self, _group: Ipv6Addr, _member: bool) -> Result<()> {
        Ok(())
    }

    fn send(
        &mut self,
        _to: Route,
        header: &Header,
        parts: &[Part<'_>],
    ) -> std::result::Result<(), Refused> {
        if self.sent.len() >= self.capacity {
            return Err(Refused::Full);
        }
        let mut payload = Vec::new();
        for part in parts {
            payload.extend_from_slice(match part {
                Part::Bytes(bytes) => bytes,
                Part::Memory(span) => &self.memory[Self::range(span.address(), part.length())],
            });
        }
        self.sent.push_back(Packet { header: *header, payload });
        Ok(())
    }

    fn send_control(&mut self, _to: Route, header: &Header, payload: &[u8]) {
        self.sent.push_back(Packet { header: *header, payload: payload.to_vec() });
    }

    fn can_transfer(&self, peer: Route) -> bool {
        matches!(peer, Route::Local(_))
    }

    /// Moves no bytes. Until [`Pair::show_published`](crate::Pair::show_published) it refuses, as a
    /// sandbox would, so that the engine falls back on packets.
    fn transfer(&mut self, _peer: Route, transfer: &Transfer<'_>) -> bool {
        let Published { grant: Some(grant), qp: Some(qp), .. } = &self.peers else { return false };
        let is_allowed = transfer.authorise(qp, grant).is_some();
        self.copies += usize::from(is_allowed);
        self.now += self.copy_time;
        is_allowed
    }

    fn is_drained(&self, _peer: Route) -> bool {
        self.sent.is_empty()
    }

    fn publish_key(&mut self, grant: &Grant) {
        self.published.grant = Some(*grant);
    }

    fn withdraw_key(&mut self, _key: u32) {
        self.published.grant = None;
    }

    fn publish_qp(&mut self, _qp: Qpn, published_qp: &PublishedQp) {
        self.published.qp = Some(*published_qp);
    }

    fn withdraw_qp(&mut self, _qp: Qpn) {
        self.published.qp = None;
    }

    fn publish_copies(&mut self, _qp: Qpn, mark: Option<CopyMark>) {
        self.published.mark = mark;
    }

    fn copies_of(&self, _peer: Route, _qp: Qpn) -> Option<CopyMark> {
        self.peers.mark
    }

    fn observe(&mut self, observation: Observation<'_>) {
        match observation {
            Observation::SendFailed { failure, .. } => self.send_failures.push(failure),
            Observation::RequestFailed { failure, .. } => self.request_failures.push(failure),
            _ => {}
        }
    }

    fn note(&mut self, _route: Route, incident: Incident) {
        self.incidents.push(incident);
    }
}
