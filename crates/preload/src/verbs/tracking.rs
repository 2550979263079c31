//! Tells the hooks of each object's life. Without hooks, each function only runs its call.

use super::address::Ah;
use super::context::{ContextPtr, Pd};
use super::cq::Cq;
use super::events::CompChannel;
use super::memory::{Mr, Mw};
use super::qp::Qp;
use super::srq::Srq;
use crate::boundary::{Result, pointer};
use crate::process::{self, attempt_on_device};
use softcm_abi::{
    ibv_ah, ibv_comp_channel, ibv_context, ibv_cq, ibv_mr, ibv_mw, ibv_pd, ibv_qp, ibv_srq,
};
use softcm_hooks::{Address, Attempt, Created, Hooks, Notice, ObjectKind, Target, Waiting};
use softcm_node::Node;
use softcm_verbs::Qpn;
use std::ffi::CStr;

/// An object that starts with a C structure, which says what it uses.
pub(super) trait Tracked {
    const KIND: ObjectKind;
    type Head;

    /// Its context, and the objects that must outlive it.
    fn holds(head: &Self::Head) -> (*mut ibv_context, Vec<Address>);
}

macro_rules! tracked {
    ($($type:ident: $head:ty = [$($used:ident),*];)*) => {$(
        impl Tracked for $type {
            const KIND: ObjectKind = ObjectKind::$type;
            type Head = $head;

            fn holds(head: &$head) -> (*mut ibv_context, Vec<Address>) {
                (head.context, vec![$(Address::of(head.$used)),*])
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

/// For a verb that gives a new object, or null on failure.
#[inline]
pub(super) fn make<T: Tracked>(
    context: ContextPtr,
    call: impl FnOnce() -> Result<Box<T>>,
) -> *mut T {
    pointer(T::KIND.calls().0.name(), || {
        let made = Box::into_raw(attempt_on_device(T::KIND.calls().0, &context.device, call)?);
        // SAFETY: the object is whole, and nobody else has it yet.
        process::joined().and_then(Node::hooks).inspect(|hooks| unsafe { note_made(*hooks, made) });
        Ok(made)
    })
}

#[cold]
unsafe fn note_made<T: Tracked>(hooks: &'static dyn Hooks, made: *mut T) {
    // SAFETY: as the caller promises.
    unsafe {
        note_head(hooks, made);
        if T::KIND == ObjectKind::Mr {
            hooks.notice(Notice::Registered((*made.cast::<Mr>()).registered()));
        }
    }
}

/// # Safety
///
/// `made` starts with a whole `T::Head`, which is all that is read.
pub(super) unsafe fn note_head<T: Tracked>(hooks: &'static dyn Hooks, made: *mut T) {
    let (kind, address) = (T::KIND, Address::of(made));
    // SAFETY: each kind starts with its head, and a context keeps its device.
    unsafe {
        let (context, uses) = T::holds(&*made.cast());
        hooks.notice(Notice::Created(Created {
            kind,
            address,
            context: Address::of(context),
            device: CStr::from_ptr((*(*context).device).name.as_ptr()),
            uses: &uses,
            number: (kind == ObjectKind::Qp).then(|| Qpn((*made.cast::<ibv_qp>()).qp_num)),
            fd: (kind == ObjectKind::CompChannel).then(|| (*made.cast::<ibv_comp_channel>()).fd),
        }));
    }
}

/// Runs `release`, after which the object is freed.
#[inline]
pub(super) fn unmake<T: Tracked>(made: *mut T, release: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(hooks) = process::joined().and_then(Node::hooks) else { return release() };
    let (call, address) = (T::KIND.calls().1, Address::of(made));
    // No action that fits a destroy call makes it fail.
    let _ = hooks.admit(Attempt::Call(call, Some(address)));
    hooks.notice(Notice::Destroying(address));
    let awaits_acks = matches!(T::KIND, ObjectKind::Cq | ObjectKind::Qp | ObjectKind::Srq);
    let waiting = awaits_acks.then(|| Waiting::begin(hooks, call, Target::Object(address)));
    let outcome = release();
    drop(waiting);
    hooks.notice(match outcome {
        Ok(()) => Notice::Destroyed(address),
        Err(error) => Notice::Failed { call, object: Some(address), errno: error.errno() },
    });
    outcome
}
