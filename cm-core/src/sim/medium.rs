//! The lock around the simulator's state, arranged so that loom sees little of it.
//!
//! A manager asks its host for the time, for numbers and for ports many times in each call. If loom
//! saw that lock, it would try every order of those questions, and a user's model would take hours.
//! It sees only the sending and the taking of packets, whose order does matter.

use std::sync::{MutexGuard, PoisonError};

use softcm_sync::{Condvar, Mutex};

use super::network::Network;

/// A lock that loom does not see. Nothing that loom does see may be called while it is held.
#[derive(Debug, Default)]
pub struct Unmodelled<T>(std::sync::Mutex<T>);

impl<T> Unmodelled<T> {
    /// Ignores poisoning: a handler's panic must not fail every later call.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
pub(super) struct Medium {
    network: Unmodelled<Network>,
    /// How many threads wait for a packet. It is locked whenever one is sent.
    waiters: Mutex<usize>,
    packet_sent: Condvar,
}

impl Medium {
    pub(super) fn lock(&self) -> MutexGuard<'_, Network> {
        self.network.lock()
    }

    /// For taking packets, which loom must try both before and after another thread sends one.
    pub(super) fn for_packets(&self) -> MutexGuard<'_, Network> {
        if cfg!(loom) {
            drop(self.waiters.lock());
        }
        self.lock()
    }

    pub(super) fn send(&self, add_packet: impl FnOnce(&mut Network)) {
        let waiters = self.waiters.lock();
        add_packet(&mut self.lock());
        if *waiters > 0 {
            self.packet_sent.notify_all();
        }
    }

    /// Blocks until a packet is on its way.
    pub(super) fn await_packet(&self) {
        let mut waiters = self.waiters.lock();
        while self.lock().sent.is_empty() {
            *waiters += 1;
            waiters = self.packet_sent.wait(waiters);
            *waiters -= 1;
        }
    }
}
