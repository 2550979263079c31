//! Descriptions of devices and ids.

use softcm_wire::cm::CommId;

use crate::{Address, HandshakeState, PathRecord, PortSpace, QpType};

/// A device, from its arrival to its removal. Plugging it in again gives a new value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId(pub u32);

/// An RDMA device with one RoCEv2 port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// Changes each time that the device is plugged in.
    pub id: DeviceId,
    /// The node GUID as a number; it travels big-endian.
    pub guid: u64,
    /// What `ibv_get_device_index` gives.
    pub index: u32,
}

/// Counts a connection manager's ids from 1. Unlike a handle, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IdNumber(pub u64);

/// Where an id is in its life: Linux's `enum rdma_cm_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IdState {
    /// Just created.
    Idle,
    /// It holds a port.
    AddrBound,
    /// It waits for `AddrResolved`.
    AddrQuery,
    /// It has a device and a destination.
    AddrResolved,
    /// It waits for `RouteResolved`.
    RouteQuery,
    /// It can connect.
    RouteResolved,
    /// It takes requests.
    Listen,
    /// Its handshake has begun, and may have succeeded or failed.
    Connect,
    /// It has reported `Disconnected`.
    Disconnect,
    /// Its device is gone, and it is about to be destroyed.
    DeviceRemoval,
}

impl IdState {
    /// Linux's name, less its `RDMA_CM_`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "IDLE",
            Self::AddrBound => "ADDR_BOUND",
            Self::AddrQuery => "ADDR_QUERY",
            Self::AddrResolved => "ADDR_RESOLVED",
            Self::RouteQuery => "ROUTE_QUERY",
            Self::RouteResolved => "ROUTE_RESOLVED",
            Self::Listen => "LISTEN",
            Self::Connect => "CONNECT",
            Self::Disconnect => "DISCONNECT",
            Self::DeviceRemoval => "DEVICE_REMOVAL",
        }
    }
}

/// An id at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdInfo {
    /// Which id.
    pub number: IdNumber,
    /// The space that it was created in.
    pub port_space: PortSpace,
    /// The type of QP that it connects.
    pub qp_type: QpType,
    /// Where it is in its life.
    pub state: IdState,
    /// `None` until a request is sent or received.
    pub handshake: Option<HandshakeState>,
    /// The local and remote names of the connection in its messages.
    pub comm_ids: Option<(CommId, CommId)>,
    /// The local and remote QP numbers; zero where not yet known.
    pub qp_nums: Option<(u32, u32)>,
    /// A wildcard address has none.
    pub device: Option<Device>,
    /// `None` until bound.
    pub source: Option<Address>,
    /// A wildcard from binding until resolution.
    pub destination: Option<Address>,
    /// `None` until the route is resolved or a connection is requested.
    pub path: Option<PathRecord>,
    /// Whether a timer or undelivered work may yet bring an event, even if no peer acts.
    #[doc(hidden)]
    pub expects_event: bool,
}
