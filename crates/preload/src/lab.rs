//! The failure lab's part in calls, and the Rust half of `c/lab.c`.

use crate::boundary::{Result, control};
use crate::process;
use softcm_abi::EventKind;
use softcm_entry_point::entry_point;
use softcm_fabric::Node;
use softcm_fabric::lab::{Lab, Waiting, Wrapped};
use softcm_lab::fault::Point;
use softcm_lab::names::Call;
use softcm_lab::trace::{Entry, Object, ObjectKind, Queue};
use std::ffi::{c_int, c_void};

#[inline]
pub(crate) fn current() -> Option<&'static Lab> {
    process::joined()?.lab()
}

/// Runs a call unless a rule makes it fail, and records any failure.
#[inline]
pub(crate) fn attempt<T>(
    call: Call,
    object: Option<Object>,
    act: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(lab) = process::node().ok().and_then(Node::lab) else { return act() };
    let outcome = lab.pass(Point::Call(call), object).and_then(|_| act());
    outcome.inspect_err(|errno| lab.record_call(Entry::Failed { call, object, errno: errno.0 }))
}

/// The thread is going to sleep until the channel at `fd` has an event.
pub(crate) fn waiting_at(node: &Node, fd: c_int) -> Option<Waiting> {
    let lab = node.lab()?;
    let channel = lab.channel_at(fd)?;
    let is_cm = channel.kind == ObjectKind::EventChannel;
    lab.waiting(if is_cm { Call::GetCmEvent } else { Call::GetCqEvent }, channel)
}

/// The start of `struct rdma_cm_event`.
#[repr(C)]
struct CmEvent {
    id: *const c_void,
    listen_id: *const c_void,
    event: u32,
    status: c_int,
}

/// By `enum wrapped`.
const WRAPPED: [Call; 5] =
    [Call::GetCmEvent, Call::DestroyId, Call::MigrateId, Call::Disconnect, Call::CreateIdQp];

fn with_lab<T>(act: impl FnOnce(&'static Lab) -> Option<T>) -> Option<T> {
    control(|| Ok(current().and_then(act))).ok().flatten()
}

fn forget(lab: &Lab, address: usize) -> Option<Object> {
    lab.object_at(address).inspect(|object| lab.forget(address, *object))
}

#[unsafe(no_mangle)]
extern "C" fn softcm_has_lab() -> bool {
    current().is_some()
}

#[unsafe(no_mangle)]
extern "C" fn softcm_probing(begins: bool) {
    softcm_fabric::lab::overlook_thread(begins);
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_enter_wrapped(call: u32, id: *const c_void) -> Option<Box<Wrapped>> {
    with_lab(|lab| {
        let call = *WRAPPED.get(call as usize)?;
        if call == Call::DestroyId {
            forget(lab, id.addr());
        }
        Some(Box::new(Wrapped::enter(call)))
    })
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_leave_wrapped(wrapped: &mut Option<Box<Wrapped>>) {
    with_lab(|_| wrapped.take().map(drop));
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_event_returned(event: &CmEvent) {
    with_lab(|lab| {
        let (id, charged) = lab.event_returned(EventKind::from_code(event.event)?, event.status)?;
        lab.remember(event.id.addr(), id, 0, None);
        lab.remember(std::ptr::from_ref(event).addr(), charged, 0, None);
        Some(())
    });
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_event_acked(event: *const c_void) {
    with_lab(|lab| {
        let object = forget(lab, event.addr()).filter(|_| lab.checks())?;
        lab.record(Entry::Acked { object, queue: Queue::Cm, count: 1 });
        Some(())
    });
}

/// The error with which `rdma_create_qp` must fail, or zero.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_qp_refusal(id: *const c_void) -> c_int {
    let point = Point::Call(Call::CreateIdQp);
    with_lab(|lab| lab.pass(point, lab.object_at(id.addr())).err()).map_or(0, |errno| errno.0)
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_failed(call: u32, id: *const c_void, errno: c_int) {
    with_lab(|lab| {
        let (call, object) = (*WRAPPED.get(call as usize)?, lab.object_at(id.addr()));
        lab.record_call(Entry::Failed { call, object, errno });
        Some(())
    });
}

// These four may be called from a signal handler.

#[unsafe(no_mangle)]
extern "C" fn softcm_faulted(signal: c_int) {
    current().inspect(|lab| lab.note_fault(signal));
}

#[unsafe(no_mangle)]
extern "C" fn softcm_crashing(signal: c_int, is_fault: bool) {
    current().inspect(|lab| lab.note_crash(signal, is_fault));
}

#[unsafe(no_mangle)]
extern "C" fn softcm_reaped(child: u32, signal: c_int) {
    softcm_fabric::lab::note_reaped(child, signal);
}

#[unsafe(no_mangle)]
extern "C" fn softcm_loading() {
    current().inspect(|lab| lab.note_loading());
}
