//! The extended interface to send queues, which builds requests call by call.
//!
//! The program calls all of these between `ibv_wr_start` and the end of the batch, on one thread.

use super::address::Ah;
use super::memory::Mw;
use super::post::{inline, list_of, registered};
use super::qp::Qp;
use super::{elements, lab_post, slot};
use crate::boundary::{Errno, INVALID, Result, data_status};
use softcm_abi::{SendFlags, WrOpcode, ibv_data_buf, ibv_mw_bind_info, ibv_qp_ex, ibv_sge};
use softcm_entry_point::entry_point;
use softcm_verbs::{Qpn, SendData, SendRequest, Target};
use std::ffi::c_int;

#[derive(Default)]
pub(super) struct Batch {
    requests: Vec<SendRequest>,
    /// The first mistake, which is reported when the batch is complete.
    failure: Option<Errno>,
}

pub(super) fn table() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_atomic_cmp_swp: slot!(compare_swap),
        wr_atomic_fetch_add: slot!(fetch_add),
        wr_atomic_write: slot!(atomic_write),
        wr_bind_mw: slot!(bind_mw),
        wr_local_inv: slot!(local_inv),
        wr_rdma_read: slot!(read),
        wr_rdma_write: slot!(write),
        wr_rdma_write_imm: slot!(write_imm),
        wr_send: slot!(send),
        wr_send_imm: slot!(send_imm),
        wr_send_inv: slot!(send_inv),
        wr_set_ud_addr: slot!(set_ud_addr),
        wr_set_inline_data: slot!(set_inline_data),
        wr_set_inline_data_list: slot!(set_inline_data_list),
        wr_set_sge: slot!(set_sge),
        wr_set_sge_list: slot!(set_sge_list),
        wr_start: slot!(start),
        wr_complete: if lab_post::is_watched() { slot!(watched_complete) } else { slot!(complete) },
        wr_abort: slot!(abort),
        ..ibv_qp_ex::default()
    }
}

impl Qp {
    #[inline(always)]
    fn with_batch<T>(&self, act: impl FnOnce(&mut Batch) -> T) -> T {
        // SAFETY: the program has started a batch on this thread.
        unsafe { self.batch.with(act) }
    }

    #[inline(always)]
    fn begin(&self, opcode: WrOpcode, word: u32, target: Target) {
        // SAFETY: during a batch these fields are this thread's.
        let (wr_id, flags) =
            unsafe { ((*self.head.as_ptr()).wr_id, (*self.head.as_ptr()).wr_flags) };
        let flags = SendFlags::from_bits_truncate(flags);
        self.with_batch(|batch| {
            batch.requests.push(SendRequest {
                wr_id,
                opcode,
                flags,
                word,
                target,
                data: registered(&[]),
            })
        });
    }

    #[inline(always)]
    fn amend(&self, change: impl FnOnce(&mut SendRequest) -> Result<()>) {
        self.with_batch(|batch| {
            if let Err(errno) = batch.requests.last_mut().ok_or(INVALID).and_then(change) {
                batch.failure.get_or_insert(errno);
            }
        });
    }

    #[inline(always)]
    fn end_batch(&self) {
        self.with_batch(|batch| {
            batch.requests.clear();
            batch.failure = None;
        });
        self.batch.leave();
    }

    #[inline(always)]
    fn set_data(&self, data: Result<SendData>) {
        self.amend(|request| data.map(|data| request.data = data));
    }
}

#[entry_point]
extern "C" fn start(qp: &Qp) {
    softcm_fabric::sys::guest::order_at(qp);
    qp.batch.enter();
}

#[entry_point]
extern "C" fn complete(qp: &Qp) -> c_int {
    let status = data_status(|| {
        qp.with_batch(|batch| match batch.failure {
            Some(errno) => Err(errno),
            None => Ok(qp
                .owner
                .node()?
                .with_engine(|engine| engine.post_sends(qp.number, &mut batch.requests))?),
        })
    });
    qp.end_batch();
    status
}

