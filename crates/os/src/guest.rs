//! A thread's way into softcm and out again. `c/guest.c` keeps its state, and says why.

use std::ffi::{c_int, c_uint, c_void};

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
    pub(crate) safe fn allow_faults();

    #[link_name = "softcm_own_thread"]
    pub(crate) safe fn own_thread(is_ours: bool);

    safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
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

/// Runs a step that uses files through the C library. A cancellation would unwind through Rust, so
/// it waits for the thread's next cancellation point.
#[inline]
pub fn uncancellable<T>(step: impl FnOnce() -> T) -> T {
    const DISABLE: c_int = 1;
    let mut previous = 0;
    pthread_setcancelstate(DISABLE, &mut previous);
    scopeguard::defer!(pthread_setcancelstate(previous, &mut 0););
    step()
}

/// Tells ThreadSanitizer that threads which use this queue do so one after another.
#[inline(always)]
pub fn order_at<T>(queue: &T) {
    softcm_order_at(std::ptr::from_ref(queue).cast());
}
