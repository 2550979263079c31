//! What the engine needs from the world. A host never calls back into the engine from these.

use crate::{
    CallSite, Card, CopyMark, CqId, Grant, Header, MemoryUse, Path, PathSummary, PdId, Plug, Port,
    Posted, Psn, Qpn, RequestFailure, Result, Route, SendFailure,
};
use smallvec::SmallVec;
use softcm_abi::{
    Access, EventType, Mtu, QpState, QpType, Span, WcStatus, ibv_ah_attr, ibv_qp_attr, ibv_wc,
};
use std::net::Ipv6Addr;
use std::time::Duration;

pub trait Host {
    /// Asked once.
    fn card(&self) -> Card {
        Card::DEFAULT
    }

    /// The time since some fixed moment.
    fn now(&self) -> Duration;
    /// Asks for [`Engine::run_timers`](crate::Engine::run_timers) to be called by `deadline`.
    fn wake_at(&mut self, deadline: Duration);

    /// Runs a wait for the program. The caller does not have the engine's lock, so the program's
    /// signal handlers may run meanwhile.
    fn interruptibly<T>(wait: impl FnOnce() -> T) -> T {
        wait()
    }

    /// Copies to the start of registered memory, the last bytes last: programs watch them.
    fn write(&mut self, to: Span, bytes: &[u8]) -> std::result::Result<(), Fault>;
    /// Applies `op` to an aligned word of registered memory and returns the old value.
    fn atomic(&mut self, word: Span, op: AtomicOp) -> std::result::Result<u64, Fault>;

    /// How many bytes the process may register. `None` if there is no limit, or it is exempt.
    fn lock_limit(&self) -> Option<u64> {
        None
    }

    /// The first number of a block of [`QPN_BLOCK`](crate::limits::QPN_BLOCK) QP numbers.
    fn claim_qpn_block(&mut self) -> Result<Qpn>;
    fn port(&self, device: Plug) -> Port;
    fn resolve(&mut self, device: Plug, address: &ibv_ah_attr) -> Result<Path>;
    fn route(&mut self, path: &Path, qp: Qpn) -> Route;
    /// Says whether this process has members of a multicast group.
    fn subscribe(&mut self, group: Ipv6Addr, member: bool) -> Result<()>;

    /// Whether a datagram that took `path` has come to this device.
    fn reaches(&self, _path: &Path, _device: Plug) -> bool {
        true
    }

    /// Sends one packet, in order with all else on its route.
    fn send(
        &mut self,
        to: Route,
        header: &Header,
        payload: &[Part<'_>],
    ) -> std::result::Result<(), Refused>;
    /// Sends a small packet that cannot wait for room.
    fn send_control(&mut self, to: Route, header: &Header, payload: &[u8]);

    /// Whether [`transfer`](Self::transfer) is worth trying.
    fn can_transfer(&self, peer: Route) -> bool;
    /// Copies between this process and a local peer without its help, after checking what the peer
    /// has published. `false` says nothing about why: the engine then sends packets.
    fn transfer(&mut self, peer: Route, transfer: &Transfer<'_>) -> bool;
    /// Whether a local peer has taken every packet that was sent to it.
    fn is_drained(&self, _peer: Route) -> bool {
        false
    }
    /// Lets local peers use a key.
    fn publish_key(&mut self, grant: &Grant);
    /// When this returns, no peer is using the key or will again.
    fn withdraw_key(&mut self, key: u32);
    /// Lets a local peer reach memory through a QP.
    fn publish_qp(&mut self, qp: Qpn, published_qp: &PublishedQp);
    /// When this returns, no peer is reaching memory through the QP or will again.
    fn withdraw_qp(&mut self, qp: Qpn);
    /// Lets a local peer see how far a QP's copies have got.
    #[inline(always)]
    fn publish_copies(&mut self, _qp: Qpn, _mark: Option<CopyMark>) {}
    /// What a local peer last published for its QP.
    fn copies_of(&self, _peer: Route, _qp: Qpn) -> Option<CopyMark> {
        None
    }

    #[inline(always)]
    fn observe(&mut self, _observation: Observation<'_>) {}
    /// Whether to observe each use of registered memory. Asked once.
    fn watches_memory(&self) -> bool {
        false
    }
    /// Extends a checksum over registered memory. Asked only if memory is watched.
    fn checksum(&self, _memory: Span, _so_far: u32) -> std::result::Result<u32, Fault> {
        Err(Fault)
    }
    /// For counters.
    fn note(&mut self, _route: Route, _incident: Incident) {}
    #[inline(always)]
    fn count(&mut self, _counter: crate::PortCounter) {}
    /// How many times faster than a card to give up on a QP that cannot answer.
    fn time_scale(&self) -> u32 {
        1
    }
    /// Whether it is known that no answer can come by this lossy route.
    fn is_severed(&self, _route: Route) -> bool {
        false
    }
}

/// Something out of the ordinary on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    /// A request that has been carried out came again.
    Duplicate,
    /// A request came ahead of its turn.
    OutOfSequence,
    /// A response answered nothing that is in flight.
    StrayResponse,
    NoReceive,
    InvalidRequest,
    AccessError,
    /// The requester went back to send packets again.
    Retransmission,
}

/// What an observer may want to know.
#[derive(Clone, Copy)]
pub enum Observation<'a> {
    /// Destruction is not reported.
    QpChanged {
        qp: Qpn,
        state: QpState,
    },
    /// Before any change of state that follows.
    QpModified {
        qp: Qpn,
        attributes: &'a ibv_qp_attr,
        connection: Connection,
    },
    /// Just before the completion that has this failure's status.
    SendFailed {
        qp: Qpn,
        work: Posted<'a>,
        failure: SendFailure,
    },
    /// Before the peer is told. `receive` is the one that the request had taken.
    RequestFailed {
        qp: Qpn,
        failure: RequestFailure,
        receive: Option<CallSite>,
    },
    /// The responder's own program is about to hear of such a failure.
    Reported {
        qp: Qpn,
        failure: RequestFailure,
        consequence: Consequence,
    },
    /// The packet `psn` has waited out the peer's RNR timer, which has this code.
    RnrWaited {
        qp: Qpn,
        work: Posted<'a>,
        psn: Psn,
        timer: u8,
        delay: Duration,
    },
    Completed {
        cq: CqId,
        completion: &'a ibv_wc,
    },
    /// The completion did not fit the CQ that has this cookie.
    Lost {
        cookie: usize,
        capacity: u32,
        completion: &'a ibv_wc,
    },
    /// A poll is about to give a completion whose QP has been destroyed.
    StalePolled {
        cookie: usize,
        completion: &'a ibv_wc,
    },
    MemoryUsed(MemoryUse<'a>),
    /// The buffer differs from when it was posted, and the device has not written to it.
    BufferChanged {
        qp: Qpn,
        work: Posted<'a>,
    },
}

/// What a QP has made of its attributes.
#[derive(Clone, Copy)]
pub struct Connection {
    pub service: QpType,
    pub path: Option<Path>,
    pub mtu: Mtu,
    pub leaves_host: bool,
}

/// How a responder's program hears of a request that failed.
#[derive(Clone, Copy)]
pub enum Consequence {
    Receive { wr_id: u64, site: CallSite, status: WcStatus },
    Event(EventType),
}

pub(crate) type Spans = SmallVec<[Span; 2]>;

/// A piece of a packet's payload.
#[derive(Clone, Copy, Debug)]
pub enum Part<'a> {
    Bytes(&'a [u8]),
    Memory(Span),
}

impl Part<'_> {
    #[inline]
    pub fn length(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::Memory(span) => span.length() as usize,
        }
    }
}

