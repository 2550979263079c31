//! What the device says about itself. It advertises only what works.

use crate::limits::*;
use crate::{Error, Result};
use softcm_abi::{
    AtomicCap, DeviceCaps, LinkLayer, Mtu, PortCaps, PortFlags, PortState, QpType, SendOps,
    ibv_device_attr, ibv_device_attr_ex, ibv_port_attr, ibv_qp_cap,
};
use std::ffi::c_char;

pub const FIRMWARE: &str = env!("CARGO_PKG_VERSION");
/// A locally administered OUI. Programs take 0 and 0xffffff for Soft-RoCE, and work round its faults.
pub const VENDOR_ID: u32 = 0x02_5c_4d;
pub use softcm_abi::DEFAULT_PKEY;
/// Four lanes of EDR. It is nominal.
pub const PORT_SPEED_IN_100_MBPS: u64 = 1000;
const FOUR_LANES: u8 = 2;
const EDR: u8 = 32;
const LINK_UP: u8 = 5;
/// As an exponent: 4.096 µs × 2¹⁵.
const ACK_DELAY: u8 = 15;

pub fn device(guid: u64) -> ibv_device_attr_ex {
    let mut firmware = FIRMWARE.bytes();
    let orig_attr = ibv_device_attr {
        fw_ver: std::array::from_fn(|_| firmware.next().unwrap_or(0) as c_char),
        node_guid: guid.to_be(),
        sys_image_guid: guid.to_be(),
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        vendor_id: VENDOR_ID,
        vendor_part_id: 1,
        max_qp: MAX_QP,
        max_qp_wr: MAX_QUEUE_DEPTH,
        device_cap_flags: DeviceCaps::all().bits(),
        max_sge: MAX_SGE,
        max_sge_rd: MAX_SGE,
        max_cq: MAX_CQ,
        max_cqe: MAX_CQ_DEPTH,
        max_mr: MAX_KEYS,
        max_pd: MAX_PD,
        max_qp_rd_atom: MAX_RD_ATOMIC.into(),
        max_res_rd_atom: MAX_QP * u32::from(MAX_RD_ATOMIC),
        max_qp_init_rd_atom: MAX_RD_ATOMIC.into(),
        atomic_cap: AtomicCap::Hca as u32,
        max_mw: MAX_KEYS,
        max_mcast_grp: MAX_MULTICAST_GROUPS,
        max_mcast_qp_attach: MAX_GROUP_MEMBERS,
        max_total_mcast_qp_attach: MAX_MULTICAST_GROUPS * MAX_GROUP_MEMBERS,
        max_ah: MAX_AH,
        max_srq: MAX_SRQ,
        max_srq_wr: MAX_QUEUE_DEPTH,
        max_srq_sge: MAX_SGE,
        max_pkeys: 1,
        local_ca_ack_delay: ACK_DELAY,
        phys_port_cnt: 1,
        ..ibv_device_attr::default()
    };
    ibv_device_attr_ex {
        orig_attr,
        device_cap_flags_ex: DeviceCaps::all().bits().into(),
        phys_port_cnt_ex: 1,
        ..ibv_device_attr_ex::default()
    }
}

pub fn port(active_mtu: Mtu) -> ibv_port_attr {
    ibv_port_attr {
        state: PortState::Active as u32,
        max_mtu: Mtu::B4096 as u32,
        active_mtu: active_mtu as u32,
        gid_tbl_len: GID_TABLE_LEN,
        port_cap_flags: PortCaps::all().bits(),
        max_msg_sz: MAX_MESSAGE,
        pkey_tbl_len: 1,
        max_vl_num: 1,
        active_width: FOUR_LANES,
        active_speed: EDR,
        phys_state: LINK_UP,
        link_layer: LinkLayer::Ethernet as u8,
        flags: PortFlags::GRH_REQUIRED.bits() as u8,
        ..ibv_port_attr::default()
    }
}

/// The service that an `ibv_qp_type` names. Queues that no QP could have are the first complaint.
pub fn service(qp_type: u32, cap: &ibv_qp_cap) -> Result<QpType> {
    /// Raw packets, XRC in both directions, and a driver's own.
    const ELSEWHERE: [u32; 4] = [8, 9, 10, 0xff];
    let fits = cap.max_send_wr.max(cap.max_recv_wr) <= MAX_QUEUE_DEPTH
        && cap.max_send_sge.max(cap.max_recv_sge) <= MAX_SGE;
    QpType::from_raw(qp_type).ok_or(if fits && ELSEWHERE.contains(&qp_type) {
        Error::Unsupported
    } else {
        Error::Invalid
    })
}

/// What a send queue of this service can carry.
pub fn operations(service: QpType) -> SendOps {
    let sends = SendOps::SEND | SendOps::SEND_WITH_IMM;
    match service {
        QpType::UD => sends,
        QpType::UC => {
            sends
                | SendOps::RDMA_WRITE
                | SendOps::RDMA_WRITE_WITH_IMM
                | SendOps::BIND_MW
                | SendOps::LOCAL_INV
        }
        _ => SendOps::all(),
    }
}
