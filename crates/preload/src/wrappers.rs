//! The Rust half of `c/wrappers.c`, and of the other C that has something to tell the hooks.

use crate::boundary::{Errno, caught};
use crate::process;
use softcm_abi::EventKind;
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Attempt, Call, Hooks, Notice};
use std::ffi::{c_int, c_void};

/// The start of `struct rdma_cm_event`.
#[repr(C)]
struct CmEvent {
    id: *const c_void,
    listen_id: *const c_void,
    event: u32,
    status: c_int,
}

/// `enum wrapped`.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Wrapped(u32);

impl Wrapped {
    fn call(self) -> Option<Call> {
        use Call::*;
        [GetCmEvent, DestroyId, MigrateId, Disconnect, CreateIdQp].get(self.0 as usize).copied()
    }
}

fn hooks() -> Option<&'static dyn Hooks> {
    process::joined()?.hooks()
}

fn tell(notice: Option<Notice<'_>>) {
    let _ = caught(|| Ok(hooks().zip(notice).map(|(hooks, notice)| hooks.notice(notice))));
}

#[unsafe(no_mangle)]
extern "C" fn softcm_has_hooks() -> bool {
    hooks().is_some()
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_probing(begins: bool) {
    tell(Some(Notice::Probing(begins)));
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_enter_wrapped(wrapped: Wrapped, id: *const c_void) {
    tell(wrapped.call().map(|call| Notice::Entered { call, id: Address::of(id) }));
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_leave_wrapped(_variable: *const c_void) {
    tell(Some(Notice::Left));
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_event_returned(returned: &CmEvent) {
    let (event, id, status) = (Address::of(returned), Address::of(returned.id), returned.status);
    tell(EventKind::from_code(returned.event).map(|kind| Notice::CmEventReturned {
        event,
        id,
        kind,
        status,
    }));
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_event_acked(event: *const c_void) {
    tell(Some(Notice::CmEventAcked(Address::of(event))));
}

/// The error with which `rdma_create_qp` must fail, or zero.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_qp_refusal(id: *const c_void) -> c_int {
    let attempt = Attempt::Call(Call::CreateIdQp, Some(Address::of(id)));
    let admitted = caught(|| Ok(hooks().map_or(Ok(()), |hooks| hooks.admit(attempt))?));
    admitted.map_or_else(|error| error.errno().0, |()| 0)
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_failed(wrapped: Wrapped, id: *const c_void, errno: c_int) {
    tell(wrapped.call().map(|call| Notice::Failed {
        call,
        object: Some(Address::of(id)),
        errno: Errno(errno),
    }));
}

#[unsafe(no_mangle)]
extern "C" fn softcm_loading() {
    tell(Some(Notice::Loading));
}

// The rest may be called from a signal handler.

#[unsafe(no_mangle)]
extern "C" fn softcm_faulted(signal: c_int) {
    tell(Some(Notice::Faulted { signal }));
}

#[unsafe(no_mangle)]
extern "C" fn softcm_crashing(signal: c_int, is_fault: bool) {
    tell(Some(Notice::Crashing { signal, is_fault }));
}

/// A parent need not have joined a fabric, so this goes past the hooks.
#[unsafe(no_mangle)]
extern "C" fn softcm_reaped(child: u32, signal: c_int) {
    softcm_lab_agent::note_reaped(child, signal);
}
