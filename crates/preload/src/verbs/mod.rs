//! libibverbs' functions, and the tables through which its inline ones call.
//!
//! Each object starts with the C structure that the program sees, so a pointer to one is a pointer
//! to the other. An entry point that frees or fills an object takes a raw pointer; the others take
//! a reference.

mod address;
mod buffers;
mod context;
mod cq;
mod cq_ex;
mod device;
mod events;
mod memory;
mod pass_through;
mod post;
mod post_ex;
mod qp;
mod query;
mod slots;
mod srq;
mod tracking;
mod unsupported;
mod work_request;

use crate::boundary::{Error, Result, require, status};
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

/// The part of an object that the program may read and write.
#[repr(transparent)]
struct Head<T>(UnsafeCell<T>);

impl<T> Head<T> {
    fn new(head: T) -> Self {
        Self(UnsafeCell::new(head))
    }

    #[inline]
    fn as_ptr(&self) -> *mut T {
        self.0.get()
    }
}

/// Linux finds an object by the `handle` in its head, which the program can overwrite.
trait Handled {
    /// The handle in the head, and the one that was put there.
    fn handles(&self) -> (u32, u32);

    fn check_handle(&self) -> Result<&Self> {
        let (shown, given) = self.handles();
        require(shown == given, Error::WrongHandle).map(|()| self)
    }
}

/// Implements [`Handled`], from the path to the head's field and the value that it was given.
macro_rules! handled {
    ($type:ty: $($field:ident).+ == |$object:ident| $given:expr) => {
        impl super::Handled for $type {
            fn handles(&self) -> (u32, u32) {
                let $object = self;
                // SAFETY: the program does not write the field during a call on the object.
                (unsafe { (*self.head.as_ptr()).$($field).+ }, $given)
            }
        }
    };
}
use handled;

/// Gives the program an object whose address `make` needs to know.
fn create_at<T>(make: impl FnOnce(usize) -> Result<T>) -> Result<Box<T>> {
    let place = Box::<T>::new_uninit();
    let object = make(place.as_ptr().expose_provenance())?;
    Ok(Box::write(place, object))
}

fn hand_over<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

/// Frees the object if `release` succeeds.
///
/// # Safety
///
/// The object came from [`tracking::make`], and the program has finished with it.
unsafe fn destroy<T: tracking::Tracked + Handled>(
    object: *mut T,
    release: impl FnOnce(&T) -> Result<()>,
) -> c_int {
    // SAFETY: as the caller promises.
    status(T::KIND.calls().1.name(), || unsafe {
        tracking::unmake(object, || release((*object).check_handle()?))
            .map(|()| drop(Box::from_raw(object)))
    })
}

/// State that one thread holds from one call to a later one, as between `ibv_wr_start` and
/// `ibv_wr_complete`.
#[derive(Default)]
struct Section<T> {
    is_held: AtomicBool,
    state: UnsafeCell<T>,
}

impl<T> Section<T> {
    #[inline]
    fn enter(&self) {
        while self.is_held.swap(true, Acquire) {
            std::thread::yield_now();
        }
    }

    #[inline]
    fn leave(&self) {
        self.is_held.store(false, Release);
    }

    /// # Safety
    ///
    /// This thread has entered, and `act` does not come here again.
    #[inline]
    unsafe fn with<R>(&self, act: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: as the caller promises.
        act(unsafe { &mut *self.state.get() })
    }
}

use slots::slot;

/// # Safety
///
/// `first` points to `count` elements, if there are any.
#[inline]
unsafe fn elements<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}
