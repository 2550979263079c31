//! The one description of a card. The engine enforces it, and `ibv_query_device` and `/sys` show it.

mod settings;

pub use settings::{Section, Setting, Value};

use crate::limits::{MAX_INLINE, MAX_KEYS, MAX_RD_ATOMIC, MAX_SGE};
use crate::{Error, Result};
use softcm_abi::{
    AtomicCap, DeviceCaps, FLUSH_AND_ATOMIC_WRITE_CAPS, Mtu, QpType, SendOps, WrOpcode,
    ibv_device_attr, ibv_device_attr_ex, ibv_qp_cap,
};
use std::ffi::c_char;

/// As an exponent: 4.096 µs × 2¹⁵.
const ACK_DELAY: u8 = 15;
/// Where a region's two keys differ, it is in this bit of the tag byte.
const REMOTE_KEY_BIT: u32 = 0x80;

/// The limits on objects are for each process. `docs/cards.md` says what each field does, and where
/// the values of [`STRICT`](Self::STRICT) come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card {
    pub firmware: &'static str,
    pub vendor_id: u32,

    pub max_pd: u32,
    pub max_qp: u32,
    pub max_cq: u32,
    pub max_srq: u32,
    pub max_ah: u32,
    pub max_regions: u32,
    pub max_windows: u32,
    pub max_region_size: u64,
    pub max_queue_depth: u32,
    pub max_srq_depth: u32,
    pub max_cq_depth: u32,
    pub max_sge: u32,
    pub max_read_sge: u32,
    pub max_srq_sge: u32,
    pub max_inline: u32,
    pub max_message: u32,
    /// Reads and atomics in flight from one QP.
    pub max_rd_atomic: u32,
    /// Reads and atomics in flight to one QP.
    pub max_dest_rd_atomic: u32,
    pub max_multicast_groups: u32,
    pub max_group_members: u32,
    pub completion_vectors: u32,
    /// The most that the port's active MTU can be.
    pub mtu: Mtu,

    // The verbs that a card need not have.
    pub can_resize_cq: bool,
    pub can_resize_srq: bool,
    pub can_reregister: bool,
    pub has_atomics: bool,
    pub has_flush_and_atomic_write: bool,

    // Where a card may be kinder than the specification demands.
    /// Drivers round a queue up to one short of a power of two, and programs come to rely on it.
    pub rounds_queues_up: bool,
    /// A local peer need not wait out its RNR timer once a receive has been posted.
    pub ends_rnr_waits_early: bool,
    /// A connection request waits a little for its listener.
    pub waits_for_listeners: bool,

    // Where a card may be awkward.
    /// A send keeps its slot until its own or a later completion is polled.
    pub holds_send_slots: bool,
    pub has_distinct_keys: bool,
    pub spoils_failed_completions: bool,
    pub enforces_read_depth: bool,
    pub counts_locked_memory: bool,
    pub reads_buffers_late: bool,
    pub lets_replies_pass_sends: bool,
    pub lets_writes_pass_reads: bool,
    pub interleaves_queues: bool,
    /// Of the choices that the last four make.
    pub seed: u64,
}

impl Card {
    /// No card may have higher limits than this one.
    pub const DEFAULT: Self = Self {
        firmware: env!("CARGO_PKG_VERSION"),
        // A locally administered OUI. Programs take 0 and 0xffffff for Soft-RoCE, and work round its faults.
        vendor_id: 0x02_5c_4d,
        max_pd: 1 << 20,
        max_qp: 1 << 18,
        max_cq: 1 << 20,
        max_srq: 1 << 18,
        max_ah: 1 << 20,
        max_regions: MAX_KEYS,
        max_windows: MAX_KEYS,
        max_region_size: u64::MAX,
        max_queue_depth: (1 << 20) - 1,
        max_srq_depth: (1 << 20) - 1,
        max_cq_depth: (1 << 22) - 1,
        max_sge: MAX_SGE,
        max_read_sge: MAX_SGE,
        max_srq_sge: MAX_SGE,
        max_inline: MAX_INLINE,
        max_message: 1 << 31,
        max_rd_atomic: MAX_RD_ATOMIC as u32,
        max_dest_rd_atomic: MAX_RD_ATOMIC as u32,
        max_multicast_groups: 8192,
        max_group_members: 56,
        completion_vectors: 4,
        mtu: Mtu::B4096,
        can_resize_cq: true,
        can_resize_srq: true,
        can_reregister: true,
        has_atomics: true,
        has_flush_and_atomic_write: true,
        rounds_queues_up: true,
        ends_rnr_waits_early: true,
        waits_for_listeners: true,
        holds_send_slots: false,
        has_distinct_keys: false,
        spoils_failed_completions: false,
        enforces_read_depth: false,
        counts_locked_memory: false,
        reads_buffers_late: false,
        lets_replies_pass_sends: false,
        lets_writes_pass_reads: false,
        interleaves_queues: false,
        seed: 0,
    };

