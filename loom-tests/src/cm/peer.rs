//! The messages of a remote peer. All but requests are for the first handshake that a world makes.

use std::net::{IpAddr, Ipv4Addr};

use softcm_cm_core::PortSpace;
use softcm_cm_core::host::{Envelope, Peer};
use softcm_wire::cm::{
    CommId, Dreq, IpHeader, Message, Rej, RejectReason, Rep, Req, Rtu, ServiceId, SidrReq, Subject,
    padded,
};

use super::world::{self, DEVICE, PORT};

pub(super) const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
pub(super) const ENVELOPE: Envelope =
    Envelope { device: DEVICE.id, source: ADDRESS, destination: world::ADDRESS, peer: Peer(1) };

pub(super) const GUID: u64 = 0x22;
/// The peer's names for itself and for us.
const LOCAL: CommId = CommId(100);
const REMOTE: CommId = CommId(1);

fn header<const N: usize>() -> [u8; N] {
    let header = IpHeader { source: ADDRESS, source_port: 40_000, destination: world::ADDRESS };
    padded(&header.to_bytes()).unwrap()
}

pub(super) fn request() -> Message {
    nth_request(0)
}

pub(super) fn nth_request(n: u32) -> Message {
    Message::from(Req {
        local_id: CommId(LOCAL.0 + n),
        service_id: ServiceId::new(PortSpace::Tcp as u16, PORT),
        ca_guid: GUID,
        qp_num: 1 + n,
        max_cm_retries: 15,
        private_data: header(),
        ..Req::default()
    })
}

pub(super) fn nth_lookup(n: u32) -> Message {
    Message::from(SidrReq {
        request_id: CommId(LOCAL.0 + n),
        service_id: ServiceId::new(PortSpace::Udp as u16, PORT),
        private_data: header(),
        ..SidrReq::default()
    })
}

pub(super) fn reply() -> Message {
    Rep { local_id: LOCAL, remote_id: REMOTE, ca_guid: GUID, qp_num: 1, ..Rep::default() }.into()
}

pub(super) fn confirmation() -> Message {
    Rtu { local_id: LOCAL, remote_id: REMOTE, ..Rtu::default() }.into()
}

/// From a passive side that is destroyed after it has replied.
pub(super) fn rejection() -> Message {
    let (subject, reason) = (Subject::OTHER, RejectReason::CONSUMER);
    Rej { local_id: LOCAL, remote_id: REMOTE, subject, reason, ..Rej::default() }.into()
}

/// From a requester that gives up before it has had a reply.
pub(super) fn withdrawal() -> Message {
    Message::from(Rej {
        local_id: LOCAL,
        subject: Subject::OTHER,
        reason: RejectReason::TIMEOUT,
        info: padded(&GUID.to_be_bytes()).unwrap(),
        info_len: 8,
        ..Rej::default()
    })
}

pub(super) fn disconnection() -> Message {
    Dreq { local_id: LOCAL, remote_id: REMOTE, ..Dreq::default() }.into()
}
