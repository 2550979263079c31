//! Puts a function on our objects into a slot of a table, whose type names their C heads.

use super::address::Ah;
use super::context::{ContextPtr, Pd};
use super::cq::Cq;
use super::memory::Mw;
use super::post_ex::InBatch;
use super::qp::Qp;
use super::srq::Srq;
use softcm_abi::*;
use std::ffi::{c_int, c_void};

/// An argument or a result that C may know as `C`.
///
/// # Safety
///
/// The two are passed alike, and what is a valid `C` in a table's call is a valid `Self`.
pub(super) unsafe trait PassedAs<C> {}

macro_rules! passed_as {
    ($($ours:ty => $($theirs:ty)|+;)*) => {$($(
        // SAFETY: the types are the same, or are pointers to an object and to the head that starts it.
        unsafe impl PassedAs<$theirs> for $ours {}
    )+)*};
}

passed_as! {
    () => ();
    u8 => u8;
    u32 => u32;
    u64 => u64;
    usize => usize;
    c_int => c_int;
    ContextPtr => *mut ibv_context;
    &Pd => *mut ibv_pd;
    &Cq => *mut ibv_cq | *mut ibv_cq_ex;
    *mut Cq => *mut ibv_cq_ex;
    &Qp => *mut ibv_qp | *mut ibv_qp_ex;
    InBatch<'_> => *mut ibv_qp_ex;
    *mut Qp => *mut ibv_qp;
    &Srq => *mut ibv_srq;
    &Mw => *mut ibv_mw;
    *mut Mw => *mut ibv_mw;
    Option<&Ah> => *mut ibv_ah;
    Option<&u32> => *const u32;
    &ibv_mw_bind => *mut ibv_mw_bind;
    &ibv_mw_bind_info => *const ibv_mw_bind_info;
    *const ibv_cq_init_attr_ex => *mut ibv_cq_init_attr_ex;
    *const u8 => *mut c_void | *const c_void;
    *const ibv_sge => *const ibv_sge;
    *const ibv_data_buf => *const ibv_data_buf;
    *mut ibv_wc => *mut ibv_wc;
    *mut ibv_send_wr => *mut ibv_send_wr;
    *mut *mut ibv_send_wr => *mut *mut ibv_send_wr;
    *mut ibv_recv_wr => *mut ibv_recv_wr;
    *mut *mut ibv_recv_wr => *mut *mut ibv_recv_wr;
    *mut ibv_port_attr => *mut ibv_port_attr;
    *mut ibv_device_attr_ex => *mut ibv_device_attr_ex;
    *mut ibv_qp_init_attr_ex => *mut ibv_qp_init_attr_ex;
}

/// A function whose every argument and result is [`PassedAs`] that of `Slot`.
pub(super) trait Fits<Slot> {
    fn into_slot(self) -> Option<Slot>;
}

macro_rules! fits {
    ($(($($ours:ident $theirs:ident),*))*) => {$(
        impl<R: PassedAs<S>, S, $($ours: PassedAs<$theirs>, $theirs),*> Fits<unsafe extern "C" fn($($theirs),*) -> S>
            for unsafe extern "C" fn($($ours),*) -> R
        {
            fn into_slot(self) -> Option<unsafe extern "C" fn($($theirs),*) -> S> {
                // SAFETY: the bounds say that both signatures are called alike.
                Some(unsafe { std::mem::transmute_copy(&self) })
            }
        }
    )*};
}

fits! {
    (A1 C1)
    (A1 C1, A2 C2)
    (A1 C1, A2 C2, A3 C3)
    (A1 C1, A2 C2, A3 C3, A4 C4)
    (A1 C1, A2 C2, A3 C3, A4 C4, A5 C5)
    (A1 C1, A2 C2, A3 C3, A4 C4, A5 C5, A6 C6)
}

/// `slot!(poll_cq(_, _, _))` compiles only if the function's signature fits the slot's.
macro_rules! slot {
    ($($name:ident)::+($($argument:tt),*)) => {
        $crate::verbs::slots::Fits::into_slot($($name)::+ as unsafe extern "C" fn($($argument),*) -> _)
    };
}
pub(super) use slot;
