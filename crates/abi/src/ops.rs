//! The function tables through which the header's inline verbs call.

use crate::*;
use std::ffi::{c_int, c_void};

macro_rules! op {
    (($($argument:ty),*) $(-> $result:ty)?) => { Option<unsafe extern "C" fn($($argument),*) $(-> $result)?> };
}

/// The value of `abi_compat` that says a [`verbs_context`] surrounds the context.
pub const ABI_IS_EXTENDED: usize = usize::MAX;

c_structs! {
    struct ibv_context_ops {
        _before_windows: [usize; 7],
        alloc_mw: op!((*mut ibv_pd, u32) -> *mut ibv_mw),
        bind_mw: op!((*mut ibv_qp, *mut ibv_mw, *mut ibv_mw_bind) -> c_int),
        dealloc_mw: op!((*mut ibv_mw) -> c_int),
        _before_polling: usize,
        poll_cq: op!((*mut ibv_cq, c_int, *mut ibv_wc) -> c_int),
        req_notify_cq: op!((*mut ibv_cq, c_int) -> c_int),
        _before_shared_queues: [usize; 7],
        post_srq_recv: op!((*mut ibv_srq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _before_posting: [usize; 4],
        post_send: op!((*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int),
        post_recv: op!((*mut ibv_qp, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _rest: [usize; 5],
    }

    /// As of rdma-core 44. It grows at the front, and inline code checks `sz` before it looks there.
    struct verbs_context {
        query_port: op!((*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int),
        _advise_mr: usize,
        _alloc_null_mr: usize,
        _read_counters: usize,
        _attach_counters_point_flow: usize,
        _create_counters: usize,
        _destroy_counters: usize,
        _reg_dm_mr: usize,
        _alloc_dm: usize,
        _free_dm: usize,
        _modify_flow_action_esp: usize,
        _destroy_flow_action: usize,
        _create_flow_action_esp: usize,
        _modify_qp_rate_limit: usize,
        _alloc_parent_domain: usize,
        _dealloc_td: usize,
        _alloc_td: usize,
        _modify_cq: usize,
        _post_srq_ops: usize,
        _destroy_rwq_ind_table: usize,
        _create_rwq_ind_table: usize,
        _destroy_wq: usize,
        _modify_wq: usize,
        _create_wq: usize,
        _query_rt_values: usize,
        create_cq_ex: op!((*mut ibv_context, *mut ibv_cq_init_attr_ex) -> *mut ibv_cq_ex),
        _private: usize,
        query_device_ex: op!((*mut ibv_context, *const u32, *mut ibv_device_attr_ex, usize) -> c_int),
        _flows: [usize; 5],
        create_qp_ex: op!((*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp),
        _xrc: [usize; 4],
        _placeholder: u64,
        sz: usize,
        context: ibv_context,
    }

    struct ibv_cq_ex {
        _cq: ibv_cq,
        comp_mask: u32,
        status: u32,
        wr_id: u64,
        start_poll: op!((*mut ibv_cq_ex, *const u32) -> c_int),
        next_poll: op!((*mut ibv_cq_ex) -> c_int),
        end_poll: op!((*mut ibv_cq_ex)),
        read_opcode: op!((*mut ibv_cq_ex) -> u32),
        read_vendor_err: op!((*mut ibv_cq_ex) -> u32),
        read_byte_len: op!((*mut ibv_cq_ex) -> u32),
        read_imm_data: op!((*mut ibv_cq_ex) -> u32),
        read_qp_num: op!((*mut ibv_cq_ex) -> u32),
        read_src_qp: op!((*mut ibv_cq_ex) -> u32),
        read_wc_flags: op!((*mut ibv_cq_ex) -> u32),
        read_slid: op!((*mut ibv_cq_ex) -> u32),
        read_sl: op!((*mut ibv_cq_ex) -> u8),
        read_dlid_path_bits: op!((*mut ibv_cq_ex) -> u8),
        _offloads: [usize; 5],
    }

    struct ibv_qp_ex {
        qp_base: ibv_qp,
        comp_mask: u64,
        wr_id: u64,
        wr_flags: u32,
        wr_atomic_cmp_swp: op!((*mut ibv_qp_ex, u32, u64, u64, u64)),
        wr_atomic_fetch_add: op!((*mut ibv_qp_ex, u32, u64, u64)),
        wr_bind_mw: op!((*mut ibv_qp_ex, *mut ibv_mw, u32, *const ibv_mw_bind_info)),
        wr_local_inv: op!((*mut ibv_qp_ex, u32)),
        wr_rdma_read: op!((*mut ibv_qp_ex, u32, u64)),
        wr_rdma_write: op!((*mut ibv_qp_ex, u32, u64)),
        wr_rdma_write_imm: op!((*mut ibv_qp_ex, u32, u64, u32)),
        wr_send: op!((*mut ibv_qp_ex)),
        wr_send_imm: op!((*mut ibv_qp_ex, u32)),
        wr_send_inv: op!((*mut ibv_qp_ex, u32)),
        _segmentation: usize,
        wr_set_ud_addr: op!((*mut ibv_qp_ex, *mut ibv_ah, u32, u32)),
        _xrc: usize,
        wr_set_inline_data: op!((*mut ibv_qp_ex, *mut c_void, usize)),
        wr_set_inline_data_list: op!((*mut ibv_qp_ex, usize, *const ibv_data_buf)),
        wr_set_sge: op!((*mut ibv_qp_ex, u32, u64, u32)),
        wr_set_sge_list: op!((*mut ibv_qp_ex, usize, *const ibv_sge)),
        wr_start: op!((*mut ibv_qp_ex)),
        wr_complete: op!((*mut ibv_qp_ex) -> c_int),
        wr_abort: op!((*mut ibv_qp_ex)),
        wr_atomic_write: op!((*mut ibv_qp_ex, u32, u64, *const c_void)),
        wr_flush: op!((*mut ibv_qp_ex, u32, u64, usize, u8, u8)),
    }
}
