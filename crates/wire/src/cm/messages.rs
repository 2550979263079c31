//! The layout of each message. "Local" is always the sender's side.
//!
//! Timeouts are exponents: a value of x stands for 4.096 µs × 2^x.

use super::MadBytes;
use super::field::{Field, Place, layout};
use super::values::{CommId, Ece, Gid, RejectReason, ServiceId, SidrStatus, Subject, Transport};

const REQ_VENDOR: [usize; 3] = [5, 6, 7];
const REP_VENDOR: [usize; 3] = [15, 19, 23];
const SIDR_REP_VENDOR: [usize; 3] = [6, 7, 11];

layout! {
    /// The primary path of a request.
    Path {
        local_lid: u16 = (52, 0, 16),
        remote_lid: u16 = (54, 0, 16),
        local_gid: Gid = (56, 0, 128),
        remote_gid: Gid = (72, 0, 128),
        flow_label: u32 = (88, 0, 20),
        packet_rate: u8 = (91, 2, 6),
        traffic_class: u8 = (92, 0, 8),
        hop_limit: u8 = (93, 0, 8),
        service_level: u8 = (94, 0, 4),
        subnet_local: bool = (94, 4, 1),
        ack_timeout: u8 = (95, 0, 5),
    }
}

layout! {
    /// Request for a connection.
    Req {
        local_id: CommId = (0, 0, 32),
        service_id: ServiceId = (8, 0, 64),
        ca_guid: u64 = (16, 0, 64),
        qkey: u32 = (28, 0, 32),
        qp_num: u32 = (32, 0, 24),
        responder_resources: u8 = (35, 0, 8),
        initiator_depth: u8 = (39, 0, 8),
        /// How long the sender waits for the receiver's answers.
        remote_response_timeout: u8 = (43, 0, 5),
        flow_control: bool = (43, 7, 1),
        starting_psn: u32 = (44, 0, 24),
        /// How long the receiver should wait for the sender's answers.
        local_response_timeout: u8 = (47, 0, 5),
        retry_count: u8 = (47, 5, 3),
        pkey: u16 = (48, 0, 16),
        /// 1 for 256 bytes, up to 5 for 4096.
        path_mtu: u8 = (50, 0, 4),
        rnr_retry_count: u8 = (50, 5, 3),
        max_cm_retries: u8 = (51, 0, 4),
        srq: bool = (51, 4, 1),
        /// Starts with an [`IpHeader`](super::IpHeader) unless the addresses are `AF_IB`.
        private_data: [u8; 92] = (140, 0, 736),
    }
    scattered {
        transport: Transport = (Transport::read, Transport::write),
        path: Path = (Path::read, Path::write),
        ece: Ece = (|b| Ece::read(b, REQ_VENDOR), |ece, b| Ece::write(ece, b, REQ_VENDOR)),
    }
}

layout! {
    /// Message receipt acknowledgement.
    Mra {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        subject: Subject = (8, 0, 2),
        service_timeout: u8 = (9, 0, 5),
        private_data: [u8; 222] = (10, 0, 1776),
    }
}

layout! {
    /// Rejection.
    Rej {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        subject: Subject = (8, 0, 2),
        info_len: u8 = (9, 0, 7),
        reason: RejectReason = (10, 0, 16),
        /// With [`RejectReason::TIMEOUT`], starts with the sender's CA GUID.
        info: [u8; 72] = (12, 0, 576),
        private_data: [u8; 148] = (84, 0, 1184),
    }
}

layout! {
    /// Reply to a request.
    Rep {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        qkey: u32 = (8, 0, 32),
        qp_num: u32 = (12, 0, 24),
        /// XRC carries its QP number here.
        eec_num: u32 = (16, 0, 24),
        starting_psn: u32 = (20, 0, 24),
        responder_resources: u8 = (24, 0, 8),
        initiator_depth: u8 = (25, 0, 8),
        target_ack_delay: u8 = (26, 0, 5),
        failover: u8 = (26, 5, 2),
        flow_control: bool = (26, 7, 1),
        rnr_retry_count: u8 = (27, 0, 3),
        srq: bool = (27, 3, 1),
        ca_guid: u64 = (28, 0, 64),
        private_data: [u8; 196] = (36, 0, 1568),
    }
    scattered {
        ece: Ece = (|b| Ece::read(b, REP_VENDOR), |ece, b| Ece::write(ece, b, REP_VENDOR)),
    }
}

layout! {
    /// Ready to use.
    Rtu {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        private_data: [u8; 224] = (8, 0, 1792),
    }
}

layout! {
    /// Request to disconnect.
    Dreq {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        remote_qp_num: u32 = (8, 0, 24),
        private_data: [u8; 220] = (12, 0, 1760),
    }
}

layout! {
    /// Reply to a request to disconnect.
    Drep {
        local_id: CommId = (0, 0, 32),
        remote_id: CommId = (4, 0, 32),
        private_data: [u8; 224] = (8, 0, 1792),
    }
}

layout! {
    /// Request for the datagram QP behind a service id.
    SidrReq {
        request_id: CommId = (0, 0, 32),
        pkey: u16 = (4, 0, 16),
        service_id: ServiceId = (8, 0, 64),
        /// Starts with an [`IpHeader`](super::IpHeader) unless the addresses are `AF_IB`.
        private_data: [u8; 216] = (16, 0, 1728),
    }
}

layout! {
    /// Reply to a service id request.
    SidrRep {
        request_id: CommId = (0, 0, 32),
        status: SidrStatus = (4, 0, 8),
        info_len: u8 = (5, 0, 8),
        qp_num: u32 = (8, 0, 24),
        service_id: ServiceId = (12, 0, 64),
        qkey: u32 = (20, 0, 32),
        info: [u8; 72] = (24, 0, 576),
        private_data: [u8; 136] = (96, 0, 1088),
    }
    scattered {
        ece: Ece = (
            |b| Ece::read(b, SIDR_REP_VENDOR),
            |ece, b| Ece::write(ece, b, SIDR_REP_VENDOR)
        ),
    }
}
