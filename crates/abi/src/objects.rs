//! The heads of the objects that programs hold pointers to.

use crate::ibv_context_ops;
use libc::{pthread_cond_t, pthread_mutex_t};
use std::ffi::{c_char, c_int, c_void};

c_structs! {
    struct ibv_device {
        _ops: [usize; 2], node_type: u32, transport_type: u32, name: [c_char; 64],
        dev_name: [c_char; 64], dev_path: [c_char; 256], ibdev_path: [c_char; 256],
    }

    struct ibv_context {
        device: *mut ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: pthread_mutex_t, abi_compat: usize,
    }

    struct ibv_pd { context: *mut ibv_context, handle: u32 }

    struct ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize, handle: u32,
        lkey: u32, rkey: u32,
    }

    struct ibv_mw { context: *mut ibv_context, pd: *mut ibv_pd, rkey: u32, handle: u32, r#type: u32 }
    struct ibv_ah { context: *mut ibv_context, pd: *mut ibv_pd, handle: u32 }
    struct ibv_comp_channel { context: *mut ibv_context, fd: c_int, refcnt: c_int }

    struct ibv_cq {
        context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void,
        handle: u32, cqe: c_int, mutex: pthread_mutex_t, cond: pthread_cond_t,
        comp_events_completed: u32, async_events_completed: u32,
    }

    struct ibv_srq {
        context: *mut ibv_context, srq_context: *mut c_void, pd: *mut ibv_pd, handle: u32,
        mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }

    struct ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd, send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq, srq: *mut ibv_srq, handle: u32, qp_num: u32, state: u32,
        qp_type: u32, mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32,
    }
}
