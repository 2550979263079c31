//! The extended interface to send queues, which builds requests call by call.
//!
//! The program calls all of these between `ibv_wr_start` and the end of the batch, on one thread.

use super::address::Ah;
use super::memory::Mw;
use super::qp::Qp;
use super::work_request::{inline, list_of, registered};
use super::{elements, slot};
use crate::boundary::{Error, Result, data_status};
use softcm_abi::{SendFlags, WrOpcode, ibv_data_buf, ibv_mw_bind_info, ibv_qp_ex, ibv_sge};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Verb};
use softcm_verbs::{FlushScope, Qpn, SendData, SendRequest, Target};
use std::ffi::c_int;

#[derive(Default)]
pub(super) struct Batch {
    requests: Vec<SendRequest>,
    /// The first mistake, which is reported when the batch is complete.
    failure: Option<Box<Error>>,
}

pub(super) fn table() -> ibv_qp_ex {
    ibv_qp_ex {
        wr_atomic_cmp_swp: slot!(compare_swap(_, _, _, _, _)),
        wr_atomic_fetch_add: slot!(fetch_add(_, _, _, _)),
        wr_atomic_write: slot!(atomic_write(_, _, _, _)),
        wr_flush: slot!(flush(_, _, _, _, _, _)),
        wr_bind_mw: slot!(bind_mw(_, _, _, _)),
        wr_local_inv: slot!(local_inv(_, _)),
        wr_rdma_read: slot!(read(_, _, _)),
        wr_rdma_write: slot!(write(_, _, _)),
        wr_rdma_write_imm: slot!(write_imm(_, _, _, _)),
        wr_send: slot!(send(_)),
        wr_send_imm: slot!(send_imm(_, _)),
        wr_send_inv: slot!(send_inv(_, _)),
        wr_set_ud_addr: slot!(set_ud_addr(_, _, _, _)),
        wr_set_inline_data: slot!(set_inline_data(_, _, _)),
        wr_set_inline_data_list: slot!(set_inline_data_list(_, _, _)),
        wr_set_sge: slot!(set_sge(_, _, _, _)),
        wr_set_sge_list: slot!(set_sge_list(_, _, _)),
        wr_start: slot!(start(_)),
        wr_complete: slot!(complete(_)),
        wr_abort: slot!(abort(_)),
        ..ibv_qp_ex::default()
    }
}

/// A QP on which this thread has started a batch. Only an entry point's caller makes one.
#[repr(transparent)]
pub(super) struct InBatch<'a>(&'a Qp);

impl InBatch<'_> {
    #[inline(always)]
    fn with_batch<T>(&self, act: impl FnOnce(&mut Batch) -> T) -> T {
        // SAFETY: the program has started a batch on this thread.
        unsafe { self.0.batch.with(act) }
    }

    #[inline(always)]
    fn begin(&self, opcode: WrOpcode, word: u32, target: Target) {
        // SAFETY: during a batch these fields are this thread's.
        let (wr_id, flags) =
            unsafe { ((*self.0.head.as_ptr()).wr_id, (*self.0.head.as_ptr()).wr_flags) };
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
            if let Err(error) = batch
                .requests
                .last_mut()
                .ok_or(Error::BadArgument("the request that this call amends"))
                .and_then(change)
            {
                batch.failure.get_or_insert_with(|| Box::new(error));
            }
        });
    }

    #[inline(always)]
    fn end_batch(&self) {
        self.with_batch(|batch| {
            batch.requests.clear();
            batch.failure = None;
        });
        self.0.batch.leave();
    }

    #[inline(always)]
    fn set_data(&self, data: Result<SendData>) {
        self.amend(|request| data.map(|data| request.data = data));
    }
}

#[entry_point]
unsafe extern "C" fn start(qp: &Qp) {
    softcm_os::guest::order_at(qp);
    qp.batch.enter();
}

#[entry_point]
unsafe extern "C" fn complete(qp: InBatch<'_>) -> c_int {
    let status = data_status(Verb::on("ibv_wr_complete", qp.0), || {
        qp.with_batch(|batch| match batch.failure.as_deref().copied() {
            Some(error) => Err(error),
            None => qp.0.owner.node()?.post(Call::PostSend, Address::of(qp.0), |poster| {
                poster.send_all(qp.0.number, &mut batch.requests)
            }),
        })
    });
    qp.end_batch();
    status
}

#[entry_point]
unsafe extern "C" fn abort(qp: InBatch<'_>) {
    qp.end_batch();
}

