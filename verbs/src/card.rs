//! The one description of a card. The engine enforces it, and `ibv_query_device` and `/sys` show it.

use crate::limits::{MAX_INLINE, MAX_RD_ATOMIC, MAX_SGE};
use crate::{Error, Result};
use softcm_abi::{
    AtomicCap, DeviceCaps, FLUSH_AND_ATOMIC_WRITE_CAPS, QpType, SendOps, ibv_device_attr,
    ibv_device_attr_ex, ibv_qp_cap,
};
use std::ffi::c_char;

/// As an exponent: 4.096 µs × 2¹⁵.
const ACK_DELAY: u8 = 15;

/// The limits on objects are for each process.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    pub firmware: &'static str,
    pub vendor_id: u32,

    pub max_pd: u32,
    pub max_qp: u32,
    pub max_cq: u32,
    pub max_srq: u32,
    pub max_ah: u32,
    /// Memory regions and memory windows together.
    pub max_keys: u32,
    pub max_queue_depth: u32,
    pub max_cq_depth: u32,
    pub max_sge: u32,
    pub max_inline: u32,
    pub max_message: u32,
    /// Reads and atomics in flight on one QP.
    pub max_rd_atomic: u8,
    pub max_multicast_groups: u32,
    pub max_group_members: u32,
    pub completion_vectors: u32,

    // The verbs that a card need not have.
    pub can_resize_cq: bool,
    pub can_reregister: bool,

    // Where a card may be kinder than the specification demands.
    /// Drivers round a queue up to one short of a power of two, and programs come to rely on it.
    pub rounds_queues_up: bool,
    /// A local peer need not wait out its RNR timer once a receive has been posted.
    pub ends_rnr_waits_early: bool,
}

impl Card {
    pub const DEFAULT: Self = Self {
        firmware: env!("CARGO_PKG_VERSION"),
        // A locally administered OUI. Programs take 0 and 0xffffff for Soft-RoCE, and work round its faults.
        vendor_id: 0x02_5c_4d,
        max_pd: 1 << 20,
        max_qp: 1 << 18,
        max_cq: 1 << 20,
        max_srq: 1 << 18,
        max_ah: 1 << 20,
        max_keys: 1 << 20,
        max_queue_depth: (1 << 20) - 1,
        max_cq_depth: (1 << 22) - 1,
        max_sge: MAX_SGE,
        max_inline: MAX_INLINE,
        max_message: 1 << 31,
        max_rd_atomic: MAX_RD_ATOMIC,
        max_multicast_groups: 8192,
        max_group_members: 56,
        completion_vectors: 4,
        can_resize_cq: true,
        can_reregister: true,
        rounds_queues_up: true,
        ends_rnr_waits_early: true,
    };

    /// It advertises only what works.
    pub fn attributes(&self, guid: u64) -> ibv_device_attr_ex {
        let mut firmware = self.firmware.bytes();
        let orig_attr = ibv_device_attr {
            fw_ver: std::array::from_fn(|_| firmware.next().unwrap_or(0) as c_char),
            node_guid: guid.to_be(),
            sys_image_guid: guid.to_be(),
            max_mr_size: u64::MAX,
            page_size_cap: !0xfff,
            vendor_id: self.vendor_id,
            vendor_part_id: 1,
            max_qp: self.max_qp,
            max_qp_wr: self.max_queue_depth,
            device_cap_flags: DeviceCaps::all().bits(),
            max_sge: self.max_sge,
            max_sge_rd: self.max_sge,
            max_cq: self.max_cq,
            max_cqe: self.max_cq_depth,
            max_mr: self.max_keys,
            max_pd: self.max_pd,
            max_qp_rd_atom: self.max_rd_atomic.into(),
            max_res_rd_atom: self.max_qp * u32::from(self.max_rd_atomic),
            max_qp_init_rd_atom: self.max_rd_atomic.into(),
            atomic_cap: AtomicCap::Hca as u32,
            max_mw: self.max_keys,
            max_mcast_grp: self.max_multicast_groups,
            max_mcast_qp_attach: self.max_group_members,
            max_total_mcast_qp_attach: self.max_multicast_groups * self.max_group_members,
            max_ah: self.max_ah,
            max_srq: self.max_srq,
            max_srq_wr: self.max_queue_depth,
            max_srq_sge: self.max_sge,
            max_pkeys: 1,
            local_ca_ack_delay: ACK_DELAY,
            phys_port_cnt: 1,
            ..ibv_device_attr::default()
        };
        ibv_device_attr_ex {
            orig_attr,
            device_cap_flags_ex: u64::from(DeviceCaps::all().bits()) | FLUSH_AND_ATOMIC_WRITE_CAPS,
            phys_port_cnt_ex: 1,
            ..ibv_device_attr_ex::default()
        }
    }

    /// The service that an `ibv_qp_type` names. Queues that no QP could have are the first complaint.
    pub fn service(&self, qp_type: u32, cap: &ibv_qp_cap) -> Result<QpType> {
        /// Raw packets, XRC in both directions, and a driver's own.
        const ELSEWHERE: [u32; 4] = [8, 9, 10, 0xff];
        let fits = cap.max_send_wr.max(cap.max_recv_wr) <= self.max_queue_depth
            && cap.max_send_sge.max(cap.max_recv_sge) <= self.max_sge;
        QpType::from_raw(qp_type).ok_or(if fits && ELSEWHERE.contains(&qp_type) {
            Error::Unsupported("this qp_type")
        } else {
            Error::BadArgument("qp_type")
        })
    }

    /// What a send queue of this service can carry.
    pub fn operations(&self, service: QpType) -> SendOps {
        let sends = SendOps::SEND | SendOps::SEND_WITH_IMM;
        let writes = SendOps::RDMA_WRITE | SendOps::RDMA_WRITE_WITH_IMM;
        match service {
            QpType::UD => sends,
            QpType::UC => sends | writes | SendOps::BIND_MW | SendOps::LOCAL_INV,
            _ => SendOps::all(),
        }
    }

    /// How many entries a queue really gets.
    pub(crate) fn depth_for(&self, wanted: u32) -> u32 {
        if self.rounds_queues_up { (wanted + 1).next_power_of_two() - 1 } else { wanted }
    }
}
