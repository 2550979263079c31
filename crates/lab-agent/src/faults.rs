//! Reaching a fault point, and the actions that fit any point.

use crate::Lab;
use rustix::process::{Signal, getpid, kill_process};
use softcm_abi::WcStatus;
use softcm_cm_core::Errno;
use softcm_fabric::{DeviceError, Registry, announce};
use softcm_lab::fault::{Action, Firing, OCCURRENCES_TRIED, Point};
use softcm_lab::trace::{Entry, Object};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

impl Lab {
    /// Passes a point in a thread of the program that holds no lock. Gives the error with which the
    /// call must fail, or the status with which the work must complete.
    pub(crate) fn pass(
        &'static self,
        point: Point,
        object: Option<Object>,
    ) -> Result<Option<WcStatus>, Errno> {
        if crate::IS_PROBING.get() {
            return Ok(None);
        }
        self.session.await_reader();
        self.survey(point, false);
        // A rule that drops an event has acted before the event was queued.
        let firings = self.reach(point, |_, rule| rule.action != Action::Drop);
        let mut outcome = Ok(None);
        for firing in &firings {
            self.fire(firing, object, (0, 0));
            match firing.rule.action {
                Action::Delay(time) => crate::sleep(time),
                Action::Fail(errno) => outcome = Err(errno),
                Action::Completion(status) => outcome = Ok(Some(status)),
                _ => self.follow_changes(),
            }
        }
        outcome
    }

    /// Tells a sweep that the point was reached.
    pub(crate) fn survey(&self, point: Point, leaving: bool) {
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
    pub(crate) fn fire(&self, firing: &Firing<'_>, object: Option<Object>, ids: (u32, u32)) {
        let (local, remote) = ids;
        self.record(Entry::Fault { rule: firing.rule.to_string(), object, local, remote });
        let registry = self.node().registry();
        match firing.rule.action {
            Action::Kill => drop(kill_process(getpid(), Signal::KILL)),
            Action::RemoveDevice => change_serving_device(registry, Registry::remove_device),
            Action::AddrChange => change_serving_device(registry, Registry::change_address),
            Action::PortDown => {
                change_serving_device(registry, |it, name| it.take_port_down(name, None))
            }
            Action::PortFlap(time) => {
                change_serving_device(registry, |it, name| it.take_port_down(name, Some(time)))
            }
            Action::Unreachable => drop(self.session.neighbour_changes().fetch_add(1, SeqCst)),
            // `pass` and `messages.rs` carry these out, as each changes what happens at its point.
            Action::Drop | Action::Duplicate | Action::Delay(_) | Action::Burst(_) => return,
            Action::Reject(_) | Action::Fail(_) | Action::Completion(_) => return,
        }
        announce(registry, Duration::ZERO);
    }

    /// Acts on what rules have done, in any process. Hold none of the node's locks.
    pub(crate) fn follow_changes(&'static self) {
        let _ = self.follow_rules();
        self.node().follow_devices();
        let changes = self.session.neighbour_changes().load(SeqCst);
        if self.neighbour_changes.fetch_max(changes, SeqCst) < changes {
            let cm = self.node().ucma().cm();
            let paths = cm.snapshot().into_iter().filter_map(|id| id.path);
            let neighbours: BTreeSet<_> = paths.map(|path| path.destination.ip()).collect();
            neighbours.into_iter().for_each(|neighbour| cm.neighbour_changed(neighbour));
        }
    }
}

fn change_serving_device(
    registry: &Registry,
    change: impl FnOnce(&Registry, &str) -> Result<(), DeviceError>,
) {
    if let Some(device) = registry.devices().find(|device| device.plug.is_some()) {
        // Another process may have just removed it.
        let _ = change(registry, &device.name);
    }
}
