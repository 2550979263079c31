//! A value that stays safe to hold after the right to use it has been withdrawn.

use std::ops::Deref;

use crate::atomic::{AtomicUsize, Ordering};
use crate::{Condvar, Mutex};

const REVOKED: usize = 1;
const USER: usize = 2;

/// Admits any number of users until it is revoked, and none afterwards.
#[derive(Debug)]
pub struct Revocable<T> {
    value: T,
    /// `USER` for each guard, plus `REVOKED`. Once that is set the count only falls.
    state: AtomicUsize,
    /// Keeps the last user's signal from falling between a revoker's check and its wait.
    sleep: Mutex<()>,
    drained: Condvar,
}

/// One admitted use. Revocation waits for it, so never revoke while holding one.
#[derive(Debug)]
pub struct Access<'a, T>(&'a Revocable<T>);

impl<T> Revocable<T> {
    pub fn new(value: T) -> Self {
        Self { value, state: AtomicUsize::new(0), sleep: Mutex::new(()), drained: Condvar::new() }
    }

    pub fn try_access(&self) -> Option<Access<'_, T>> {
        let admit = |state| (state & REVOKED == 0).then_some(state + USER);
        self.state.fetch_update(Ordering::AcqRel, Ordering::Acquire, admit).ok()?;
        Some(Access(self))
    }

    pub fn is_revoked(&self) -> bool {
        self.state.load(Ordering::Acquire) & REVOKED != 0
    }

    /// Refuses newcomers without waiting for present users.
    pub fn close(&self) {
        self.state.fetch_or(REVOKED, Ordering::AcqRel);
    }

    /// Refuses newcomers, waits for present users, and gives the value for teardown. Every caller
    /// waits, not only the first.
    pub fn revoke(&self) -> &T {
        if self.state.fetch_or(REVOKED, Ordering::AcqRel) >= USER {
            let mut sleep = self.sleep.lock();
            while self.state.load(Ordering::Acquire) >= USER {
                sleep = self.drained.wait(sleep);
            }
        }
        &self.value
    }
}

impl<T> Deref for Access<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> Drop for Access<'_, T> {
    fn drop(&mut self) {
        if self.0.state.fetch_sub(USER, Ordering::AcqRel) == USER | REVOKED {
            let _sleep = self.0.sleep.lock();
            self.0.drained.notify_all();
        }
    }
}
