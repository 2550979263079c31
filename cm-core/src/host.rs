//! All that the connection manager needs from its environment. Internal to softcm, and not stable.
//!
//! Any method may be called with the manager's or a channel's lock held. None may call back into
//! the [`Cm`] or into a layer above it, nor wait for a thread that does.
//!
//! [`Cm`]: crate::Cm

use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use softcm_wire::cm::{CommId, Mad, MadBytes};

pub use crate::command::Command;
pub use crate::engine::listener_wait::next_look_for_listener;
pub use crate::explained::Explained;
pub use crate::port::{PortClaim, Welcome};
pub use crate::refusal::{Checked, Refusal};
use crate::{DeviceId, Errno, EventKind, IdInfo, IdNumber, PortSpace, Result};

/// Another connection manager, or this one: a process or a remote host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer(pub u64);

/// How a message travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Envelope {
    /// The local device: the sender's in [`Host::send`], the receiver's in `Cm::receive`.
    pub device: DeviceId,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The other end: the receiver in [`Host::send`], the sender in `Cm::receive`.
    pub peer: Peer,
}

impl Envelope {
    /// For the answer to a message that came in this envelope.
    pub fn reversed(&self) -> Self {
        Self { source: self.destination, destination: self.source, ..*self }
    }
}

/// What lies behind a local address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    pub device: DeviceId,
    pub gid_index: u8,
    /// A value of `enum ibv_mtu`.
    pub mtu: u8,
    pub hop_limit: u8,
}

/// The outcome of looking for a route and a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// ADDR_RESOLVED.
    Found { source: IpAddr, interface: Interface },
    /// The command itself fails, as with ENETUNREACH when there is no route.
    Refused(Errno),
    /// ADDR_ERROR at once, as with ENODEV when the route's interface has no device.
    Failed(Errno),
    /// The neighbour does not answer: ADDR_ERROR with ETIMEDOUT after the caller's timeout.
    Silent,
    /// The neighbour has been asked. The host is asked again, ever less often, until that timeout.
    Asking,
}

/// The host's name for a stored [`PortClaim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClaimId(pub u64);

/// A QP that a request or a reply offers for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpOffer {
    /// Of the QP's device.
    pub guid: u64,
    pub qp_num: u32,
    /// The offering side's name for the connection.
    pub id: CommId,
}

/// What the other connection managers of the same host know of an offered QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OfferStanding {
    /// Nothing. The offer is now ours, until it is released.
    New,
    /// One of them has had this very offer.
    Duplicate,
    /// One of them has a connection to the QP, and will get a call of `Cm::end_stale_connection`.
    Stale,
}

/// The `sysctl` values and the capability that binding depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortPolicy {
    pub ephemeral: RangeInclusive<u16>,
    pub bind_v6_only: bool,
}

impl Default for PortPolicy {
    fn default() -> Self {
        Self { ephemeral: 32768..=60999, bind_v6_only: false }
    }
}

/// Something for a trace or a checker. Messages are not here: the host carries them itself.
#[derive(Clone, Copy, Debug)]
pub enum Observation<'a> {
    /// An id was created, or its state or its handshake's state changed.
    Changed(&'a IdInfo),
    /// A request made `child`.
    Spawned {
        listener: IdNumber,
        child: IdNumber,
    },
    /// An event is about to be handed to the id's handler.
    Event {
        id: IdNumber,
        kind: EventKind,
        status: i32,
    },
    Destroyed {
        id: IdNumber,
    },
    /// What Linux would have sent for a dead peer, about to be received.
    MadeUp {
        envelope: &'a Envelope,
        mad: &'a Mad,
    },
    /// A command of the byte interface returned.
    Command {
        channel: u64,
        command: Command,
        id: Option<IdNumber>,
        result: Result<()>,
        /// `Some` exactly when `result` is an error, which is then its [errno](Refusal::errno).
        refusal: Option<Refusal>,
    },
    /// A request was discarded because `backlog` others were waiting to be fetched. Each
    /// retransmission that meets a full backlog is reported again.
    RequestDropped {
        listener: IdNumber,
        backlog: u32,
    },
    /// The program fetched an event. A request's `id` is its listener.
    Fetched {
        channel: u64,
        id: IdNumber,
        child: Option<IdNumber>,
        kind: EventKind,
        status: i32,
    },
}

/// Something about to happen, which a fault may prevent.
#[derive(Clone, Copy, Debug)]
pub enum Attempt<'a> {
    /// A command of the byte interface, other than one that only asks. No lock is held.
    Command { command: Command, id: Option<IdNumber> },
    /// TIMEWAIT_EXIT is to be raised.
    TimewaitExit { id: IdNumber },
    /// A message is to be made up for a dead peer.
    MadeUp { envelope: &'a Envelope, mad: &'a Mad },
}

