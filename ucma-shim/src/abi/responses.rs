//! Typed answers as the structures that C expects.

use softcm_abi::{Access, DEFAULT_PKEY, PORT, QpMask};
use softcm_cm_core::{
    Address, AddressVector, Event, Gid, IbAddress, IdInfo, Offer, PathRecord, QpAttr,
};
use zerocopy::{FromZeros, IntoBytes};

use super::layout::{self, AddrResponse, EventResponse, PackedPath, PathResponse, RouteResponse};
use super::sockaddr;
use crate::channel::PendingDelivery;

/// A path's selector for "exactly this value".
const EXACTLY: u8 = 2;
/// For management datagrams, primary, and usable in both directions.
pub(super) const PRIMARY_PATH: u32 = 0b10_1011;

fn ah_attr(route: &AddressVector) -> layout::AhAttr {
    layout::AhAttr {
        destination: route.destination.0,
        flow_label: route.flow_label,
        gid_index: route.gid_index,
        hop_limit: route.hop_limit,
        traffic_class: route.traffic_class,
        service_level: route.service_level,
        rate: route.rate,
        is_global: 1,
        port: PORT,
        ..FromZeros::new_zeroed()
    }
}

pub(super) fn qp_attr(state: u32, attr: &QpAttr) -> layout::QpAttr {
    let mut mask = QpMask::STATE;
    let mut out = layout::QpAttr { state, ..FromZeros::new_zeroed() };
    match *attr {
        QpAttr::Init { remote_write, remote_read } => {
            mask |= QpMask::PKEY_INDEX | QpMask::PORT | QpMask::ACCESS_FLAGS;
            out.port = PORT;
            let mut access = Access::empty();
            access.set(Access::REMOTE_WRITE, remote_write);
            let flush = Access::FLUSH_GLOBAL | Access::FLUSH_PERSISTENT;
            access.set(Access::REMOTE_READ | Access::REMOTE_ATOMIC | flush, remote_read);
            out.access = access.bits();
        }
        QpAttr::Datagram { qkey } => {
            mask |= QpMask::PKEY_INDEX | QpMask::PORT | QpMask::QKEY;
            (out.port, out.qkey) = (PORT, qkey);
        }
        QpAttr::Rtr { route, mtu, remote_qp_num, psn, responder_resources } => {
            mask |= QpMask::AV | QpMask::PATH_MTU | QpMask::DEST_QPN | QpMask::RQ_PSN;
            (out.route, out.mtu) = (ah_attr(&route), mtu.into());
            (out.remote_qp_num, out.receive_psn) = (remote_qp_num, psn);
            if let Some(responder_resources) = responder_resources {
                mask |= QpMask::MAX_DEST_RD_ATOMIC | QpMask::MIN_RNR_TIMER;
                out.responder_resources = responder_resources;
            }
        }
        QpAttr::Rts { psn, ack_timeout, retries } => {
            mask |= QpMask::SQ_PSN;
            out.send_psn = psn;
            if let Some(ack_timeout) = ack_timeout {
                mask |= QpMask::TIMEOUT;
                out.ack_timeout = ack_timeout;
            }
            if let Some(retries) = retries {
                mask |= QpMask::RETRY_CNT | QpMask::RNR_RETRY | QpMask::MAX_QP_RD_ATOMIC;
                out.retry_count = retries.retry_count;
                out.rnr_retry_count = retries.rnr_retry_count;
                out.initiator_depth = retries.initiator_depth;
            }
        }
    }
    layout::QpAttr { mask: mask.bits(), ..out }
}

pub(super) fn event(pending: &PendingDelivery<'_>) -> EventResponse {
    let queued = pending.queued;
    let event = &queued.event;
    let mut out = EventResponse {
        uid: queued.uid,
        id: queued.group.map_or(pending.child.unwrap_or(queued.handle).0, |group| group.0),
        event: event.kind() as u32,
        status: event.status(),
        ..FromZeros::new_zeroed()
    };
    let offer = match event {
        Event::ConnectRequest { offer, .. } | Event::ConnectResponse(offer) => Some(offer),
        _ => None,
    };
    if let Some(Offer { ece, .. }) = offer {
        out.ece = layout::Ece { vendor_id: ece.vendor_id, options: ece.options };
    }
    let mut fill = |bytes: &[u8]| out.param[..bytes.len()].copy_from_slice(bytes);
    match event {
        Event::User { argument, .. } => fill(argument.as_bytes()),
        _ if pending.is_datagram => fill(ud_param(event).as_bytes()),
        _ => fill(conn_param(offer, event.private_data()).as_bytes()),
    }
    out
}

fn conn_param(offer: Option<&Offer>, private_data: &[u8]) -> layout::ConnParam {
    let mut out = layout::ConnParam::new_zeroed();
    out.private_data[..private_data.len()].copy_from_slice(private_data);
    out.private_data_len = private_data.len() as u8;
    if let Some(offer) = offer {
        out.qp_num = offer.qp_num;
        out.srq = offer.srq.into();
        out.responder_resources = offer.our_limits.responder_resources;
        out.initiator_depth = offer.our_limits.initiator_depth;
        out.flow_control = offer.flow_control.into();
        out.retry_count = offer.retry_count;
        out.rnr_retry_count = offer.rnr_retry_count;
    }
    out
}