#[entry_point]
extern "C" fn watched_complete(qp: &Qp) -> c_int {
    let post = |batch: &mut Batch| match batch.failure {
        Some(errno) => Err(errno),
        None => lab_post::post_batch(qp, &mut batch.requests),
    };
    let status = lab_post::status(|| qp.with_batch(post));
    qp.end_batch();
    status
}

#[entry_point]
extern "C" fn abort(qp: &Qp) {
    qp.end_batch();
}

#[entry_point]
extern "C" fn send(qp: &Qp) {
    qp.begin(WrOpcode::Send, 0, Target::None);
}

#[entry_point]
extern "C" fn send_imm(qp: &Qp, immediate: u32) {
    qp.begin(WrOpcode::SendWithImm, immediate, Target::None);
}

#[entry_point]
extern "C" fn send_inv(qp: &Qp, key: u32) {
    qp.begin(WrOpcode::SendWithInv, key, Target::None);
}

#[entry_point]
extern "C" fn write(qp: &Qp, key: u32, address: u64) {
    qp.begin(WrOpcode::Write, 0, Target::Memory { address, key });
}

#[entry_point]
extern "C" fn write_imm(qp: &Qp, key: u32, address: u64, immediate: u32) {
    qp.begin(WrOpcode::WriteWithImm, immediate, Target::Memory { address, key });
}

extern "C" fn read(qp: &Qp, key: u32, address: u64) {
    qp.begin(WrOpcode::Read, 0, Target::Memory { address, key });
}

#[entry_point]
extern "C" fn compare_swap(qp: &Qp, key: u32, address: u64, compare: u64, operand: u64) {
    qp.begin(WrOpcode::CompareSwap, 0, Target::Atomic { address, key, operand, compare });
}

#[entry_point]
extern "C" fn fetch_add(qp: &Qp, key: u32, address: u64, operand: u64) {
    qp.begin(WrOpcode::FetchAdd, 0, Target::Atomic { address, key, operand, compare: 0 });
}

#[entry_point]
unsafe extern "C" fn atomic_write(qp: &Qp, key: u32, address: u64, value: u64) {
    qp.begin(WrOpcode::AtomicWrite, 0, Target::Memory { address, key });
    // SAFETY: the program passes the address of eight bytes.
    unsafe { set_inline_data(qp, value, size_of::<u64>()) };
}

#[entry_point]
extern "C" fn local_inv(qp: &Qp, key: u32) {
    qp.begin(WrOpcode::LocalInv, key, Target::None);
}

#[entry_point]
unsafe extern "C" fn bind_mw(qp: &Qp, mw: &Mw, key: u32, info: &ibv_mw_bind_info) {
    // SAFETY: the program names a region or none.
    qp.begin(WrOpcode::BindMw, 0, Target::Window(unsafe { mw.binding(key, info) }));
}

#[entry_point]
extern "C" fn set_ud_addr(qp: &Qp, ah: Option<&Ah>, peer: u32, qkey: u32) {
    qp.amend(|request| {
        ah.ok_or(INVALID)
            .map(|ah| request.target = Target::Datagram { ah: ah.id, qp: Qpn(peer), qkey })
    });
}

#[entry_point]
extern "C" fn set_sge(qp: &Qp, lkey: u32, addr: u64, length: u32) {
    qp.set_data(Ok(registered(&[ibv_sge { addr, length, lkey }])));
}

#[entry_point]
unsafe extern "C" fn set_sge_list(qp: &Qp, count: usize, first: *const ibv_sge) {
    // SAFETY: the program says how long the list is.
    qp.set_data(unsafe { list_of(first, count) }.map(registered));
}

#[entry_point]
unsafe extern "C" fn set_inline_data(qp: &Qp, address: u64, length: usize) {
    // SAFETY: the program says how much there is to read.
    qp.set_data(unsafe { inline([(address, length)].into_iter()) });
}

#[entry_point]
unsafe extern "C" fn set_inline_data_list(qp: &Qp, count: usize, first: *const ibv_data_buf) {
    // SAFETY: the program says how long the list is, and how much there is to read.
    qp.set_data(unsafe {
        inline(elements(first, count).iter().map(|piece| (piece.addr as u64, piece.length)))
    });
}
