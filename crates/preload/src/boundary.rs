//! What every entry point does on its way in and out, and C's ways of reporting failure.

use softcm_hooks::{Notice, Verb};
use softcm_os::guest;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use softcm_abi::Errno;
pub(crate) use softcm_verbs::{Error, Result, require};

/// Runs a call that meets no cancellation point. `errno` is left as it was, and
/// a panic becomes EIO.
#[inline(always)]
pub(crate) fn caught<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the location is this thread's for as long as it lives.
    let (errno, saved) = unsafe {
        let errno = libc::__errno_location();
        (errno, *errno)
    };
    let outcome = catch_unwind(AssertUnwindSafe(call));
    // SAFETY: as above.
    unsafe { *errno = saved };
    outcome.unwrap_or(Err(Errno::EIO.into()))
}

/// The same for a call that uses files through the C library, and so may meet a cancellation point.
#[inline]
pub(crate) fn uncancellable<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    guest::uncancellable(|| caught(call))
}

/// Runs a verb. If it is refused, the hooks hear why.
#[inline(always)]
pub(crate) fn verb<T>(verb: impl Into<Verb>, call: impl FnOnce() -> Result<T>) -> Result<T> {
    #[cold]
    fn refused(verb: Verb, error: Error) {
        let _ = caught(|| {
            Ok(crate::process::joined()
                .inspect(|node| node.notice(Notice::Refused { verb, error })))
        });
    }
    caught(call).inspect_err(|error| refused(verb.into(), *error))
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
        self.unwrap_or_else(|error| {
            let Errno(errno) = error.errno();
            // SAFETY: the location is this thread's.
            unsafe { *libc::__errno_location() = errno };
            failure(errno)
        })
    }
}

/// For a call that makes an object.
#[inline]
pub(crate) fn require_memory() -> Result<()> {
    require(crate::heap::has_room(), Error::OutOfMemory)
}

/// For a verb that makes an object, and gives null on failure.
#[inline]
pub(crate) fn pointer<T>(name: impl Into<Verb>, call: impl FnOnce() -> Result<*mut T>) -> *mut T {
    verb(name, || require_memory().and_then(|()| call())).or_else_report(|_| std::ptr::null_mut())
}

/// For a verb that gives zero or an error number.
#[inline]
pub(crate) fn status(name: impl Into<Verb>, call: impl FnOnce() -> Result<()>) -> c_int {
    verb(name, call).map(|()| 0).or_else_report(|errno| errno)
}

/// For a verb that gives zero or minus one.
#[inline]
pub(crate) fn flag(name: impl Into<Verb>, call: impl FnOnce() -> Result<()>) -> c_int {
    verb(name, call).map(|()| 0).or_minus_one()
}

/// For a verb of the data path, which gives zero or an error number and leaves `errno` alone.
#[inline(always)]
pub(crate) fn data_status(name: impl Into<Verb>, call: impl FnOnce() -> Result<()>) -> c_int {
    verb(name, call).map_or_else(|error| error.errno().0, |()| 0)
}
