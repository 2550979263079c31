//! The small values that messages are made of.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::MadBytes;
use super::field::{Field, Place};

macro_rules! newtypes {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub $inner);

        impl Field for $name {
            const ZERO: Self = Self(Field::ZERO);

            #[inline(always)]
            fn read(bytes: &MadBytes, place: Place) -> Self {
                Self(Field::read(bytes, place))
            }

            #[inline(always)]
            fn write(&self, bytes: &mut MadBytes, place: Place) {
                self.0.write(bytes, place);
            }
        }
    )*};
}

newtypes! {
    /// One side's name for a connection. Zero means "not known".
    CommId(u32);
    /// What a request asks for. The RDMA CM's are a port space and a port.
    ServiceId(u64);
    /// A port's global identifier. On RoCEv2 it is an IP address.
    Gid([u8; 16]);
    /// Why a connection was rejected: the status of a REJECTED event.
    RejectReason(u16);
    /// The outcome of a service id request.
    SidrStatus(u8);
    /// The message that an MRA or a REJ answers.
    Subject(u8);
}

impl fmt::Display for CommId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

impl ServiceId {
    pub const fn new(port_space: u16, port: u16) -> Self {
        Self((port_space as u64) << 16 | port as u64)
    }

    /// `None` if the id lies outside the RDMA CM's ranges.
    pub const fn port_space(self) -> Option<u16> {
        if self.0 >> 32 == 0 { Some((self.0 >> 16) as u16) } else { None }
    }

    pub const fn port(self) -> u16 {
        self.0 as u16
    }
}

impl Gid {
    /// The address that a RoCEv2 GID stands for.
    pub fn ip(self) -> IpAddr {
        Ipv6Addr::from(self.0).to_canonical()
    }
}

impl From<IpAddr> for Gid {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

impl RejectReason {
    /// No QP is available.
    pub const NO_QP: Self = Self(1);
    /// The peer is out of resources.
    pub const NO_RESOURCES: Self = Self(3);
    /// The requester gave up before it had a reply.
    pub const TIMEOUT: Self = Self(4);
    /// The request is not supported.
    pub const UNSUPPORTED: Self = Self(5);
    /// The message names no connection.
    pub const INVALID_COMM_ID: Self = Self(6);
    /// Nothing listens on the port.
    pub const INVALID_SERVICE_ID: Self = Self(8);
    /// The QP type is wrong.
    pub const INVALID_TRANSPORT: Self = Self(9);
    /// The QP is connected already.
    pub const STALE_CONNECTION: Self = Self(10);
    /// The peer has no such GID.
    pub const INVALID_GID: Self = Self(12);
    /// The path MTU is not supported.
    pub const INVALID_MTU: Self = Self(26);
    /// The program rejected, or destroyed its id.
    pub const CONSUMER: Self = Self(28);
    /// A vendor option is not supported.
    pub const VENDOR_OPTION: Self = Self(35);

    /// A few words for the reasons named above.
    #[doc(hidden)]
    pub const fn meaning(self) -> Option<&'static str> {
        Some(match self {
            Self::NO_QP => "no QP available",
            Self::NO_RESOURCES => "no resources",
            Self::TIMEOUT => "the peer gave up",
            Self::UNSUPPORTED => "unsupported request",
            Self::INVALID_COMM_ID => "unknown connection",
            Self::INVALID_SERVICE_ID => "nothing listens there",
            Self::INVALID_TRANSPORT => "wrong transport",
            Self::STALE_CONNECTION => "stale connection",
            Self::INVALID_GID => "unknown GID",
            Self::INVALID_MTU => "unsupported MTU",
            Self::CONSUMER => "rejected by the program",
            Self::VENDOR_OPTION => "vendor option not supported",
            _ => return None,
        })
    }
}

impl SidrStatus {
    /// The reply names a QP.
    pub const SUCCESS: Self = Self(0);
    /// Nothing listens for the service id.
    pub const UNSUPPORTED: Self = Self(1);
    /// The program rejected, or its backlog was full.
    pub const REJECTED: Self = Self(2);
}

impl Subject {
    pub const REQ: Self = Self(0);
    pub const REP: Self = Self(1);
    pub const OTHER: Self = Self(2);
}

/// The kind of queue pair that a request wants to connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Transport {
    #[default]
    Rc,
    Uc,
    Xrc,
    /// Reliable datagram, or a reserved value.
    Unsupported,
}

impl Transport {
    const SERVICE_TYPE: Place = Place::at(43, 5, 2);
    const EXTENSION: Place = Place::at(51, 5, 3);

    pub(super) fn read(bytes: &MadBytes) -> Self {
        match (Self::SERVICE_TYPE.get(bytes), Self::EXTENSION.get(bytes)) {
            (0, _) => Self::Rc,
            (1, _) => Self::Uc,
            (3, 1) => Self::Xrc,
            _ => Self::Unsupported,
        }
    }

    pub(super) fn write(&self, bytes: &mut MadBytes) {
        let (service_type, extension) = match self {
            Self::Rc => (0, 0),
            Self::Uc => (1, 0),
            Self::Unsupported => (2, 0),
            Self::Xrc => (3, 1),
        };
        Self::SERVICE_TYPE.put(bytes, service_type);
        Self::EXTENSION.put(bytes, extension);
    }
}

/// Enhanced connection establishment: options that two adapters of one vendor agree on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ece {
    /// 24 bits.
    pub vendor_id: u32,
    /// Their meaning is the vendor's.
    pub options: u32,
}

impl Ece {
    /// `vendor` lists the bytes that hold the vendor id, most significant first.
    #[inline(always)]
    pub(super) fn read(bytes: &MadBytes, vendor: [usize; 3]) -> Self {
        let [high, middle, low] = vendor.map(|byte| u8::read(bytes, Place::at(byte, 0, 8)));
        Self {
            vendor_id: u32::from_be_bytes([0, high, middle, low]),
            options: u32::read(bytes, Place::MODIFIER),
        }
    }

    #[inline(always)]
    pub(super) fn write(&self, bytes: &mut MadBytes, vendor: [usize; 3]) {
        for (byte, value) in vendor.into_iter().zip(&self.vendor_id.to_be_bytes()[1..]) {
            value.write(bytes, Place::at(byte, 0, 8));
        }
        self.options.write(bytes, Place::MODIFIER);
    }
}