fn ud_param(event: &Event) -> layout::UdParam {
    let (mut out, private_data) = (layout::UdParam::new_zeroed(), event.private_data());
    out.private_data[..private_data.len()].copy_from_slice(private_data);
    out.private_data_len = private_data.len() as u8;
    if let Event::ServiceFound { target, .. } | Event::MulticastJoin { target, .. } = event {
        (out.qp_num, out.qkey, out.route) = (target.qp_num, target.qkey, ah_attr(&target.route));
    }
    out
}

/// An `AF_IB` address is no IP address, so it maps to no GID.
fn ip_gid(address: Option<Address>) -> Gid {
    address.and_then(|address| address.socket_addr()).map_or(Gid::default(), |own| own.ip().into())
}

pub(super) fn route(info: &IdInfo) -> RouteResponse {
    let mut out = RouteResponse {
        source: sockaddr::encode(info.source.as_ref()),
        destination: sockaddr::encode(info.destination.as_ref()),
        ..FromZeros::new_zeroed()
    };
    let Some(device) = info.device else { return out };
    (out.guid, out.device_index, out.port) = (device.guid.to_be_bytes(), device.index, PORT);
    out.path_count = info.path.is_some().into();
    let blank = layout::UserPath { pkey: DEFAULT_PKEY.to_be_bytes(), ..FromZeros::new_zeroed() };
    out.paths[0] = match &info.path {
        None => layout::UserPath {
            destination: ip_gid(info.destination).0,
            source: ip_gid(info.source).0,
            ..blank
        },
        Some(path) => layout::UserPath {
            destination: path.destination.0,
            source: path.source.0,
            flow_label: path.flow_label.to_be_bytes(),
            reversible: 1,
            mtu: path.mtu.into(),
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            service_level: path.service_level,
            mtu_selector: EXACTLY,
            rate_selector: EXACTLY,
            rate: path.rate,
            lifetime_selector: EXACTLY,
            packet_lifetime: path.packet_lifetime,
            ..blank
        },
    };
    out
}

/// Linux reads this from the link's broadcast address, which on Ethernet is too short to hold one.
fn reported_pkey(info: &IdInfo) -> u16 {
    match (info.device, info.source, info.path) {
        (Some(_), Some(Address::Ib(_)), None) => u16::from_be_bytes(DEFAULT_PKEY.to_be_bytes()),
        _ => 0,
    }
}

fn address_pair(info: &IdInfo, [source, destination]: [Option<Address>; 2]) -> AddrResponse {
    let mut out = AddrResponse {
        pkey: reported_pkey(info).to_be_bytes(),
        source_size: source.as_ref().map_or(0, sockaddr::size),
        destination_size: destination.as_ref().map_or(0, sockaddr::size),
        source: sockaddr::encode(source.as_ref()),
        destination: sockaddr::encode(destination.as_ref()),
        ..FromZeros::new_zeroed()
    };
    if let Some(device) = info.device {
        (out.guid, out.device_index, out.port) = (device.guid.to_be_bytes(), device.index, PORT);
    }
    out
}

pub(super) fn addresses(info: &IdInfo) -> AddrResponse {
    address_pair(info, [info.source, info.destination])
}

pub(super) fn gids(info: &IdInfo) -> AddrResponse {
    let as_ib = |address: Option<Address>| match address {
        Some(Address::Ib(_)) => address,
        _ => Some(Address::Ib(IbAddress {
            pkey: reported_pkey(info),
            gid: ip_gid(info.device.and(address)),
            service_id: (info.port_space as u64) << 16
                | u64::from(address.map_or(0, |address| address.port())),
            ..IbAddress::default()
        })),
    };
    address_pair(info, [info.source, info.destination].map(as_ib))
}

pub(super) fn paths(info: &IdInfo) -> PathResponse {
    let Some(path) = &info.path else { return PathResponse::new_zeroed() };
    let exactly = |value: u8| EXACTLY << 6 | value & 0x3f;
    let path = PackedPath {
        flags: PRIMARY_PATH,
        service_id: path.service_id.to_be_bytes(),
        destination: path.destination.0,
        source: path.source.0,
        flow_label_and_hop_limit: (path.flow_label << 8 | u32::from(path.hop_limit)).to_be_bytes(),
        traffic_class: path.traffic_class,
        reversible_and_count: 1 << 7,
        pkey: DEFAULT_PKEY.to_be_bytes(),
        service_level: [0, path.service_level],
        mtu: exactly(path.mtu),
        rate: exactly(path.rate),
        packet_lifetime: exactly(path.packet_lifetime),
        ..FromZeros::new_zeroed()
    };
    PathResponse { path_count: 1, reserved: 0, path }
}

/// The inverse of [`paths`], for a route that the program supplies.
pub(super) fn unpack_path(packed: &PackedPath) -> PathRecord {
    let flow_label_and_hop_limit = u32::from_be_bytes(packed.flow_label_and_hop_limit);
    PathRecord {
        service_id: u64::from_be_bytes(packed.service_id),
        source: Gid(packed.source),
        destination: Gid(packed.destination),
        flow_label: flow_label_and_hop_limit >> 8 & 0xf_ffff,
        hop_limit: flow_label_and_hop_limit as u8,
        traffic_class: packed.traffic_class,
        service_level: packed.service_level[1] & 0xf,
        mtu: packed.mtu & 0x3f,
        rate: packed.rate & 0x3f,
        packet_lifetime: packed.packet_lifetime & 0x3f,
    }
}
