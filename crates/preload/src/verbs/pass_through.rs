//! The Rust half of `system/verbs.c`: what the hooks hear of verbs that the machine's own libibverbs
//! carries out. Of an object, only the structure that the program sees is read.

use super::address::Ah;
use super::context::Pd;
use super::cq::Cq;
use super::events::CompChannel;
use super::memory::{Mr, Mw};
use super::qp::Qp;
use super::srq::Srq;
use super::tracking::note_head;
use crate::boundary::{Errno, uncancellable};
use crate::process;
use softcm_abi::{
    ABI_IS_EXTENDED, EventType, QpMask, QpState, WrOpcode, ibv_async_event, ibv_comp_channel,
    ibv_context, ibv_qp, ibv_recv_wr, ibv_send_wr, verbs_context,
};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Attempt, Call, Hooks, Notice, ObjectKind, Queue, Target, Work};
use softcm_os::fork;
use softcm_verbs::{Observation, Qpn};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::offset_of;
use std::sync::{Mutex, PoisonError};

/// The objects that are being destroyed, each with its thread. libibverbs frees one before the
/// hooks hear of that, so another thread may get its address first.
static GOING: Mutex<BTreeMap<usize, i32>> = Mutex::new(BTreeMap::new());

fn with_going<T>(act: impl FnOnce(&mut BTreeMap<usize, i32>) -> T) -> T {
    fork::excluded(|| act(&mut GOING.lock().unwrap_or_else(PoisonError::into_inner)))
}

fn with_hooks<T: Default>(act: impl FnOnce(&'static dyn Hooks) -> T) -> T {
    let outcome = uncancellable(|| Ok(process::joined().and_then(|node| node.hooks()).map(act)));
    outcome.ok().flatten().unwrap_or_default()
}

/// The name of a [`Call`], from a string constant.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Name(*const c_char);

impl Name {
    fn with_hooks<T: Default>(self, act: impl FnOnce(&'static dyn Hooks, Call) -> T) -> T {
        // SAFETY: only C makes one, of a constant.
        let name = unsafe { CStr::from_ptr(self.0) }.to_bytes();
        let call = Call::ALL.iter().find(|call| call.name().as_bytes() == name);
        with_hooks(|hooks| call.map(|call| act(hooks, *call)).unwrap_or_default())
    }
}

fn errno_of(verdict: Result<(), Errno>) -> c_int {
    verdict.err().map_or(0, |errno| errno.0)
}

/// Joins the fabric if the run has the lab, since that must see every object.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_watches_verbs() -> bool {
    let has_hooks = || Ok(process::node()?.hooks().is_some());
    softcm_lab_agent::inherited_session().is_some() && uncancellable(has_hooks).unwrap_or(false)
}

/// The error with which a call that makes something on this device must fail, or zero.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_may_make(name: Name, device: &softcm_abi::ibv_device) -> c_int {
    name.with_hooks(|hooks, call| {
        // SAFETY: libibverbs ends the name.
        let name = unsafe { CStr::from_ptr(device.name.as_ptr()) }.to_bytes();
        let known = process::joined()
            .and_then(|node| node.registry().devices().find(|it| it.name.as_bytes() == name));
        let attempt = known
            .and_then(|it| it.plug)
            .map_or(Attempt::Call(call, None), |plug| Attempt::Create(call, plug));
        errno_of(hooks.admit(attempt))
    })
}

/// The same for a call on an object.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_may_use(name: Name, object: *const c_void) -> c_int {
    name.with_hooks(|hooks, call| {
        errno_of(hooks.admit(Attempt::Call(call, Some(Address::of(object)))))
    })
}

/// `object` may be null.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_verb_failed(name: Name, object: *const c_void, errno: c_int) {
    let object = (!object.is_null()).then(|| Address::of(object));
    name.with_hooks(|hooks, call| {
        hooks.notice(Notice::Failed { call, object, errno: Errno(errno) })
    });
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_made(name: Name, made: *mut c_void) {
    name.with_hooks(|hooks, call| {
        with_going(|going| {
            going
                .remove(&made.addr())
                .inspect(|_| hooks.notice(Notice::Destroyed(Address::of(made))))
        });
        // SAFETY: the call has just returned this object, and says what kind it is.
        unsafe {
            match ObjectKind::ALL.iter().find(|kind| kind.calls().0 == call) {
                Some(ObjectKind::Pd) => note_head::<Pd>(hooks, made.cast()),
                Some(ObjectKind::Mr) => note_head::<Mr>(hooks, made.cast()),
                Some(ObjectKind::Mw) => note_head::<Mw>(hooks, made.cast()),
                Some(ObjectKind::Ah) => note_head::<Ah>(hooks, made.cast()),
                Some(ObjectKind::CompChannel) => note_head::<CompChannel>(hooks, made.cast()),
                Some(ObjectKind::Cq) => note_head::<Cq>(hooks, made.cast()),
                Some(ObjectKind::Srq) => note_head::<Srq>(hooks, made.cast()),
                Some(ObjectKind::Qp) => note_head::<Qp>(hooks, made.cast()),
                _ => {}
            }
        }
    });
}