/// Registered memory is no longer mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// The host calls [`Engine::resume`](crate::Engine::resume) when there is room.
    Full,
    /// Nobody is at the other end.
    Gone,
    Fault,
}

#[derive(Clone, Copy, Debug)]
pub enum AtomicOp {
    CompareSwap { compare: u64, swap: u64 },
    Add(u64),
    Store(u64),
}

/// What a connected QP tells local peers about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublishedQp {
    pub service: QpType,
    pub peer: Qpn,
    pub first_psn: Psn,
    /// As the peer must see it.
    pub path: PathSummary,
    pub pd: PdId,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// An RDMA write, by the requester.
    Write { first_psn: Psn },
    /// An RDMA read, by the requester.
    Read { first_psn: Psn },
    /// The responder fetches a message sent by reference, with the key that the sender published.
    Fetch,
}

/// One copy between local memory and a peer's.
#[derive(Debug)]
pub struct Transfer<'a> {
    pub direction: Direction,
    pub service: QpType,
    pub own_qp: Qpn,
    pub peer_qp: Qpn,
    pub path: PathSummary,
    pub key: u32,
    pub address: u64,
    pub length: u32,
    pub local: Local<'a>,
}

/// This process's side of a [`Transfer`].
#[derive(Clone, Copy, Debug)]
pub enum Local<'a> {
    /// For a write only.
    Inline(&'a [u8]),
    Memory(&'a [Span]),
}

impl Transfer<'_> {
    /// Where the bytes lie in the peer, if the responder's own checks would have let this through.
    #[inline(always)]
    pub fn authorise(&self, published_qp: &PublishedQp, grant: &Grant) -> Option<u64> {
        let (need, in_sequence) = match self.direction {
            Direction::Write { first_psn } => {
                (Access::REMOTE_WRITE, first_psn == published_qp.first_psn)
            }
            Direction::Read { first_psn } => {
                (Access::REMOTE_READ, first_psn == published_qp.first_psn)
            }
            Direction::Fetch => (Access::empty(), true),
        };
        let connected = published_qp.peer == self.own_qp
            && published_qp.service == self.service
            && published_qp.path.gids == self.path.gids
            && published_qp.path.cuts_alike(self.path.mtu, self.length);
        if !(connected && in_sequence && published_qp.access.contains(need)) {
            return None;
        }
        let claimant = crate::Claimant { pd: published_qp.pd, qp: self.peer_qp, need };
        let offset = grant.locate(claimant, self.key, self.address, self.length.into()).ok()?;
        Some(grant.base.wrapping_add(offset))
    }
}
