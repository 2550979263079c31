//! One machine of the simulator, and the timers that its program sets.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use softcm_sync::{Arc, Weak};

use super::Simulator;
use super::medium::Medium;
use super::network::{Appointment, Machine};
use super::trace::Entry;
use crate::{Cm, Device, Errno};

/// Far from the small numbers that a test would pick by hand.
const FIRST_QP_NUM: u32 = 0x1_0000;

/// A simulated machine. Clones share it.
#[derive(Clone)]
pub struct Node {
    pub(super) simulator: Simulator,
    pub(super) index: usize,
    pub(super) address: IpAddr,
    pub(super) cm: Cm,
}

impl Node {
    /// Its process's connection manager.
    pub fn cm(&self) -> &Cm {
        &self.cm
    }

    /// Its device's address.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Gives the device an address of the other family too.
    #[doc(hidden)]
    pub fn add_address(&self, address: IpAddr) {
        self.simulator.0.network.lock().require_free(address);
        self.machine(|machine| machine.addresses.push(address));
    }

    /// A number for [`ConnParams::qp_num`](crate::ConnParams::qp_num) that this simulator has not
    /// given out before. A peer takes a number that is still connected for a stale connection.
    pub fn new_qp_num(&self) -> u32 {
        let mut network = self.simulator.0.network.lock();
        network.last_qp_num += 1;
        FIRST_QP_NUM + network.last_qp_num
    }

    /// Calls `action` once `wait` has passed on the virtual clock, unless the timer is
    /// [cancelled](Timer::cancel) or the node is killed first. A handler may call it.
    ///
    /// The action runs on the thread that lets the time pass, and may make any call on an id.
    pub fn after(&self, wait: Duration, action: impl FnOnce() + Send + 'static) -> Timer {
        let mut network = self.simulator.0.network.lock();
        let due = network.appoint(wait);
        if !network.machines[self.index].is_dead {
            network.own_timers.insert(due, (self.index, Box::new(action)));
        }
        drop(network);
        Timer { network: Arc::downgrade(&self.simulator.0.network), due }
    }

    /// `None` while unplugged.
    pub fn device(&self) -> Option<Device> {
        self.machine(|machine| machine.device)
    }

    fn machine<T>(&self, access: impl FnOnce(&mut Machine) -> T) -> T {
        access(&mut self.simulator.0.network.lock().machines[self.index])
    }

    /// Runs this node's ready handlers, and moves no packet.
    pub fn run_handlers(&self) {
        self.cm.run_pending();
    }

    /// Plugs the device in, unless it is.
    pub fn plug(&self) {
        let device = self.simulator.0.network.lock().new_device(self.index);
        if let Some(device) = device {
            self.cm.add_device(device);
            self.machine(|machine| machine.device = Some(device));
        }
    }

    /// Removes the device. When this returns, every id on it is destroyed, and those with a
    /// handler have been told.
    pub fn unplug(&self) {
        if let Some(device) = self.machine(|machine| machine.device.take()) {
            self.simulator.0.network.lock().record(self.index, || Entry::DeviceRemoved);
            self.cm.remove_device(device.id);
        }
    }

    /// Raises `AddrChange` on the device's ids, and `Unreachable` on other nodes' ids that resolved
    /// a route here: a failover that changes the link address. Their handlers run before it returns.
    pub fn fail_over(&self) {
        if let Some(device) = self.device() {
            self.cm.address_changed(device.id);
        }
        for (index, cm) in self.simulator.managers() {
            if index != self.index {
                cm.neighbour_changed(self.address);
            }
        }
    }

    /// Lets the network [settle](Simulator::settle), and then kills the process as
    /// [`kill_now`](Self::kill_now) does. Its last messages pass the filter, and the peers' handlers
    /// run, before this returns.
    pub fn kill(&self) {
        self.simulator.settle();
        self.kill_now();
        let last_messages = self.simulator.0.network.lock().sent.len();
        for _ in 0..last_messages {
            self.simulator.carry_oldest();
        }
    }

    /// Kills the process, and moves no packet. As on Linux, each id sends what destroying it would
    /// send: REJ 4 if its request is unanswered, and otherwise the REJ 28, DREQ or DREP that is due.
    /// After that the node is silent, and its handlers and timers do not run.
    pub fn kill_now(&self) {
        if self.machine(|machine| machine.is_dead) {
            return;
        }
        self.simulator.0.network.lock().record(self.index, || Entry::Gone);
        self.cm.lock().abandon_handshakes();
        let mut network = self.simulator.0.network.lock();
        network.machines[self.index].is_dead = true;
        let timers = std::mem::take(&mut network.own_timers).into_iter();
        let (own, others) = timers.partition(|(_, (machine, _))| *machine == self.index);
        network.own_timers = others;
        // An action may own ids, and dropping those takes the lock.
        drop(network);
        drop(own);
    }

    /// Makes this node's address resolutions end in `AddrError`, or with `None` work again.
    pub fn fail_addresses(&self, errno: Option<Errno>) {
        self.machine(|machine| machine.address_fault = errno);
    }

    /// Makes this node's route resolutions end in `RouteError`, or with `None` work again.
    pub fn fail_routes(&self, errno: Option<Errno>) {
        self.machine(|machine| machine.route_fault = errno);
    }

    /// How many ids, table entries and ports the node holds: zero once every id is destroyed.
    pub fn footprint(&self) -> usize {
        self.cm.footprint() + self.machine(|machine| machine.claims.len())
    }
}

/// A timer that [`Node::after`] has set. Dropping this leaves the timer running.
#[derive(Clone)]
pub struct Timer {
    network: Weak<Medium>,
    due: Appointment,
}

impl Timer {
    /// Stops the timer. Gives `false` if it has fired or been stopped already.
    pub fn cancel(&self) -> bool {
        let Some(network) = self.network.upgrade() else { return false };
        let action = network.lock().own_timers.remove(&self.due);
        action.is_some()
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timer due at {:?}", self.due.0)
    }
}
