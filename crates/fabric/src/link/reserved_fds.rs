//! Descriptors kept back for making links.
//!
//! Linux needs none to take a connection request. A server that has used up its descriptors must
//! still hear the request, so that its own calls can fail and it can refuse.

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::{Errno, Result};
use softcm_os::descriptors::Hidden;

/// Enough for two peers.
const COUNT: usize = 5;

pub struct ReservedFds(Vec<Hidden>);

impl ReservedFds {
    pub(super) fn new() -> Self {
        let mut reserved_fds = Self(Vec::new());
        reserved_fds.refill();
        reserved_fds
    }

    pub fn release(&mut self) {
        self.0.clear();
    }

    /// Takes back as many as there are to be had.
    pub fn refill(&mut self) {
        let spare = || Hidden::open(|| eventfd(0, EventfdFlags::CLOEXEC)).ok();
        self.0.extend(std::iter::from_fn(spare).take(COUNT - self.0.len()));
    }

    /// Tries again, with the reserved ones closed, if `act` lacks descriptors.
    pub fn backing<T>(&mut self, act: impl Fn() -> Result<T>) -> Result<T> {
        match act() {
            Err(Errno::MFILE) => {
                self.release();
                let outcome = act();
                self.refill();
                outcome
            }
            outcome => outcome,
        }
    }
}