    /// A modest card that is as awkward as the specification allows.
    pub const STRICT: Self = Self {
        max_pd: 1 << 16,
        max_qp: 1 << 15,
        max_cq: 1 << 16,
        max_srq: 1 << 12,
        max_regions: (1 << 17) - 1,
        max_windows: (1 << 17) - 1,
        max_region_size: 1 << 45,
        max_queue_depth: 8190,
        max_srq_depth: 8190,
        max_cq_depth: 65518,
        max_sge: 13,
        max_read_sge: 13,
        max_srq_sge: 13,
        max_inline: 101,
        max_message: 1 << 30,
        max_rd_atomic: 16,
        max_dest_rd_atomic: 16,
        can_resize_cq: false,
        can_resize_srq: false,
        can_reregister: false,
        has_flush_and_atomic_write: false,
        rounds_queues_up: false,
        ends_rnr_waits_early: false,
        waits_for_listeners: false,
        holds_send_slots: true,
        has_distinct_keys: true,
        spoils_failed_completions: true,
        enforces_read_depth: true,
        counts_locked_memory: true,
        reads_buffers_late: true,
        lets_replies_pass_sends: true,
        lets_writes_pass_reads: true,
        interleaves_queues: true,
        ..Self::DEFAULT
    };

    /// Whether its seed matters.
    pub fn makes_choices(&self) -> bool {
        self.reads_buffers_late
            || self.lets_replies_pass_sends
            || self.lets_writes_pass_reads
            || self.interleaves_queues
    }

    /// The remote key of the region that has this local key.
    pub fn rkey_of(&self, lkey: u32) -> u32 {
        if self.has_distinct_keys { lkey ^ REMOTE_KEY_BIT } else { lkey }
    }

    /// It advertises only what works.
    pub fn attributes(&self, guid: u64) -> ibv_device_attr_ex {
        let mut firmware = self.firmware.bytes();
        let mut flags = DeviceCaps::all();
        flags.set(DeviceCaps::SRQ_RESIZE, self.can_resize_srq);
        flags.set(DeviceCaps::MEM_WINDOW | DeviceCaps::MEM_WINDOW_TYPE_2B, self.max_windows > 0);
        let more_flags =
            if self.has_flush_and_atomic_write { FLUSH_AND_ATOMIC_WRITE_CAPS } else { 0 };
        let orig_attr = ibv_device_attr {
            fw_ver: std::array::from_fn(|_| firmware.next().unwrap_or(0) as c_char),
            node_guid: guid.to_be(),
            sys_image_guid: guid.to_be(),
            max_mr_size: self.max_region_size,
            page_size_cap: !0xfff,
            vendor_id: self.vendor_id,
            vendor_part_id: 1,
            max_qp: self.max_qp,
            max_qp_wr: self.max_queue_depth,
            device_cap_flags: flags.bits(),
            max_sge: self.max_sge,
            max_sge_rd: self.max_read_sge,
            max_cq: self.max_cq,
            max_cqe: self.max_cq_depth,
            max_mr: self.max_regions,
            max_pd: self.max_pd,
            max_qp_rd_atom: self.max_dest_rd_atomic,
            max_res_rd_atom: self.max_qp * self.max_dest_rd_atomic,
            max_qp_init_rd_atom: self.max_rd_atomic,
            atomic_cap: if self.has_atomics { AtomicCap::Hca as u32 } else { 0 },
            max_mw: self.max_windows,
            max_mcast_grp: self.max_multicast_groups,
            max_mcast_qp_attach: self.max_group_members,
            max_total_mcast_qp_attach: self.max_multicast_groups * self.max_group_members,
            max_ah: self.max_ah,
            max_srq: self.max_srq,
            max_srq_wr: self.max_srq_depth,
            max_srq_sge: self.max_srq_sge,
            max_pkeys: 1,
            local_ca_ack_delay: ACK_DELAY,
            phys_port_cnt: 1,
            ..ibv_device_attr::default()
        };
        ibv_device_attr_ex {
            orig_attr,
            device_cap_flags_ex: u64::from(flags.bits()) | more_flags,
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
        let mut offered = match service {
            QpType::UD => sends,
            QpType::UC => sends | writes | SendOps::BIND_MW | SendOps::LOCAL_INV,
            _ => SendOps::all(),
        };
        if !self.has_atomics {
            offered -= SendOps::ATOMIC_CMP_AND_SWP | SendOps::ATOMIC_FETCH_AND_ADD;
        }
        if !self.has_flush_and_atomic_write {
            offered -= SendOps::FLUSH | SendOps::ATOMIC_WRITE;
        }
        if self.max_windows == 0 {
            offered -= SendOps::BIND_MW;
        }
        offered
    }

    /// Whether it lacks an opcode that a card need not have.
    pub(crate) fn lacks(&self, opcode: WrOpcode) -> bool {
        match opcode {
            WrOpcode::CompareSwap | WrOpcode::FetchAdd => !self.has_atomics,
            WrOpcode::Flush | WrOpcode::AtomicWrite => !self.has_flush_and_atomic_write,
            _ => false,
        }
    }

    /// How many entries a queue really gets, where it can have at most `limit`.
    pub(crate) fn depth_for(&self, wanted: u32, limit: u32) -> u32 {
        if self.rounds_queues_up {
            ((wanted + 1).next_power_of_two() - 1).min(limit)
        } else {
            wanted
        }
    }
}
