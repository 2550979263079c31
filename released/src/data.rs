//! The fields of structs, and the variants of enums.

use std::net::SocketAddr;
use std::time::Duration;

use softcm_cm_core::sim::Fate;
use softcm_cm_core::{
    Address, AddressVector, CommId, ConnParams, DatagramTarget, Device, DeviceId, Ece, Errno,
    Event, Flow, Gid, HandshakeState, IbAddress, Id, IdInfo, IdNumber, IdState, Membership, Offer,
    PathRecord, PortSpace, QpAttr, QpState, QpType, ReadLimits, RejectReason, Retries, SidrStatus,
};
use softcm_ucma_shim::{ContextInfo, Delivery, GroupHandle, Handle, IdOption};

type Params = ConnParams<'static>;

closed_structs! {
    CommId { 0: u32 }
    DeviceId { 0: u32 }
    Errno { 0: i32 }
    Gid { 0: [u8; 16] }
    GroupHandle { 0: u32 }
    Handle { 0: u32 }
    IdNumber { 0: u64 }
    QpType { 0: u8 }
    RejectReason { 0: u16 }
    SidrStatus { 0: u8 }

    Device { id: DeviceId, guid: u64, index: u32 }
    Ece { vendor_id: u32, options: u32 }
    IbAddress {
        pkey: u16, flow_info: u32, gid: Gid, service_id: u64, service_mask: u64, scope_id: u64,
    }
    Params {
        qp_num: u32, private_data: &[u8], limits: ReadLimits, retry_count: u8, rnr_retry_count: u8,
        flow_control: bool, srq: bool, qkey: u32, ece: Ece,
    }
    PathRecord {
        service_id: u64, source: Gid, destination: Gid, flow_label: u32, hop_limit: u8,
        traffic_class: u8, service_level: u8, mtu: u8, rate: u8, packet_lifetime: u8,
    }
    ReadLimits { responder_resources: u8, initiator_depth: u8 }
    Retries { retry_count: u8, rnr_retry_count: u8, initiator_depth: u8 }
}

open_structs! {
    AddressVector {
        destination: Gid, gid_index: u8, flow_label: u32, hop_limit: u8, traffic_class: u8,
        service_level: u8, rate: u8,
    }
    ContextInfo {
        handle: Handle, channel: u64, uid: u64, id: IdNumber, removed: bool, queued: usize,
        reported: u32,
    }
    DatagramTarget { route: AddressVector, qp_num: u32, qkey: u32 }
    Delivery { handle: Handle, uid: u64, group: Option<GroupHandle>, event: Event<Handle> }
    IdInfo {
        number: IdNumber, port_space: PortSpace, qp_type: QpType, state: IdState,
        handshake: Option<HandshakeState>, comm_ids: Option<(CommId, CommId)>,
        qp_nums: Option<(u32, u32)>, device: Option<Device>, source: Option<Address>,
        destination: Option<Address>, path: Option<PathRecord>,
    }
    Offer {
        qp_num: u32, private_data: Box<[u8]>, our_limits: ReadLimits, retry_count: u8,
        rnr_retry_count: u8, flow_control: bool, srq: bool, ece: Ece,
    }
}

closed_enums! {
    Address { Ip(SocketAddr), Ib(IbAddress) }
    Flow { Continue, Destroy }
    PortSpace { Ipoib, Tcp, Udp, Ib }
    QpAttr {
        Init { remote_write: bool, remote_read: bool },
        Datagram { qkey: u32 },
        Rtr {
            route: AddressVector, mtu: u8, remote_qp_num: u32, psn: u32,
            responder_resources: Option<u8>,
        },
        Rts { psn: u32, ack_timeout: Option<u8>, retries: Option<Retries> },
    }
    QpState { Init, Rtr, Rts, Other }
}

// constants.rs has the other open enums, whose variants are numbers.
open_enums! {
    Event {
        AddrResolved,
        AddrError(Errno),
        RouteResolved,
        RouteError(Errno),
        ConnectRequest { child: Id, offer: Offer },
        ConnectResponse(Offer),
        Unreachable,
        Rejected { reason: RejectReason, private_data: Box<[u8]> },
        Established,
        ServiceFound { target: DatagramTarget, private_data: Box<[u8]> },
        ServiceRefused { status: SidrStatus, private_data: Box<[u8]> },
        Disconnected { timed_out: bool },
        DeviceRemoval,
        MulticastJoin { membership: Membership, target: DatagramTarget },
        AddrChange,
        TimewaitExit,
        User { internal: bool, status: i32, argument: u64 },
    }
    Fate { Deliver, Drop, Duplicate, Delay(Duration) }
    IdOption {
        TypeOfService(u8), ReuseAddress(bool), FamilyOnly(bool), AckTimeout(u8), Path(PathRecord),
    }
}

#[test]
fn tuple_structs_are_built_by_calling_their_names() {
    let _ = (CommId(0), DeviceId(0), Errno(0), Gid([0; 16]), GroupHandle(0), Handle(0));
    let _ = (IdNumber(0), QpType(0), RejectReason(0), SidrStatus(0));
}

#[test]
fn the_result_is_the_standard_one() {
    let _: fn(softcm_cm_core::Result<u8>) -> Result<u8, Errno> = |result| result;
}
