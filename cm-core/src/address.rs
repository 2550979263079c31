//! Addresses and port spaces.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

use softcm_wire::cm::{Gid, ServiceId};

use crate::QpType;
use crate::host::{Checked, Refusal};

/// One of the four sets of ports, all independent of sockets' ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum PortSpace {
    /// IP over InfiniBand. On RoCE such an id never gets a device.
    Ipoib = 0x002,
    /// Reliable connections.
    Tcp = 0x106,
    /// Datagrams: service lookup and multicast.
    Udp = 0x111,
    /// Any QP type.
    Ib = 0x13f,
}

impl PortSpace {
    /// From the value of `enum rdma_port_space`.
    #[doc(hidden)]
    pub fn from_raw(raw: u16) -> Option<Self> {
        [Self::Ipoib, Self::Tcp, Self::Udp, Self::Ib].into_iter().find(|&space| space as u16 == raw)
    }

    /// `chosen` counts only where the space leaves a choice.
    pub(crate) fn qp_type(self, chosen: QpType) -> QpType {
        match self {
            Self::Tcp => QpType::RC,
            Self::Udp | Self::Ipoib => QpType::UD,
            Self::Ib => chosen,
        }
    }

    pub(crate) fn service(self, port: u16) -> ServiceId {
        ServiceId::new(self as u16, port)
    }
}

/// An `AF_IB` address. On RoCE, as in Linux, it can listen but not connect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct IbAddress {
    /// The partition key.
    pub pkey: u16,
    /// The flow label.
    pub flow_info: u32,
    /// The port's GID.
    pub gid: Gid,
    /// The port space and the port.
    pub service_id: u64,
    /// The bits of `service_id` that count.
    pub service_mask: u64,
    /// Kept, and otherwise unused.
    pub scope_id: u64,
}

impl IbAddress {
    /// The port space that the service id selects for an id created in `own`.
    pub(crate) fn port_space(&self, own: PortSpace) -> Checked<PortSpace> {
        let selects = |space: PortSpace| {
            (own == PortSpace::Ib || own == space)
                && (self.service_id ^ space.service(0).0) & self.service_mask == 0
        };
        [PortSpace::Ib, PortSpace::Tcp, PortSpace::Udp]
            .into_iter()
            .find(|&space| selects(space))
            .ok_or(Refusal::ServiceOutsidePortSpace)
    }
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    /// IPv4 or IPv6.
    Ip(SocketAddr),
    /// `AF_IB`.
    Ib(IbAddress),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Ib = 0,
    V4 = 4,
    V6 = 6,
}

impl Family {
    pub(crate) fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl Address {
    pub(crate) const ANY_V4: Self = Self::Ip(SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0));

    /// The port, in host byte order.
    pub fn port(&self) -> u16 {
        match self {
            Self::Ip(address) => address.port(),
            Self::Ib(address) => (address.service_id & address.service_mask) as u16,
        }
    }

    /// The GID that stands for this address on RoCEv2.
    pub(crate) fn gid(&self) -> Gid {
        match self {
            Self::Ip(address) => address.ip().into(),
            Self::Ib(address) => address.gid,
        }
    }

    /// `None` for `AF_IB`.
    pub fn socket_addr(&self) -> Option<SocketAddr> {
        match self {
            Self::Ip(address) => Some(*address),
            Self::Ib(_) => None,
        }
    }

    pub(crate) fn family(&self) -> Family {
        match self {
            Self::Ip(address) => Family::of(address.ip()),
            Self::Ib(_) => Family::Ib,
        }
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        match self {
            Self::Ip(address) => address.ip().is_unspecified(),
            Self::Ib(address) => u128::from_be_bytes(address.gid.0) <= 1,
        }
    }

    /// The interface that a link-local address names, and `None` for any other address.
    pub(crate) fn link(&self) -> Option<u32> {
        match self {
            Self::Ip(SocketAddr::V6(address)) if address.ip().is_unicast_link_local() => {
                Some(address.scope_id())
            }
            _ => None,
        }
    }

    /// Sockets take `::ffff:1.2.3.4` for an IPv4 address. The connection manager does not.
    pub(crate) fn is_mapped_v4(&self) -> bool {
        matches!(self, Self::Ip(SocketAddr::V6(address)) if address.ip().to_ipv4_mapped().is_some())
    }

    /// The wildcard of this family, on the same link or partition.
    pub(crate) fn wildcard(&self) -> Self {
        match self {
            Self::Ip(SocketAddr::V4(_)) => Self::ANY_V4,
            Self::Ip(SocketAddr::V6(address)) => {
                Self::Ip(SocketAddrV6::new(Ipv6Addr::UNSPECIFIED, 0, 0, address.scope_id()).into())
            }
            Self::Ib(address) => Self::Ib(IbAddress { pkey: address.pkey, ..IbAddress::default() }),
        }
    }

    pub(crate) fn with_port(mut self, space: PortSpace, port: u16) -> Self {
        match &mut self {
            Self::Ip(address) => address.set_port(port),
            Self::Ib(address) => {
                address.service_id = space.service(port).0;
                address.service_mask = u64::MAX;
            }
        }
        self
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl<I: Into<IpAddr>> From<(I, u16)> for Address {
    fn from(address: (I, u16)) -> Self {
        Self::Ip(address.into())
    }
}

impl From<IbAddress> for Address {
    fn from(address: IbAddress) -> Self {
        Self::Ib(address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Ib(address) => write!(f, "ib[{}]:{}", Ipv6Addr::from(address.gid.0), self.port()),
        }
    }
}