/// Implemented by the fabric, the simulator and the loom models.
pub trait Host: Send + Sync {
    /// Time since any fixed moment. It never goes back.
    fn now(&self) -> Duration;

    /// How many times faster than real time [`now`](Self::now) runs. Programs keep their own speed.
    fn time_scale(&self) -> u32 {
        1
    }

    /// Asks for one call of `Cm::run_timers` at `deadline` or later, replacing any earlier request.
    /// That call asks again if timers remain.
    fn wake_at(&self, deadline: Duration);

    /// Queues a message for `envelope.peer`'s `Cm::receive`, which may be our own. Messages to one
    /// peer keep their order. A message for a dead peer or an unplugged device vanishes.
    fn send(&self, envelope: &Envelope, mad: &MadBytes);

    /// Who should get a request for `destination` sent from `device`: the owner of the claim with
    /// the best [`PortClaim::welcome`], a remote host, or else ourselves, so that we reject it.
    fn listener(&self, device: DeviceId, space: PortSpace, destination: SocketAddr) -> Peer;

    /// Whether nobody listens there yet, but another process could be about to. The request then
    /// waits a moment for it. The peer is what [`listener`](Self::listener) has just given.
    fn listener_may_be_late(&self, _: Peer, _: DeviceId, _: PortSpace, _: SocketAddr) -> bool {
        false
    }

    /// Not zero, and unique among the live connections of the fabric.
    fn next_comm_id(&self) -> CommId;

    fn random(&self) -> u32;

    /// EADDRNOTAVAIL if `address` is not local, and ENODEV if no device has it. `scope` is the
    /// interface index of a link-local address, or zero for any.
    fn interface(&self, address: IpAddr, scope: u32) -> Result<Interface>;

    /// `source` is `None` for an id bound to a wildcard. `destination` is never a wildcard, and has
    /// a scope only if it is link-local and must be reached by that interface.
    fn resolve(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution;

    /// The same lookup once more, after [`Resolution::Asking`].
    fn resolve_again(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        self.resolve(source, destination)
    }

    /// An error becomes ROUTE_ERROR. On RoCE only an injected fault gives one.
    fn check_route(&self, _source: SocketAddr, _destination: SocketAddr) -> Result<()> {
        Ok(())
    }

    /// Whether the process may bind ports below 1024.
    fn is_privileged(&self) -> bool {
        false
    }

    /// Asked at every bind.
    fn port_policy(&self) -> PortPolicy;

    /// Stores `claim`, unless it [conflicts](PortClaim::conflicts) with a live one, in one step.
    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId>;

    /// The same for a new version of `held`, which has the same space and port and is not compared.
    /// On failure the old version stays.
    fn replace_port(&self, held: ClaimId, claim: &PortClaim) -> Result<()>;

    /// Also called for a claim that the host has already voided because its device is gone.
    fn release_port(&self, held: ClaimId);

    /// Asked for each QP that this manager does not know already. Linux has one manager for a host,
    /// so a host that has several must compare their offers.
    fn claim_offer(&self, _offer: QpOffer) -> OfferStanding {
        OfferStanding::New
    }

    /// The offer's connection is over, whichever manager has claimed it, if any has.
    fn release_offer(&self, _offer: QpOffer) {}

    /// The other manager of this host that has claimed this very offer.
    fn holder_of(&self, _offer: QpOffer) -> Option<Peer> {
        None
    }

    /// A request from `peer` was discarded without an answer. If that is a manager which can hear of
    /// our death, it should get a call of `Cm::request_ignored`.
    fn report_ignored(&self, _peer: Peer, _request: CommId) {}

    /// Whether a device has the loopback addresses, as none does on Linux. If not, an id that binds
    /// one gets no device.
    fn serves_loopback(&self) -> bool {
        true
    }

    /// An id with the address `source` joins a group. What this returns is dropped when it leaves.
    fn join_group(&self, _source: IpAddr, _group: IpAddr) -> Result<Option<Box<dyn Send + Sync>>> {
        Ok(None)
    }

    /// Asked once, when the manager is made. If false, `observe` is never called.
    fn observing(&self) -> bool {
        false
    }

    fn observe(&self, _observation: Observation<'_>) {}

    /// If observing: a call on an id begins, by whichever interface it was made.
    fn call_began(&self, _id: IdNumber, _command: Command) {}

    /// If observing: that call has failed.
    fn call_failed(&self, _id: IdNumber, _command: Command, _errno: Errno) {}

    /// Asked only if observing. An error prevents the attempt, and is a command's result.
    fn admit(&self, _attempt: Attempt<'_>) -> Result<()> {
        Ok(())
    }
}
