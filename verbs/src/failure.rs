//! Why work failed. A reason becomes a status, a NAK or an event only at the edge.

use crate::{Error, Syndrome};
use softcm_abi::{Access, EventType, Mtu, QpType, WcStatus, WrOpcode};

/// An access that a key does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("key {key:#x} does not give {length} bytes at {address:#x}: {problem}")]
pub struct KeyFailure {
    pub key: u32,
    pub address: u64,
    pub length: u64,
    pub problem: KeyProblem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyProblem {
    #[error("no region or window has it")]
    Unknown,
    #[error("it has been deregistered")]
    Deregistered,
    #[error("it is a region's lkey, and a peer must use the rkey")]
    LocalKey,
    #[error("it is a region's rkey, and local access needs the lkey")]
    RemoteKey,
    #[error("its window is not bound")]
    Unbound,
    #[error("it is of another protection domain")]
    OtherPd,
    #[error("it lacks {0:?}")]
    Lacks(Access),
    #[error("a window's key is for remote access only")]
    WindowUsedLocally,
    #[error("its window is bound to another QP")]
    OtherQp,
    #[error("they are not all within its region")]
    OutOfBounds,
}

/// Why a request of the send queue completes with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendFailure {
    #[error("the QP is in the error state")]
    Flushed,
    #[error("a fault rule chose it")]
    Injected(WcStatus),
    #[error("a fault rule lost it each time that it was sent")]
    Lost,
    #[error(transparent)]
    Key(#[from] KeyFailure),
    #[error("its buffer is no longer mapped")]
    Unmapped,
    #[error("its address handle is gone, or is of another protection domain")]
    BadAddressHandle,
    #[error("the link of its path is down, or its source GID has been removed")]
    NoPath,
    #[error("the window cannot be bound: {0}")]
    Bind(Error),
    #[error("the key cannot be invalidated: {0}")]
    Invalidate(Error),
    #[error("a {} QP cannot carry {}", .service.name(), .opcode.c_name())]
    OpcodeNotOffered { opcode: WrOpcode, service: QpType },
    #[error("the card does not support {}", .0.c_name())]
    NotSupported(WrOpcode),
    #[error("the path MTU is {} here and {} at the peer", .own.bytes(), .peer.bytes())]
    MtuMismatch { own: Mtu, peer: Mtu },
    #[error("the response does not fit the request")]
    BadResponse,
    /// The responder's [`RequestFailure`] says more, in these three.
    #[error("the peer found the request invalid")]
    PeerFoundInvalid,
    #[error("the peer refused the access")]
    PeerRefusedAccess,
    #[error("the peer could not carry it out")]
    PeerFailed,
    #[error("the peer never answered")]
    NoAnswer,
    #[error("the peer never had a receive posted")]
    NoReceive,
}

impl SendFailure {
    pub fn status(self) -> WcStatus {
        match self {
            Self::Flushed | Self::NoPath => WcStatus::WrFlushErr,
            Self::Injected(status) => status,
            Self::Key(_) | Self::Unmapped => WcStatus::LocProtErr,
            Self::BadAddressHandle
            | Self::Invalidate(_)
            | Self::NotSupported(_)
            | Self::OpcodeNotOffered { .. } => WcStatus::LocQpOpErr,
            Self::Bind(_) => WcStatus::MwBindErr,
            Self::BadResponse | Self::MtuMismatch { .. } => WcStatus::BadRespErr,
            Self::PeerFoundInvalid => WcStatus::RemInvReqErr,
            Self::PeerRefusedAccess => WcStatus::RemAccessErr,
            Self::PeerFailed => WcStatus::RemOpErr,
            Self::NoAnswer | Self::Lost => WcStatus::RetryExcErr,
            Self::NoReceive => WcStatus::RnrRetryExcErr,
        }
    }
}

/// Why a responder does not carry out a peer's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestFailure {
    #[error("no receive is posted")]
    NoReceive,
    #[error("the message cannot be fetched from the sender's memory, and must come in packets")]
    CannotFetch,
    #[error("the packet's length, flags or opcode do not fit its message")]
    Malformed,
    #[error("the sender's packets are not cut to this QP's path MTU of {}", .own.bytes())]
    MtuMismatch { own: Mtu },
    #[error("the sender's GIDs are not the two that this QP was given")]
    GidMismatch,
    #[error("the receive's completion did not fit its CQ")]
    CqOverrun,
    #[error("max_dest_rd_atomic is 0")]
    NoReadResources,
    #[error("an atomic's address is not a multiple of 8")]
    Misaligned,
    #[error("too many reads and atomics are outstanding")]
    TooManyReads,
    #[error("{outstanding} reads and atomics are outstanding, and max_dest_rd_atomic is {limit}")]
    ReadDepthExceeded { outstanding: u8, limit: u8 },
    #[error("the QP does not allow {0:?}")]
    NotEnabled(Access),
    #[error("the key cannot be invalidated: {0}")]
    Invalidate(Error),
    #[error(transparent)]
    Key(KeyFailure),
    #[error("the memory is no longer mapped")]
    Unmapped,
    #[error("{length} bytes came for a receive of {capacity}")]
    ReceiveTooShort { length: u32, capacity: u64 },
    #[error("in the receive, {0}")]
    ReceiveKey(KeyFailure),
    #[error("the receive's buffer is no longer mapped")]
    ReceiveUnmapped,
    #[error("a fault rule chose the receive")]
    InjectedAtReceive(WcStatus),
    #[error("a fault rule chose the peer's request")]
    InjectedAtPeer(Syndrome),
}

