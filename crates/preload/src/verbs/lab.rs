//! Tells the failure lab of each object's life. Without a lab, each function only runs its call.

use super::address::Ah;
use super::context::Pd;
use super::cq::Cq;
use super::events::CompChannel;
use super::memory::{Mr, Mw};
use super::qp::Qp;
use super::srq::Srq;
use crate::boundary::{Result, pointer};
use crate::lab::{attempt, current};
use softcm_abi::{
    ibv_ah, ibv_comp_channel, ibv_context, ibv_cq, ibv_mr, ibv_mw, ibv_pd, ibv_qp, ibv_srq,
};
use softcm_fabric::Node;
use softcm_fabric::lab::Lab;
use softcm_lab::names::Call;
use softcm_lab::trace::{Entry, Object, ObjectKind, Queue};
use std::ffi::CStr;

/// An object that starts with a C structure, which says what it uses.
pub(super) trait Tracked {
    const KIND: ObjectKind;
    type Head;

    /// Its context, and the addresses of the objects that must outlive it.
    fn holds(head: &Self::Head) -> (*mut ibv_context, Vec<usize>);
}

macro_rules! tracked {
    ($($type:ident: $head:ty = [$($used:ident),*];)*) => {$(
        impl Tracked for $type {
            const KIND: ObjectKind = ObjectKind::$type;
            type Head = $head;

            fn holds(head: &$head) -> (*mut ibv_context, Vec<usize>) {
                (head.context, vec![$(head.$used.addr()),*])
            }
        }
    )*};
}

tracked! {
    Pd: ibv_pd = [];
    Mr: ibv_mr = [pd];
    Mw: ibv_mw = [pd];
    Ah: ibv_ah = [pd];
    CompChannel: ibv_comp_channel = [];
    Cq: ibv_cq = [channel];
    Srq: ibv_srq = [pd];
    Qp: ibv_qp = [pd, send_cq, recv_cq, srq];
}

pub(super) fn qp_object(qp: &Qp) -> Object {
    Object { kind: ObjectKind::Qp, number: qp.number.0.into() }
}

/// For a verb that gives a new object, or null on failure.
#[inline]
pub(super) fn make<T: Tracked>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    pointer(|| {
        let made = attempt(T::KIND.calls().0, None, call)?;
        // SAFETY: the object is whole, and nobody else has it yet.
        current().inspect(|lab| unsafe { note_made(lab, made) });
        Ok(made)
    })
}

#[cold]
unsafe fn note_made<T: Tracked>(lab: &Lab, made: *mut T) {
    // SAFETY: each kind starts with its head, and a context keeps its device.
    let (object, fd, (context, used), device) = unsafe {
        let (object, fd) = match T::KIND {
            ObjectKind::Qp => (qp_object(&*made.cast()), None),
            kind @ ObjectKind::CompChannel => {
                (lab.new_object(kind), Some((*made.cast::<ibv_comp_channel>()).fd))
            }
            kind => (lab.new_object(kind), None),
        };
        let holds = T::holds(&*made.cast());
        let device = CStr::from_ptr((*(*holds.0).device).name.as_ptr());
        (object, fd, holds, Some(device.to_string_lossy().into_owned()))
    };
    let mut uses: Vec<_> = used.into_iter().filter_map(|address| lab.object_at(address)).collect();
    uses.dedup();
    lab.remember(made.addr(), object, context.addr(), fd);
    lab.record_call(Entry::Created { object, uses, device, fd, listener: None });
}

/// Runs `release`, after which the object is freed.
#[inline]
pub(super) fn unmake<T: Tracked>(made: *mut T, release: impl FnOnce() -> Result<()>) -> Result<()> {
    let known = current().and_then(|lab| Some((lab, lab.object_at(made.addr())?)));
    let Some((lab, object)) = known else { return release() };
    let call = T::KIND.calls().1;
    let awaits_acks = matches!(T::KIND, ObjectKind::Cq | ObjectKind::Qp | ObjectKind::Srq);
    let waiting = awaits_acks.then(|| lab.waiting(call, object));
    let outcome = release();
    drop(waiting);
    match outcome {
        Ok(()) => {
            lab.forget(made.addr(), object);
            lab.record(Entry::Destroyed { object });
        }
        Err(errno) => lab.record_call(Entry::Failed { call, object: Some(object), errno: errno.0 }),
    }
    outcome
}

pub(super) fn open_device<T>(open: impl FnOnce() -> Result<T>) -> Result<T> {
    attempt(Call::OpenDevice, None, open)
}

#[inline]
pub(super) fn on_qp<T>(
    call: Call,
    qp: &Qp,
    act: impl FnOnce(&Node) -> softcm_verbs::Result<T>,
) -> Result<T> {
    let node = super::Handled::check_handle(qp)?.owner.node()?;
    attempt(call, Some(qp_object(qp)), || Ok(act(node)?))
}

/// The program is being handed an event about the object at `address`.
#[inline]
pub(super) fn fetched(node: &Node, address: usize, queue: Queue) {
    if let Some(lab) = node.lab() {
        tell_checker(lab, address, &|object| Entry::Fetched { object, queue });
    }
}

#[inline]
pub(super) fn acked(node: &Node, address: usize, queue: Queue, count: u32) {
    if let Some(lab) = node.lab() {
        tell_checker(lab, address, &|object| Entry::Acked { object, queue, count });
    }
}

/// A backtrace may open files, so cancellation has to wait.
#[cold]
fn tell_checker(lab: &Lab, address: usize, entry: &dyn Fn(Object) -> Entry) {
    if let Some(object) = lab.checks().then(|| lab.object_at(address)).flatten() {
        let _ = crate::boundary::control(|| {
            lab.await_reader();
            lab.record_call(entry(object));
            Ok(())
        });
    }
}
