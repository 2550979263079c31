//! Opcodes, and which headers a packet with each has.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Service {
    ReliableConnection = 0x00,
    UnreliableConnection = 0x20,
    UnreliableDatagram = 0x60,
}

macro_rules! operations {
    ($($name:ident = $code:literal,)*) => {
        /// The low five bits of an opcode.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Operation {
            $($name = $code,)*
        }

        impl Operation {
            #[inline]
            const fn from_raw(raw: u8) -> Option<Self> {
                match raw {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

operations! {
    SendFirst = 0x00,
    SendMiddle = 0x01,
    SendLast = 0x02,
    SendLastWithImmediate = 0x03,
    SendOnly = 0x04,
    SendOnlyWithImmediate = 0x05,
    WriteFirst = 0x06,
    WriteMiddle = 0x07,
    WriteLast = 0x08,
    WriteLastWithImmediate = 0x09,
    WriteOnly = 0x0a,
    WriteOnlyWithImmediate = 0x0b,
    ReadRequest = 0x0c,
    ReadResponseFirst = 0x0d,
    ReadResponseMiddle = 0x0e,
    ReadResponseLast = 0x0f,
    ReadResponseOnly = 0x10,
    Acknowledge = 0x11,
    AtomicAcknowledge = 0x12,
    CompareSwap = 0x13,
    FetchAdd = 0x14,
    SendLastWithInvalidate = 0x16,
    SendOnlyWithInvalidate = 0x17,
    Flush = 0x1c,
    AtomicWrite = 0x1d,
}

use Operation::*;

/// An operation and a transport service that supports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opcode(Service, Operation);

impl Opcode {
    /// The opcode of a connection message: a UD send of one packet.
    pub const DATAGRAM: Self = Self(Service::UnreliableDatagram, SendOnly);

    #[inline]
    pub const fn new(service: Service, operation: Operation) -> Option<Self> {
        let exists = match service {
            Service::ReliableConnection => true,
            Service::UnreliableConnection => (operation as u8) < ReadRequest as u8,
            Service::UnreliableDatagram => matches!(operation, SendOnly | SendOnlyWithImmediate),
        };
        if exists { Some(Self(service, operation)) } else { None }
    }

    #[inline]
    pub fn from_raw(raw: u8) -> Option<Self> {
        let service = match raw & 0xe0 {
            0x00 => Service::ReliableConnection,
            0x20 => Service::UnreliableConnection,
            0x60 => Service::UnreliableDatagram,
            _ => return None,
        };
        Self::new(service, Operation::from_raw(raw & 0x1f)?)
    }

    #[inline]
    pub const fn to_raw(self) -> u8 {
        self.0 as u8 | self.1 as u8
    }

    #[inline]
    pub const fn service(self) -> Service {
        self.0
    }

    #[inline]
    pub const fn operation(self) -> Operation {
        self.1
    }

    #[inline]
    pub const fn has_payload(self) -> bool {
        !matches!(
            self.1,
            ReadRequest | Acknowledge | AtomicAcknowledge | CompareSwap | FetchAdd | Flush
        )
    }

    /// The flush extended transport header.
    #[inline]
    pub(super) const fn has_feth(self) -> bool {
        matches!(self.1, Flush)
    }

    /// The datagram extended transport header.
    #[inline]
    pub(super) const fn has_deth(self) -> bool {
        matches!(self.0, Service::UnreliableDatagram)
    }

    /// The RDMA extended transport header.
    #[inline]
    pub(super) const fn has_reth(self) -> bool {
        matches!(
            self.1,
            WriteFirst | WriteOnly | WriteOnlyWithImmediate | ReadRequest | AtomicWrite | Flush
        )
    }

    /// The atomic extended transport header.
    #[inline]
    pub(super) const fn has_atomic_eth(self) -> bool {
        matches!(self.1, CompareSwap | FetchAdd)
    }

    /// The ACK extended transport header.
    #[inline]
    pub(super) const fn has_aeth(self) -> bool {
        matches!(
            self.1,
            ReadResponseFirst
                | ReadResponseLast
                | ReadResponseOnly
                | Acknowledge
                | AtomicAcknowledge
        )
    }

    /// The header that returns the value which an atomic found.
    #[inline]
    pub(super) const fn has_atomic_ack_eth(self) -> bool {
        matches!(self.1, AtomicAcknowledge)
    }

    /// ImmDt.
    #[inline]
    pub const fn has_immediate(self) -> bool {
        matches!(
            self.1,
            SendLastWithImmediate
                | SendOnlyWithImmediate
                | WriteLastWithImmediate
                | WriteOnlyWithImmediate
        )
    }

    /// IETH.
    #[inline]
    pub const fn has_invalidate(self) -> bool {
        matches!(self.1, SendLastWithInvalidate | SendOnlyWithInvalidate)
    }
}
