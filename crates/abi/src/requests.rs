//! Work requests and their completions.
//!
//! Programs keep requests inside packed structures, so their types ask for no alignment.

use crate::{ibv_ah, ibv_mr, ibv_mw};
use std::ffi::{c_int, c_void};

c_structs! {
    #[derive(Debug, PartialEq, Eq)]
    #[repr(packed)]
    struct ibv_sge { addr: u64, length: u32, lkey: u32 }
    struct ibv_data_buf { addr: *mut c_void, length: usize }

    #[derive(Debug, PartialEq, Eq)]
    struct ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8, dlid_path_bits: u8,
    }

    #[repr(packed)]
    struct ibv_recv_wr {
        wr_id: u64, next: *mut ibv_recv_wr, sg_list: *const ibv_sge, num_sge: c_int, _padding: u32,
    }

    #[repr(packed)]
    struct ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *const ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, wr: SendTarget, qp_type: u32, _padding: u32,
        bind_mw: SendBind,
    }

    struct ibv_mw_bind_info { mr: *mut ibv_mr, addr: u64, length: u64, mw_access_flags: u32 }
    struct ibv_mw_bind { wr_id: u64, send_flags: u32, bind_info: ibv_mw_bind_info }
}

/// The `wr` union of a send request. The opcode and the QP's type say which member is set.
#[repr(C)]
#[derive(Clone, Copy)]
pub union SendTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: DatagramTarget,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct DatagramTarget {
    pub ah: *mut ibv_ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct SendBind {
    pub mw: *mut ibv_mw,
    pub rkey: u32,
    pub bind_info: ibv_mw_bind_info,
}
