//! A thread's way into softcm and out again. `c/guest.c` keeps its state, and says why.

use std::ffi::{c_uint, c_void};

unsafe extern "C" {
    /// Puts off the thread's signals and cancellation until [`leave`].
    #[link_name = "softcm_enter"]
    pub safe fn enter();

    /// # Safety
    ///
    /// It follows an [`enter`]. A signal handler or a cancellation may leave by way of the caller's
    /// frames, so those must hold no lock and have nothing to drop.
    #[link_name = "softcm_leave"]
    pub fn leave();

    /// Call before touching memory that may fault.
    #[link_name = "softcm_allow_faults"]
    #[cfg(target_arch = "x86_64")]
    pub(super) safe fn allow_faults();

    #[link_name = "softcm_own_thread"]
    pub(super) safe fn own_thread(is_ours: bool);

    safe fn softcm_release_signals() -> c_uint;
    safe fn softcm_hold_signals(depth: c_uint);
    safe fn softcm_order_at(queue: *const c_void);
}

/// Lets the program's signal handlers run during a wait that may be long. Hold no lock that their
/// calls could need.
pub fn interruptibly<T>(wait: impl FnOnce() -> T) -> T {
    let depth = softcm_release_signals();
    scopeguard::defer!(softcm_hold_signals(depth));
    wait()
}

/// Tells ThreadSanitizer that threads which use this queue do so one after another.
#[inline(always)]
pub fn order_at<T>(queue: &T) {
    softcm_order_at(std::ptr::from_ref(queue).cast());
}
