//! What every entry point does on its way in and out, and C's ways of reporting failure.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use softcm_abi::Errno;

pub(crate) type Result<T> = std::result::Result<T, Errno>;

pub(crate) const INVALID: Errno = Errno(libc::EINVAL);
pub(crate) const UNSUPPORTED: Errno = Errno(libc::EOPNOTSUPP);

#[inline]
pub(crate) fn require(condition: bool, otherwise: Errno) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}
const CANCEL_DISABLE: c_int = 1;

/// Runs a call of the data path, which meets no cancellation point. `errno` is left as it was, and
/// a panic becomes EIO.
#[inline(always)]
pub(crate) fn data<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the location is this thread's for as long as it lives.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    let outcome = catch_unwind(AssertUnwindSafe(call));
    // SAFETY: as above.
    unsafe { *errno = saved };
    outcome.unwrap_or(Err(Errno(libc::EIO)))
}

/// Set once the process has joined a fabric without the failure lab.
pub(crate) static IS_ROUTINE: AtomicBool = AtomicBool::new(false);

/// Cancellation would unwind through Rust, so it waits while this lives.
struct Uncancellable(c_int);

impl Uncancellable {
    fn new() -> Self {
        let mut previous = 0;
        // SAFETY: the state is valid.
        unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut previous) };
        Self(previous)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: this is the state that the thread had.
        unsafe { pthread_setcancelstate(self.0, &mut self.0) };
    }
}

/// Runs a call that uses files through the C library, and so may meet a cancellation point.
#[inline]
pub(crate) fn control<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    let _uncancellable = Uncancellable::new();
    data(call)
}

/// Runs a call that does so only to join the fabric, or for the failure lab.
#[inline]
pub(crate) fn routine<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    let _uncancellable = (!IS_ROUTINE.load(Relaxed)).then(Uncancellable::new);
    data(call)
}

/// Each of these sets `errno` on failure.
pub(crate) trait Report<T>: Sized {
    fn or_else_report(self, failure: impl FnOnce(c_int) -> T) -> T;

    #[inline]
    fn or_minus_one(self) -> T
    where
        T: From<i8>,
    {
        self.or_else_report(|_| T::from(-1))
    }
}

impl<T> Report<T> for Result<T> {
    #[inline]
    fn or_else_report(self, failure: impl FnOnce(c_int) -> T) -> T {
        self.unwrap_or_else(|Errno(errno)| {
            // SAFETY: the location is this thread's.
            unsafe { *libc::__errno_location() = errno };
            failure(errno)
        })
    }
}

/// For a call that makes an object.
#[inline]
pub(crate) fn require_memory() -> Result<()> {
    require(softcm_fabric::sys::heap::has_room(), Errno(libc::ENOMEM))
}

/// For a verb that makes an object, and gives null on failure.
#[inline]
pub(crate) fn pointer<T>(call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    routine(|| require_memory().and_then(|()| call())).or_else_report(|_| std::ptr::null_mut())
}

/// For a verb that gives zero or an error number.
#[inline]
pub(crate) fn status(call: impl FnOnce() -> Result<()>) -> c_int {
    routine(call).map(|()| 0).or_else_report(|errno| errno)
}

/// For a verb that gives zero or minus one.
#[inline]
pub(crate) fn flag(call: impl FnOnce() -> Result<()>) -> c_int {
    routine(call).map(|()| 0).or_minus_one()
}

/// For a verb of the data path, which gives zero or an error number and leaves `errno` alone.
#[inline(always)]
pub(crate) fn data_status(call: impl FnOnce() -> Result<()>) -> c_int {
    data(call).map_or_else(|errno| errno.0, |()| 0)
}
