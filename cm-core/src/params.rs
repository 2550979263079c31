//! What a program passes to the connection manager, and what it gets back for its QP.

use softcm_abi::QpType;
use softcm_wire::cm::{Ece, Gid, Transport};

/// What a request for a QP of this type asks for.
pub(crate) fn requested_transport(qp_type: QpType) -> Option<Transport> {
    match qp_type {
        QpType::RC => Some(Transport::Rc),
        QpType::UC => Some(Transport::Uc),
        QpType::XRC_SEND => Some(Transport::Xrc),
        _ => None,
    }
}

/// The type of QP that answers such a request.
pub(crate) fn answering_qp_type(transport: Transport) -> QpType {
    match transport {
        Transport::Rc => QpType::RC,
        Transport::Uc => QpType::UC,
        Transport::Xrc => QpType::XRC_RECV,
        Transport::Unsupported => QpType::ANY,
    }
}

/// How many RDMA reads and atomics may be outstanding, as one side sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ReadLimits {
    /// How many this side serves at once.
    pub responder_resources: u8,
    /// How many this side issues at once.
    pub initiator_depth: u8,
}

impl ReadLimits {
    /// The same limits as the other side sees them.
    pub fn swapped(self) -> Self {
        Self {
            responder_resources: self.initiator_depth,
            initiator_depth: self.responder_resources,
        }
    }
}

/// The caller's side of a connection, for `connect` and `accept`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnParams<'a> {
    /// The caller's QP; 24 bits count. A peer takes a second use of one number for a stale connection.
    pub qp_num: u32,
    /// Copied during the call. At most 56 bytes to connect and 196 to accept; 180 and 136 for UD.
    pub private_data: &'a [u8],
    /// The caller's own limits.
    pub limits: ReadLimits,
    /// For both QPs, capped at 7. `accept` ignores it.
    pub retry_count: u8,
    /// For the peer's QP, capped at 7.
    pub rnr_retry_count: u8,
    /// Whether the caller offers end-to-end flow control.
    pub flow_control: bool,
    /// Whether the caller's QP has a shared receive queue.
    pub srq: bool,
    /// The Q_Key of an `AF_IB` datagram service, or zero for the default.
    pub qkey: u32,
    /// Vendor options.
    pub ece: Ece,
}

/// The route of a connection, from the local side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathRecord {
    /// Set on the passive side only.
    pub service_id: u64,
    /// The local port.
    pub source: Gid,
    /// The remote port.
    pub destination: Gid,
    /// 20 bits.
    pub flow_label: u32,
    /// The IP time to live.
    pub hop_limit: u8,
    /// The IP type of service.
    pub traffic_class: u8,
    /// 4 bits.
    pub service_level: u8,
    /// A value of `enum ibv_mtu`.
    pub mtu: u8,
    /// A value of `enum ibv_rate`; zero is the port's own.
    pub rate: u8,
    /// 4.096 µs × 2 to this power.
    pub packet_lifetime: u8,
}

/// Where a QP's packets go: the fields of `struct ibv_ah_attr` that RoCE uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AddressVector {
    /// The remote port or the multicast group.
    pub destination: Gid,
    /// The local address's place in the device's GID table.
    pub gid_index: u8,
    /// 20 bits.
    pub flow_label: u32,
    /// The IP time to live.
    pub hop_limit: u8,
    /// The IP type of service.
    pub traffic_class: u8,
    /// 4 bits.
    pub service_level: u8,
    /// A value of `enum ibv_rate`.
    pub rate: u8,
}

impl PathRecord {
    pub(crate) fn address_vector(&self, gid_index: u8) -> AddressVector {
        AddressVector {
            destination: self.destination,
            gid_index,
            flow_label: self.flow_label,
            hop_limit: self.hop_limit,
            traffic_class: self.traffic_class,
            service_level: self.service_level,
            rate: self.rate,
        }
    }
}

/// The state that a QP is to be moved to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    /// Initialised.
    Init,
    /// Ready to receive.
    Rtr,
    /// Ready to send.
    Rts,
    /// Any other state.
    Other,
}

/// The manager tells only three of a QP's states apart.
#[doc(hidden)]
impl From<softcm_abi::QpState> for QpState {
    fn from(state: softcm_abi::QpState) -> Self {
        match state {
            softcm_abi::QpState::Init => Self::Init,
            softcm_abi::QpState::Rtr => Self::Rtr,
            softcm_abi::QpState::Rts => Self::Rts,
            _ => Self::Other,
        }
    }
}

/// How a reliable QP sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    /// Retransmissions after silence.
    pub retry_count: u8,
    /// Retransmissions after "receiver not ready"; 7 is unlimited.
    pub rnr_retry_count: u8,
    /// Becomes `max_rd_atomic`.
    pub initiator_depth: u8,
}

/// What to give `ibv_modify_qp`. A field that is `None` does not apply to the QP's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpAttr {
    /// For INIT, and for any state before connecting.
    Init {
        /// Whether the peer may write.
        remote_write: bool,
        /// Whether the peer may read and use atomics.
        remote_read: bool,
    },
    /// For any state of a UD QP.
    Datagram {
        /// The key that datagrams must carry.
        qkey: u32,
    },
    /// For RTR.
    Rtr {
        /// The way to the peer.
        route: AddressVector,
        /// A value of `enum ibv_mtu`.
        mtu: u8,
        /// The peer's QP.
        remote_qp_num: u32,
        /// The first sequence number to expect.
        psn: u32,
        /// Becomes `max_dest_rd_atomic`.
        responder_resources: Option<u8>,
    },
    /// For RTS.
    Rts {
        /// The first sequence number to send.
        psn: u32,
        /// 4.096 µs × 2 to this power.
        ack_timeout: Option<u8>,
        /// Retransmission and read limits.
        retries: Option<Retries>,
    },
}