/// Returns whether [`softcm_resumed`] is due at the end of the call.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_destroying(name: Name, object: *const c_void) -> bool {
    name.with_hooks(|hooks, call| {
        let address = Address::of(object);
        // No action that fits a destroy call makes it fail.
        let _ = hooks.admit(Attempt::Call(call, Some(address)));
        hooks.notice(Notice::Destroying(address));
        with_going(|going| going.insert(address.0, rustix::thread::gettid().as_raw_pid()));
        matches!(call, Call::DestroyCq | Call::DestroyQp | Call::DestroySrq)
            && hooks.begin_wait(call, Target::Object(address))
    })
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_destroyed(object: *const c_void, is_gone: bool) {
    let (address, own) = (Address::of(object), rustix::thread::gettid().as_raw_pid());
    with_hooks(|hooks| {
        with_going(|going| {
            if going.get(&address.0) == Some(&own) && going.remove(&address.0).is_some() && is_gone
            {
                hooks.notice(Notice::Destroyed(address));
            }
        })
    });
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_closing(context: *const c_void) {
    with_hooks(|hooks| hooks.notice(Notice::ContextClosed(Address::of(context))));
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_modified(qp: &ibv_qp, mask: u32) {
    let state = QpState::from_raw(qp.state).filter(|_| mask & QpMask::STATE.bits() != 0);
    let change =
        state.map(|state| Notice::Verbs(Observation::QpChanged { qp: Qpn(qp.qp_num), state }));
    with_hooks(|hooks| change.into_iter().for_each(|change| hooks.notice(change)));
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_armed(cq: *const c_void) {
    with_hooks(|hooks| hooks.notice(Notice::Armed(Address::of(cq))));
}

/// The thread is about to wait for a completion event. Returns whether [`softcm_resumed`] is due.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_awaiting(channel: &ibv_comp_channel) -> bool {
    with_hooks(|hooks| hooks.begin_wait(Call::GetCqEvent, Target::Channel(channel.fd)))
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_resumed(is_due: &bool) {
    with_hooks(|hooks| is_due.then(|| hooks.notice(Notice::Resumed)));
}

fn count(object: Address, queue: Queue, acked: Option<u32>) {
    let notice = acked.map_or(Notice::Fetched { object, queue }, |count| Notice::Acked {
        object,
        queue,
        count,
    });
    with_hooks(|hooks| hooks.notice(notice));
}

/// An event has been fetched, or else `acked` events are being acknowledged.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_cq_events(cq: *const c_void, is_fetch: bool, acked: c_uint) {
    count(Address::of(cq), Queue::Completion, (!is_fetch).then_some(acked));
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_async_event(event: &ibv_async_event, is_fetch: bool) {
    // The events of a port or a device name no object, and the hooks ignore what they do not know.
    if EventType::from_raw(event.event_type) != Some(EventType::DeviceFatal) {
        count(Address::of(event.element), Queue::Async, (!is_fetch).then_some(1));
    }
}

/// The error with which a list of requests must be refused, or zero.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_may_post(
    name: Name,
    queue: *const c_void,
    first: *const c_void,
) -> c_int {
    name.with_hooks(|hooks, call| {
        if !hooks.watches_work() {
            return 0;
        }
        let queue = Address::of(queue);
        // SAFETY: the program has passed a list of the requests that this call takes.
        let works: Vec<_> = unsafe {
            let sends =
                std::iter::successors(first.cast::<ibv_send_wr>().as_ref(), |it| it.next.as_ref());
            let receives =
                std::iter::successors(first.cast::<ibv_recv_wr>().as_ref(), |it| it.next.as_ref());
            match call {
                Call::PostSend => {
                    sends.filter_map(|it| Work::of(WrOpcode::from_raw(it.opcode)?)).collect()
                }
                _ => receives.map(|_| Work::Recv).collect(),
            }
        };
        let mut attempts = [Attempt::Call(call, Some(queue))]
            .into_iter()
            .chain(works.into_iter().map(|it| Attempt::Work(it, queue)));
        errno_of(attempts.try_for_each(|attempt| hooks.admit(attempt)))
    })
}

/// Finds the slots of the inline verbs that are to be wrapped, in the order of `enum slot`. One that
/// is to be left alone is null.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_find_slots(context: *mut ibv_context, slots: &mut [*mut c_void; 8]) {
    let watches_work = with_hooks(|hooks| hooks.may_watch_work());
    let only_if =
        |is_wanted: bool, slot: *mut c_void| if is_wanted { slot } else { std::ptr::null_mut() };
    // SAFETY: the context is open. It says whether a `verbs_context` surrounds it, and how large.
    unsafe {
        let ops = &raw mut (*context).ops;
        let whole =
            context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast::<verbs_context>();
        let is_extended = (*context).abi_compat == ABI_IS_EXTENDED
            && (*whole).sz >= size_of::<verbs_context>() - offset_of!(verbs_context, create_cq_ex);
        *slots = [
            (&raw mut (*ops).req_notify_cq).cast(),
            (&raw mut (*ops).alloc_mw).cast(),
            (&raw mut (*ops).dealloc_mw).cast(),
            only_if(
                is_extended,
                whole.wrapping_byte_add(offset_of!(verbs_context, create_cq_ex)).cast(),
            ),
            only_if(
                is_extended,
                whole.wrapping_byte_add(offset_of!(verbs_context, create_qp_ex)).cast(),
            ),
            only_if(watches_work, (&raw mut (*ops).post_send).cast()),
            only_if(watches_work, (&raw mut (*ops).post_recv).cast()),
            only_if(watches_work, (&raw mut (*ops).post_srq_recv).cast()),
        ];
    }
}
