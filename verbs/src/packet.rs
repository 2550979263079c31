//! The engine's packets. They mean what InfiniBand's do, so that a host can put them on a ring as
//! they are or translate them one for one to RoCEv2.

use crate::Psn;
use softcm_abi::Mtu;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Any bytes are a valid header, since it may come from a broken peer.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    /// An [`Op`].
    pub op: u8,
    /// [`Flags`].
    pub flags: u8,
    /// The sender's QP type.
    pub service: u8,
    /// A [`Syndrome`], in responses. Local links: a `QueryHint`, in reads and atomics.
    pub syndrome: u8,
    pub dest_qp: u32,
    /// Known on local links, and for datagrams.
    pub src_qp: u32,
    pub psn: Psn,
    /// Immediate data as the program gave it, a key to invalidate, a flush's scope, or in a response
    /// the count of messages received.
    pub word: u32,
    /// The remote key, or a datagram's Q_Key.
    pub key: u32,
    pub length: u32,
    /// Local links: counts retransmissions, so that a stale refusal is recognised.
    pub attempt: u8,
    /// Local links: the sender's path MTU in three bits, below the number of its last run of copies.
    pub mtu_and_run: u8,
    /// Local links: the sender's [`PathSummary::gids`](crate::PathSummary::gids).
    pub gids: u16,
    pub address: u64,
}

impl Header {
    #[inline]
    pub fn has(&self, flags: Flags) -> bool {
        self.flags & flags.bits() != 0
    }

    /// `None` from another host, whose packets are themselves no longer than its MTU.
    #[inline(always)]
    pub(crate) fn sender_mtu(&self) -> Option<Mtu> {
        Mtu::from_raw((self.mtu_and_run & 7).into())
    }

    #[inline(always)]
    pub(crate) fn copy_run(&self) -> u8 {
        self.mtu_and_run >> 3
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Op {
    /// A datagram's payload starts with its GRH.
    Send,
    Write,
    Read,
    /// The payload is the value to swap in and the value to compare, in host order.
    CompareSwap,
    /// The payload is the value to add and a zero.
    FetchAdd,
    AtomicWrite,
    ReadResponse,
    /// The payload is the old value, in host order.
    AtomicResponse,
    Ack,
    /// Local links: a receive was posted, so an RNR wait can end early.
    Resume,
    /// Local links: the requester has reached the responder's memory without a packet.
    Touch,
    Flush,
    /// Local links: the reads that were held are to be answered now.
    Proceed,
}

impl Op {
    #[inline]
    pub fn from_raw(raw: u8) -> Option<Self> {
        use Op::*;
        const ALL: [Op; 13] = [
            Send,
            Write,
            Read,
            CompareSwap,
            FetchAdd,
            AtomicWrite,
            ReadResponse,
            AtomicResponse,
            Ack,
            Resume,
            Touch,
            Flush,
            Proceed,
        ];
        ALL.get(usize::from(raw)).copied()
    }

    #[inline]
    pub(crate) fn is_for_requester(self) -> bool {
        matches!(self, Self::ReadResponse | Self::AtomicResponse | Self::Ack | Self::Resume)
    }

    /// Whether it is a request that a wire would carry too.
    #[inline]
    pub(crate) fn is_request(self) -> bool {
        !self.is_for_requester() && !matches!(self, Self::Touch | Self::Proceed)
    }
}

/// What a local requester says about a read or an atomic. On a wire these are matters of timing.
#[derive(Clone, Copy)]
pub(crate) struct QueryHint {
    /// How many earlier reads and atomics are unanswered.
    pub ahead: u8,
    /// The answer is to wait for an [`Op::Proceed`], so that the requests between pass it.
    pub is_held: bool,
}

impl QueryHint {
    pub(crate) fn to_raw(self) -> u8 {
        self.ahead & 0x7f | u8::from(self.is_held) << 7
    }

    pub(crate) fn from_raw(raw: u8) -> Self {
        Self { ahead: raw & 0x7f, is_held: raw >> 7 == 1 }
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u8 {
        const FIRST = 1;
        const LAST = 1 << 1;
        const SOLICITED = 1 << 2;
        const ACK_WANTED = 1 << 3;
        const IMMEDIATE = 1 << 4;
        const INVALIDATE = 1 << 5;
        /// Local links: the payload only says where the whole message lies in the sender's memory.
        const BY_REFERENCE = 1 << 6;
        /// Local links: more will follow soon, so the receiver does better to take them in batches.
        /// On a touch, it invites the receiver to wait for a pipeline of writes or reads.
        const STREAMING = 1 << 7;
    }
}

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack,
    /// No receive is posted. Holds the code of the time to wait.
    NotReady(u8),
    OutOfSequence,
    InvalidRequest,
    AccessError,
    OperationError,
    /// Local links: a card would have dropped this silently. A local requester never times out on
    /// silence, so it has to be told.
    Dropped,
    /// Local links: a message sent by reference could not be fetched.
    SendByValue,
}

impl Syndrome {
    /// InfiniBand's encoding, with the local syndromes in its reserved range.
    #[inline]
    pub fn to_raw(self) -> u8 {
        match self {
            Self::Ack => 0x1f,
            Self::NotReady(timer) => 0x20 | timer & 0x1f,
            Self::OutOfSequence => 0x60,
            Self::InvalidRequest => 0x61,
            Self::AccessError => 0x62,
            Self::OperationError => 0x63,
            Self::Dropped => 0x40,
            Self::SendByValue => 0x41,
        }
    }

    #[inline]
    pub fn from_raw(raw: u8) -> Option<Self> {
        Some(match raw {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::NotReady(raw & 0x1f),
            0x40 => Self::Dropped,
            0x41 => Self::SendByValue,
            0x60 => Self::OutOfSequence,
            0x61 => Self::InvalidRequest,
            0x62 => Self::AccessError,
            0x63 => Self::OperationError,
            _ => return None,
        })
    }
}

/// The payload of a packet with [`Flags::BY_REFERENCE`].
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Reference {
    pub address: u64,
    pub length: u32,
    pub key: u32,
}