#[entry_point]
unsafe extern "C" fn send(qp: InBatch<'_>) {
    qp.begin(WrOpcode::Send, 0, Target::None);
}

#[entry_point]
unsafe extern "C" fn send_imm(qp: InBatch<'_>, immediate: u32) {
    qp.begin(WrOpcode::SendWithImm, immediate, Target::None);
}

#[entry_point]
unsafe extern "C" fn send_inv(qp: InBatch<'_>, key: u32) {
    qp.begin(WrOpcode::SendWithInv, key, Target::None);
}

#[entry_point]
unsafe extern "C" fn write(qp: InBatch<'_>, key: u32, address: u64) {
    qp.begin(WrOpcode::Write, 0, Target::Memory { address, key });
}

#[entry_point]
unsafe extern "C" fn write_imm(qp: InBatch<'_>, key: u32, address: u64, immediate: u32) {
    qp.begin(WrOpcode::WriteWithImm, immediate, Target::Memory { address, key });
}

unsafe extern "C" fn read(qp: InBatch<'_>, key: u32, address: u64) {
    qp.begin(WrOpcode::Read, 0, Target::Memory { address, key });
}

#[entry_point]
unsafe extern "C" fn compare_swap(
    qp: InBatch<'_>,
    key: u32,
    address: u64,
    compare: u64,
    operand: u64,
) {
    qp.begin(WrOpcode::CompareSwap, 0, Target::Atomic { address, key, operand, compare });
}

#[entry_point]
unsafe extern "C" fn fetch_add(qp: InBatch<'_>, key: u32, address: u64, operand: u64) {
    qp.begin(WrOpcode::FetchAdd, 0, Target::Atomic { address, key, operand, compare: 0 });
}

#[entry_point]
unsafe extern "C" fn atomic_write(qp: InBatch<'_>, key: u32, address: u64, value: *const u8) {
    qp.begin(WrOpcode::AtomicWrite, 0, Target::Memory { address, key });
    // SAFETY: the program passes the address of eight bytes.
    qp.set_data(unsafe { inline([(value, size_of::<u64>())].into_iter()) });
}

#[entry_point]
unsafe extern "C" fn flush(
    qp: InBatch<'_>,
    key: u32,
    address: u64,
    length: usize,
    placement: u8,
    selectivity: u8,
) {
    let range = Target::Range { address, key, length: length.try_into().unwrap_or(u32::MAX) };
    qp.begin(WrOpcode::Flush, FlushScope::new(placement, selectivity).0, range);
}

#[entry_point]
unsafe extern "C" fn local_inv(qp: InBatch<'_>, key: u32) {
    qp.begin(WrOpcode::LocalInv, key, Target::None);
}

#[entry_point]
unsafe extern "C" fn bind_mw(qp: InBatch<'_>, mw: &Mw, key: u32, info: &ibv_mw_bind_info) {
    // SAFETY: the program names a region or none.
    qp.begin(WrOpcode::BindMw, 0, Target::Window(unsafe { mw.binding(key, info) }));
}

#[entry_point]
unsafe extern "C" fn set_ud_addr(qp: InBatch<'_>, ah: Option<&Ah>, peer: u32, qkey: u32) {
    qp.amend(|request| {
        ah.ok_or(Error::BadArgument("ah"))
            .map(|ah| request.target = Target::Datagram { ah: ah.id, qp: Qpn(peer), qkey })
    });
}

#[entry_point]
unsafe extern "C" fn set_sge(qp: InBatch<'_>, lkey: u32, addr: u64, length: u32) {
    qp.set_data(Ok(registered(&[ibv_sge { addr, length, lkey }])));
}

#[entry_point]
unsafe extern "C" fn set_sge_list(qp: InBatch<'_>, count: usize, first: *const ibv_sge) {
    // SAFETY: the program says how long the list is.
    qp.set_data(unsafe { list_of(first, count) }.map(registered));
}

#[entry_point]
unsafe extern "C" fn set_inline_data(qp: InBatch<'_>, address: *const u8, length: usize) {
    // SAFETY: the program says how much there is to read.
    qp.set_data(unsafe { inline([(address, length)].into_iter()) });
}

#[entry_point]
unsafe extern "C" fn set_inline_data_list(
    qp: InBatch<'_>,
    count: usize,
    first: *const ibv_data_buf,
) {
    // SAFETY: the program says how long the list is, and how much there is to read.
    qp.set_data(unsafe {
        inline(
            elements(first, count)
                .iter()
                .map(|piece| (piece.addr.cast_const().cast(), piece.length)),
        )
    });
}
