//! Reaching a fault point, and the actions that fit any point.

use crate::Lab;
use crate::places::Subject;
use rustix::process::{Signal, getpid, kill_process};
use softcm_cluster::Request;
use softcm_cm_core::Errno;
use softcm_fabric::{DeviceError, Registry, announce};
use softcm_lab::cluster::HostName;
use softcm_lab::fault::{Action, Firing, Point};
use softcm_lab::trace::{Entry, Object};
use softcm_verbs::{Plug, WorkFault};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

impl Lab {
    /// Passes a point in a thread of the program that holds no lock. Gives the error with which the
    /// call must fail, or the fault that the work must suffer.
    pub(crate) fn pass(
        &'static self,
        point: Point,
        object: Option<Object>,
    ) -> Result<Option<WorkFault>, Errno> {
        self.pass_with(point, Subject::Object(object))
    }

    /// The same, for a call that has a device and no object yet.
    pub(crate) fn pass_on_device(&'static self, point: Point, plug: Plug) -> Result<(), Errno> {
        self.pass_with(point, Subject::Device(plug)).map(drop)
    }

    fn pass_with(
        &'static self,
        point: Point,
        subject: Subject<'_>,
    ) -> Result<Option<WorkFault>, Errno> {
        if crate::IS_PROBING.get() {
            return Ok(None);
        }
        self.session.await_reader();
        self.survey(point);
        // A rule that drops an event has acted before the event was queued.
        let firings = self.reach(point, subject, |_, rule| rule.action != Action::Drop);
        let (mut outcome, mut faults) = (Ok(()), Vec::new());
        for firing in &firings {
            self.fire(firing, subject.object(), (0, 0));
            match firing.rule.action {
                Action::Delay(time) => crate::sleep(time),
                Action::Fail(errno) => outcome = Err(errno),
                Action::Completion(status) => faults.push(WorkFault::Fails(status)),
                Action::Lose => faults.push(WorkFault::Lost),
                Action::Late(time) => faults.push(WorkFault::Late(time)),
                Action::LateAck(time) => faults.push(WorkFault::LateAck(time)),
                _ => self.follow_changes(),
            }
        }
        // A request suffers only the worst.
        let severity = |fault: &WorkFault| match fault {
            WorkFault::Late(_) | WorkFault::LateAck(_) => 0,
            WorkFault::Lost => 1,
            WorkFault::Fails(_) => 2,
        };
        outcome.map(|()| faults.into_iter().max_by_key(severity))
    }

    /// Records a firing, and carries it out if its action is not the point's own business. It takes
    /// none of the node's locks.
    pub(crate) fn fire(&self, firing: &Firing<'_>, object: Option<Object>, ids: (u32, u32)) {
        let (local, remote) = ids;
        self.record(Entry::Fault { rule: firing.rule.to_string(), object, local, remote });
        let registry = self.node().registry();
        let change = |change: &dyn Fn(&Registry, &str) -> Result<(), DeviceError>| {
            let serving = || Some(registry.devices().find(|device| device.plug.is_some())?.name);
            let device = firing.rule.scope.device.clone().or_else(serving);
            // Another process may have just removed it.
            let _ = device.map(|device| change(registry, &device));
        };
        match firing.rule.action {
            Action::Kill => drop(kill_process(getpid(), Signal::KILL)),
            Action::RemoveDevice => change(&Registry::remove_device),
            Action::AddrChange => change(&Registry::change_address),
            Action::PortDown => change(&|it, name| it.take_port_down(name, None)),
            Action::PortFlap(time) => change(&|it, name| it.take_port_down(name, Some(time))),
            Action::PortUp => change(&Registry::bring_port_up),
            Action::Cluster(change) => {
                let change = change.fired_on(self.host_name().unwrap_or(HostName::HEAD));
                // The keeper tells the user what it cannot do.
                let _ = Request::Fault(change).ask(registry.folder());
            }
            Action::Unreachable => drop(self.session.neighbour_changes().fetch_add(1, SeqCst)),
            // `pass` and `messages.rs` carry these out, as each changes what happens at its point.
            Action::Drop | Action::Duplicate | Action::Delay(_) | Action::Burst(_) => return,
            Action::Reject(_) | Action::Fail(_) | Action::Completion(_) => return,
            Action::Late(_) | Action::Lose | Action::LateAck(_) => return,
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
