//! What the connection manager tells a program.

use std::fmt;

use softcm_wire::cm::{Ece, RejectReason, SidrStatus};

use crate::{AddressVector, Errno, EventKind, Id, ReadLimits};

/// Whether a handler keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Flow {
    /// Keep the id: a return of zero in Linux.
    Continue,
    /// Destroy the id, with no further callback: a nonzero return in Linux.
    Destroy,
}

/// The peer's side of a connection. Its private data belongs to whoever holds the event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Offer {
    /// The peer's QP.
    pub qp_num: u32,
    /// The message's whole field, padded with zeros: the sender's length does not travel.
    pub private_data: Box<[u8]>,
    /// The peer's limits **already swapped** to the receiver's side, so fit to pass to `accept`.
    pub our_limits: ReadLimits,
    /// In a request only.
    pub retry_count: u8,
    /// For the receiver's QP.
    pub rnr_retry_count: u8,
    /// Whether the peer offers end-to-end flow control.
    pub flow_control: bool,
    /// Whether the peer's QP has a shared receive queue.
    pub srq: bool,
    /// Vendor options.
    pub ece: Ece,
}

/// Where to send datagrams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatagramTarget {
    /// For the address handle.
    pub route: AddressVector,
    /// The remote QP, or `0xffffff` for a multicast group.
    pub qp_num: u32,
    /// The key that datagrams must carry.
    pub qkey: u32,
}

/// One join of a multicast group. Joining a group twice gives two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Membership(pub(crate) u64);

/// Something that happened to an id. `Child` names the new id of a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<Child = Id> {
    /// The id has a device and a source address.
    AddrResolved,
    /// Address resolution failed and may be tried again, or a datagram service gave a bad Q_Key.
    AddrError(Errno),
    /// The id can connect.
    RouteResolved,
    /// Route resolution failed and may be tried again.
    RouteError(Errno),
    /// To a listener. Dropping `child` rejects the request.
    ConnectRequest {
        /// The new id. Its events wait until it has a handler.
        child: Child,
        /// What the requester sent. A UD request has only private data.
        offer: Offer,
    },
    /// The peer accepted. Ready the QP, then call `establish`.
    ConnectResponse(Offer),
    /// The peer never answered, or its link address changed.
    Unreachable,
    /// The handshake is over. Neither `Disconnected` nor `TimewaitExit` follows.
    Rejected {
        /// Linux's event status.
        reason: RejectReason,
        /// The message's whole field.
        private_data: Box<[u8]>,
    },
    /// To the passive side: the peer confirmed.
    Established,
    /// A UD request was accepted. Linux calls this ESTABLISHED.
    ServiceFound {
        /// The service's QP.
        target: DatagramTarget,
        /// The message's whole field.
        private_data: Box<[u8]>,
    },
    /// A UD request was refused. Linux calls this UNREACHABLE.
    ServiceRefused {
        /// Linux's event status.
        status: SidrStatus,
        /// The message's whole field.
        private_data: Box<[u8]>,
    },
    /// The connection ended. If the peer ended it, answer with `disconnect`.
    Disconnected {
        /// Whether our request to disconnect was never answered.
        timed_out: bool,
    },
    /// The id's last event: it is destroyed when the handler returns.
    DeviceRemoval,
    /// A join completed.
    MulticastJoin {
        /// Which join.
        membership: Membership,
        /// The group.
        target: DatagramTarget,
    },
    /// The device's network interface failed over.
    AddrChange,
    /// The QP may be used again.
    TimewaitExit,
    /// Written to a channel by the program itself.
    User {
        /// Whether librdmacm wrote it for its own use.
        internal: bool,
        /// The writer's choice.
        status: i32,
        /// The writer's choice.
        argument: u64,
    },
}

impl<Child> Event<Child> {
    /// The type that Linux gives this event.
    pub fn kind(&self) -> EventKind {
        match self {
            Self::AddrResolved => EventKind::AddrResolved,
            Self::AddrError(_) => EventKind::AddrError,
            Self::RouteResolved => EventKind::RouteResolved,
            Self::RouteError(_) => EventKind::RouteError,
            Self::ConnectRequest { .. } => EventKind::ConnectRequest,
            Self::ConnectResponse(_) => EventKind::ConnectResponse,
            Self::Unreachable | Self::ServiceRefused { .. } => EventKind::Unreachable,
            Self::Rejected { .. } => EventKind::Rejected,
            Self::Established | Self::ServiceFound { .. } => EventKind::Established,
            Self::Disconnected { .. } => EventKind::Disconnected,
            Self::DeviceRemoval => EventKind::DeviceRemoval,
            Self::MulticastJoin { .. } => EventKind::MulticastJoin,
            Self::AddrChange => EventKind::AddrChange,
            Self::TimewaitExit => EventKind::TimewaitExit,
            Self::User { internal: false, .. } => EventKind::User,
            Self::User { internal: true, .. } => EventKind::Internal,
        }
    }

    /// The status that Linux gives this event: zero, a negative errno, or a positive reason.
    pub fn status(&self) -> i32 {
        match self {
            Self::AddrError(errno) | Self::RouteError(errno) => errno.0.wrapping_neg(),
            Self::Unreachable | Self::Disconnected { timed_out: true } => -Errno::ETIMEDOUT.0,
            Self::Rejected { reason, .. } => reason.0.into(),
            Self::ServiceRefused { status, .. } => status.0.into(),
            Self::User { status, .. } => *status,
            _ => 0,
        }
    }

    /// Empty if the event has none.
    pub fn private_data(&self) -> &[u8] {
        match self {
            Self::ConnectRequest { offer, .. } | Self::ConnectResponse(offer) => {
                &offer.private_data
            }
            Self::Rejected { private_data, .. }
            | Self::ServiceFound { private_data, .. }
            | Self::ServiceRefused { private_data, .. } => private_data,
            _ => &[],
        }
    }

    /// The same event, with a request's child named another way.
    #[doc(hidden)]
    pub fn map_child<Other>(self, rename: impl FnOnce(Child) -> Other) -> Event<Other> {
        match self {
            Self::AddrResolved => Event::AddrResolved,
            Self::AddrError(errno) => Event::AddrError(errno),
            Self::RouteResolved => Event::RouteResolved,
            Self::RouteError(errno) => Event::RouteError(errno),
            Self::ConnectRequest { child, offer } => {
                Event::ConnectRequest { child: rename(child), offer }
            }
            Self::ConnectResponse(offer) => Event::ConnectResponse(offer),
            Self::Unreachable => Event::Unreachable,
            Self::Rejected { reason, private_data } => Event::Rejected { reason, private_data },
            Self::Established => Event::Established,
            Self::ServiceFound { target, private_data } => {
                Event::ServiceFound { target, private_data }
            }
            Self::ServiceRefused { status, private_data } => {
                Event::ServiceRefused { status, private_data }
            }
            Self::Disconnected { timed_out } => Event::Disconnected { timed_out },
            Self::DeviceRemoval => Event::DeviceRemoval,
            Self::MulticastJoin { membership, target } => {
                Event::MulticastJoin { membership, target }
            }
            Self::AddrChange => Event::AddrChange,
            Self::TimewaitExit => Event::TimewaitExit,
            Self::User { internal, status, argument } => Event::User { internal, status, argument },
        }
    }
}

/// Linux's name for the event, and its status unless that is zero.
impl<Child> fmt::Display for Event<Child> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status() {
            0 => self.kind().fmt(f),
            status => write!(f, "{} (status {status})", self.kind()),
        }
    }
}
