//! At most one deadline for each id.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Engine, Key};

#[derive(Default)]
pub(super) struct Timers {
    pub(super) deadlines: BTreeSet<(Duration, Key)>,
    /// When the host will next call `run_timers`. Stopping a timer does not change it: one needless
    /// call is cheaper than telling the host about every message that was answered in time.
    wake: Option<Duration>,
}

impl Engine {
    pub(super) fn start_timer(&mut self, key: Key, wait: Duration) {
        self.stop_timer(key);
        let deadline = self.host.now().saturating_add(wait);
        self.ids[key].deadline = Some(deadline);
        self.timers.deadlines.insert((deadline, key));
        self.wake_by(deadline);
    }

    pub(super) fn stop_timer(&mut self, key: Key) {
        if let Some(deadline) = self.ids[key].deadline.take() {
            self.timers.deadlines.remove(&(deadline, key));
        }
    }

    pub(crate) fn next_deadline(&self) -> Option<Duration> {
        self.timers.deadlines.first().map(|&(deadline, _)| deadline)
    }

    fn wake_by(&mut self, deadline: Duration) {
        if self.timers.wake.is_none_or(|wake| deadline < wake) {
            self.timers.wake = Some(deadline);
            self.host.wake_at(deadline);
        }
    }

    pub(crate) fn expire_timers(&mut self) {
        let now = self.host.now();
        // Timers restarted below must not ask for a call before the earliest is known.
        self.timers.wake = Some(Duration::ZERO);
        while let Some(&(deadline, key)) = self.timers.deadlines.first()
            && deadline <= now
        {
            self.stop_timer(key);
            if self.ids[key].exchange.is_none() {
                self.expire_address(key);
            } else if !self.look_again(key) {
                self.drive(key, None, |handshake| handshake.expire());
            }
        }
        self.timers.wake = None;
        if let Some(&(deadline, _)) = self.timers.deadlines.first() {
            self.wake_by(deadline);
        }
    }
}
