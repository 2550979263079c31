//! A POSIX semaphore. Waiting on one behaves like a blocking `read`: it can be cancelled, and a
//! signal handler interrupts it unless it has `SA_RESTART`. The waiting is done from C.

use std::cell::UnsafeCell;

pub struct Semaphore(Box<UnsafeCell<libc::sem_t>>);

// SAFETY: semaphores are made to be shared between threads.
unsafe impl Sync for Semaphore {}

impl Default for Semaphore {
    fn default() -> Self {
        // SAFETY: a `sem_t` is plain bytes, and the box keeps it in place once it is initialised.
        unsafe {
            let semaphore = Self(Box::new(std::mem::zeroed()));
            libc::sem_init(semaphore.as_ptr(), 0, 0);
            semaphore
        }
    }
}

impl Semaphore {
    pub fn as_ptr(&self) -> *mut libc::sem_t {
        self.0.get()
    }

    /// A post wakes one waiter. If that one leaves without taking it, only a new post wakes another.
    pub fn drain(&self) {
        // SAFETY: the semaphore is initialised.
        while unsafe { libc::sem_trywait(self.as_ptr()) } == 0 {}
    }

    /// Adds one, unless there is already one for each waiter.
    pub fn post_for(&self, waiters: u32) {
        let mut value = 0;
        // SAFETY: the semaphore is initialised.
        unsafe {
            if libc::sem_getvalue(self.as_ptr(), &mut value) == 0 && (value as u32) < waiters {
                libc::sem_post(self.as_ptr());
            }
        }
    }
}