impl RequestFailure {
    /// What a reliable responder answers.
    pub(crate) fn syndrome(self, min_rnr_timer: u8) -> Syndrome {
        match self {
            Self::NoReceive => Syndrome::NotReady(min_rnr_timer),
            Self::CannotFetch => Syndrome::SendByValue,
            Self::GidMismatch | Self::CqOverrun => Syndrome::Dropped,
            Self::Malformed
            | Self::MtuMismatch { .. }
            | Self::NoReadResources
            | Self::Misaligned
            | Self::TooManyReads
            | Self::ReadDepthExceeded { .. }
            | Self::NotEnabled(_)
            | Self::Invalidate(_)
            | Self::ReceiveTooShort { .. }
            | Self::InjectedAtReceive(WcStatus::LocLenErr) => Syndrome::InvalidRequest,
            Self::Key(_) | Self::Unmapped => Syndrome::AccessError,
            Self::ReceiveKey(_) | Self::ReceiveUnmapped | Self::InjectedAtReceive(_) => {
                Syndrome::OperationError
            }
            Self::InjectedAtPeer(syndrome) => syndrome,
        }
    }

    /// The status of the receive, if the fault is the receive's.
    pub(crate) fn receive_status(self) -> Option<WcStatus> {
        match self {
            Self::ReceiveTooShort { .. } => Some(WcStatus::LocLenErr),
            Self::ReceiveKey(_)
            | Self::ReceiveUnmapped
            | Self::InjectedAtPeer(Syndrome::OperationError) => Some(WcStatus::LocProtErr),
            Self::InjectedAtReceive(status) => Some(status),
            _ => None,
        }
    }

    /// The status of a receive that the request had taken, whoever is at fault.
    pub(crate) fn status_of_taken_receive(self) -> Option<WcStatus> {
        self.receive_status().or(match self.syndrome(0) {
            Syndrome::InvalidRequest => Some(WcStatus::RemInvReqErr),
            Syndrome::AccessError => Some(WcStatus::RemAccessErr),
            _ => None,
        })
    }

    /// The event by which a reliable responder's program hears of it, if no receive can tell it.
    pub(crate) fn event(self) -> Option<EventType> {
        match (self.syndrome(0), self.receive_status()) {
            (Syndrome::InvalidRequest, None) => Some(EventType::QpReqErr),
            (Syndrome::AccessError, None) => Some(EventType::QpAccessErr),
            _ => (self == Self::InjectedAtPeer(Syndrome::OperationError))
                .then_some(EventType::QpFatal),
        }
    }
}
