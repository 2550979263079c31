//! Shared receive queues.

use super::context::Pd;
use super::post::post_receives;
use super::tracking;
use super::{Handled, Head, create_at, destroy, handled};
use crate::boundary::status;
use crate::process::Owner;
use softcm_abi::{SrqMask, ibv_recv_wr, ibv_srq, ibv_srq_attr, ibv_srq_init_attr};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Verb};
use softcm_verbs::SrqId;
use std::ffi::c_int;

#[repr(C)]
pub(super) struct Srq {
    head: Head<ibv_srq>,
    pub owner: Owner,
    pub id: SrqId,
}

handled!(Srq: handle == |srq| srq.id.0);

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_create_srq(pd: &Pd, wanted: &mut ibv_srq_init_attr) -> *mut Srq {
    tracking::make(pd.context, || {
        let (node, pd_id) = pd.check_handle()?.id()?;
        create_at(|address| {
            let (id, real) =
                node.with_engine(|engine| engine.create_srq(pd_id, wanted.attr, address))?;
            (wanted.attr.max_wr, wanted.attr.max_sge) = (real.max_wr, real.max_sge);
            let head = ibv_srq {
                context: pd.context.as_ptr(),
                srq_context: wanted.srq_context,
                pd: pd.as_ptr(),
                handle: id.0,
                ..ibv_srq::default()
            };
            Ok(Srq { head: Head::new(head), owner: Owner(node), id })
        })
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_modify_srq(srq: &Srq, wanted: &mut ibv_srq_attr, mask: u32) -> c_int {
    status(Verb::on("ibv_modify_srq", srq), || {
        srq.check_handle()?.owner.node()?.with_engine(|engine| {
            engine.modify_srq(srq.id, *wanted, mask)?;
            if mask & SrqMask::MAX_WR.bits() != 0 {
                wanted.max_wr = engine.query_srq(srq.id)?.max_wr;
            }
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_query_srq(srq: &Srq, attributes: &mut ibv_srq_attr) -> c_int {
    status("ibv_query_srq", || {
        *attributes =
            srq.check_handle()?.owner.node()?.with_engine(|engine| engine.query_srq(srq.id))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_destroy_srq(srq: *mut Srq) -> c_int {
    // SAFETY: the program has finished with it, once it has acknowledged its events.
    unsafe { destroy(srq, |srq| srq.owner.destroy(|node| node.engine().destroy_srq(srq.id))) }
}

#[entry_point]
pub(super) unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: these are the program's arguments.
    unsafe {
        post_receives((Call::PostSrqRecv, srq.owner, Address::of(srq)), srq.id, first, refused)
    }
}
