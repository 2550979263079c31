//! The data path under the failure lab. These functions take the usual ones' places in a context's
//! table, so that those need no test for it.

use super::cq::Cq;
use super::lab::qp_object;
use super::post::{list_of, request_of};
use super::qp::Qp;
use super::slot;
use super::srq::Srq;
use crate::boundary::{Result, control};
use crate::lab::{attempt, current};
use softcm_abi::{WcStatus, ibv_context_ops, ibv_recv_wr, ibv_send_wr, ibv_sge};
use softcm_entry_point::entry_point;
use softcm_fabric::lab::Lab;
use softcm_lab::fault::Point;
use softcm_lab::names::{Call, Work};
use softcm_lab::trace::{Entry, Object};
use softcm_verbs::SendRequest;
use std::ffi::c_int;

pub(super) fn is_watched() -> bool {
    current().is_some_and(Lab::watches_posts)
}

pub(super) fn watched(mut ops: ibv_context_ops) -> ibv_context_ops {
    if is_watched() {
        ops.post_send = slot!(post_send);
        ops.post_recv = slot!(post_recv);
        ops.post_srq_recv = slot!(post_srq_recv);
    }
    if is_watched() || current().is_some_and(Lab::checks) {
        ops.req_notify_cq = slot!(req_notify_cq);
    }
    ops
}

/// Zero or an error number, with `errno` left alone.
pub(super) fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    control(call).map_or_else(|errno| errno.0, |()| 0)
}

fn object_at<T>(object: &T) -> Option<Object> {
    current()?.object_at(std::ptr::from_ref(object).addr())
}

/// The error that a rule gives this request.
fn doom(work: Work, queue: Option<Object>) -> Option<WcStatus> {
    current()?.pass(Point::Work(work), queue).ok()?
}

fn post_one(qp: &Qp, request: SendRequest) -> Result<()> {
    let node = qp.owner.node()?;
    // A request that is refused, as by a full queue, is no occurrence.
    node.with_engine(|engine| engine.check_sends(qp.number, std::slice::from_ref(&request)))?;
    let failure = Work::of(request.opcode).and_then(|work| doom(work, Some(qp_object(qp))));
    Ok(node.with_engine(|engine| match failure {
        Some(status) => engine.post_failing_send(qp.number, request, status),
        None => engine.post_send(qp.number, request),
    })?)
}

pub(super) fn post_batch(qp: &Qp, requests: &mut Vec<SendRequest>) -> Result<()> {
    attempt(Call::PostSend, Some(qp_object(qp)), || {
        qp.owner.node()?.with_engine(|engine| engine.check_sends(qp.number, requests))?;
        requests.drain(..).try_for_each(|request| post_one(qp, request))
    })
}

/// Posts each request of a list until one fails, which is stored in `refused`. `post` gives the next.
///
/// # Safety
///
/// `refused` is null or can be written.
unsafe fn post_each<W>(
    (call, queue): (Call, Option<Object>),
    mut next: *mut W,
    refused: *mut *mut W,
    post: impl Fn(*mut W) -> Result<*mut W>,
) -> c_int {
    let status = status(|| {
        attempt(call, queue, || {
            while !next.is_null() {
                next = post(next)?;
            }
            Ok(())
        })
    });
    if status != 0 && !refused.is_null() {
        // SAFETY: as the caller promises.
        unsafe { refused.write(next) };
    }
    status
}

#[entry_point]
unsafe extern "C" fn post_send(
    qp: &Qp,
    first: *mut ibv_send_wr,
    refused: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: these are the program's arguments.
    unsafe {
        post_each((Call::PostSend, Some(qp_object(qp))), first, refused, |wr| {
            post_one(qp, request_of(wr, qp.service)?).map(|()| (*wr).next)
        })
    }
}

/// # Safety
///
/// `first` starts a list of receive requests, and `refused` is null or can be written.
unsafe fn post_receives(
    (call, queue): (Call, Option<Object>),
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
    post: impl Fn(u64, &[ibv_sge]) -> Result<()>,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        post_each((call, queue), first, refused, |wr| {
            let list = list_of((*wr).sg_list, (*wr).num_sge as usize)?;
            post((*wr).wr_id, list).map(|()| (*wr).next)
        })
    }
}

#[entry_point]
unsafe extern "C" fn post_recv(
    qp: &Qp,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    let post = |wr_id, list: &[ibv_sge]| {
        let node = qp.owner.node()?;
        node.with_engine(|engine| engine.check_recv(qp.number, list))?;
        let failure = doom(Work::Recv, Some(qp_object(qp)));
        node.with_engine(|engine| {
            engine.post_recv(qp.number, wr_id, list)?;
            failure.inspect(|status| engine.doom_last_recv(qp.number, *status));
            Ok(())
        })
    };
    // SAFETY: these are the program's arguments.
    unsafe { post_receives((Call::PostRecv, Some(qp_object(qp))), first, refused, post) }
}

#[entry_point]
unsafe extern "C" fn post_srq_recv(
    srq: &Srq,
    first: *mut ibv_recv_wr,
    refused: *mut *mut ibv_recv_wr,
) -> c_int {
    let post = |wr_id, list: &[ibv_sge]| {
        let node = srq.owner.node()?;
        node.with_engine(|engine| engine.check_srq_recv(srq.id, list))?;
        let failure = doom(Work::Recv, object_at(srq));
        node.with_engine(|engine| {
            engine.post_srq_recv(srq.id, wr_id, list)?;
            failure.inspect(|status| engine.doom_last_srq_recv(srq.id, *status));
            Ok(())
        })
    };
    // SAFETY: these are the program's arguments.
    unsafe { post_receives((Call::PostSrqRecv, object_at(srq)), first, refused, post) }
}

#[entry_point]
extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    status(|| {
        let (node, object) = (super::Handled::check_handle(cq)?.owner.node()?, object_at(cq));
        attempt(Call::ReqNotifyCq, object, || Ok(node.arm_cq(cq.id, solicited_only != 0)?))?;
        if let Some((lab, cq)) = node.lab().filter(|lab| lab.checks()).zip(object) {
            lab.record(Entry::Armed { cq });
        }
        Ok(())
    })
}
