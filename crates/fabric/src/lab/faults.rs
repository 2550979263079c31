//! Reaching a fault point, and the actions that fit any point.

use super::Lab;
use crate::{DeviceError, Registry, announce};
use rustix::process::{Signal, getpid, kill_process};
use softcm_abi::WcStatus;
use softcm_cm_core::Errno;
use softcm_lab::fault::{Action, Firing, OCCURRENCES_TRIED, Point};
use softcm_lab::trace::{Entry, Object};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

impl Lab {
    /// Passes a point in a thread of the program that holds no lock. Gives the error with which the
    /// call must fail, or the status with which the work must complete.
    pub fn pass(&self, point: Point, object: Option<Object>) -> Result<Option<WcStatus>, Errno> {
        if super::IS_OVERLOOKED.get() {
            return Ok(None);
        }
        self.await_reader();
        self.survey(point, false);
        // A rule that drops an event has acted before the event was queued.
        let firings = self.schedule.reach(point, |_, rule| rule.action != Action::Drop);
        let mut outcome = Ok(None);
        for firing in &firings {
            self.fire(firing, object, (0, 0));
            match firing.rule.action {
                Action::Delay(time) => super::sleep(time),
                Action::Fail(errno) => outcome = Err(errno),
                Action::Completion(status) => outcome = Ok(Some(status)),
                _ => self.node().follow_news(),
            }
        }
        outcome
    }

    /// Tells a sweep that the point was reached.
    pub(super) fn survey(&self, point: Point, leaving: bool) {
        if self.session.settings.surveys {
            let mut occurrences = self.occurrences.lock();
            let count = occurrences.entry(point).or_default();
            *count += 1;
            if *count <= OCCURRENCES_TRIED {
                self.record(Entry::Reached { point: point.name().to_owned(), leaving });
            }
        }
    }

    /// Records a firing, and carries it out if its action is not the point's own business. It takes
    /// none of the node's locks.
    pub(super) fn fire(&self, firing: &Firing<'_>, object: Option<Object>, ids: (u32, u32)) {
        let (local, remote) = ids;
        self.record(Entry::Fault { rule: firing.rule.to_string(), object, local, remote });
        let registry = self.node().registry();
        match firing.rule.action {
            Action::Kill => drop(kill_process(getpid(), Signal::KILL)),
            Action::RemoveDevice => change_serving_device(registry, Registry::remove_device),
            Action::AddrChange => change_serving_device(registry, Registry::change_address),
            Action::Unreachable => drop(self.session.neighbour_changes().fetch_add(1, SeqCst)),
            _ => return,
        }
        announce(registry, Duration::ZERO);
    }

    /// Whether an `unreachable` rule has fired, in any process, since this was last asked.
    pub(crate) fn take_neighbour_change(&self) -> bool {
        let changes = self.session.neighbour_changes().load(SeqCst);
        self.neighbour_changes.fetch_max(changes, SeqCst) < changes
    }
}

fn change_serving_device(
    registry: &Registry,
    change: fn(&Registry, &str) -> Result<(), DeviceError>,
) {
    if let Some(device) = registry.devices().find(|device| device.plug.is_some()) {
        // Another process may have just removed it.
        let _ = change(registry, &device.name);
    }
}
