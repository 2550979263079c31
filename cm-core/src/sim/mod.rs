//! A deterministic network of connection managers, with virtual time.
//!
//! Nothing happens until it is asked for: [`Simulator::settle`] delivers events and messages, and
//! [`Simulator::advance`] lets time pass. Driven from one thread, the same calls always give the
//! same bytes. Threads may also share a simulator, to race its [`Node`]s' calls for real.

mod network;
mod packet;

use std::net::IpAddr;
use std::time::Duration;

use softcm_sync::{Arc, Mutex};

use self::network::{MachineHost, Network};
pub use self::packet::Packet;
use crate::host::Peer;
use crate::{Cm, Device, Errno};

/// Beyond this many steps in one call, the handlers are taken to be answering each other for ever.
const STEP_LIMIT: usize = 10_000_000;

/// What the network does with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It arrives at once.
    Deliver,
    /// It is lost.
    Drop,
    /// It arrives twice.
    Duplicate,
    /// It arrives this much later, perhaps after packets that followed it.
    Delay(Duration),
}

type Filter = Box<dyn FnMut(&Packet) -> Fate + Send>;

struct Shared {
    network: Arc<Mutex<Network>>,
    /// By node. Never locked while a manager runs.
    managers: Mutex<Vec<Cm>>,
    filter: Mutex<Option<Filter>>,
}

/// The network and its clock. Clones share it.
#[derive(Clone)]
pub struct Simulator(Arc<Shared>);

impl Default for Simulator {
    fn default() -> Self {
        Self::new()
    }
}

impl Simulator {
    /// An empty network at time zero.
    pub fn new() -> Self {
        Self(Arc::new(Shared {
            network: Arc::new(Mutex::new(Network::default())),
            managers: Mutex::new(Vec::new()),
            filter: Mutex::new(None),
        }))
    }

    /// Adds a machine with one process, and one device that has `address`.
    ///
    /// # Panics
    /// If `address` is a wildcard or another node has it.
    pub fn add_node(&self, address: impl Into<IpAddr>) -> Node {
        let address = address.into();
        let mut managers = self.0.managers.lock();
        let index = self.0.network.lock().add_machine(address);
        let cm = Cm::new(Arc::new(MachineHost { network: self.0.network.clone(), index }));
        managers.push(cm.clone());
        drop(managers);
        let node = Node { simulator: self.clone(), index, address, cm };
        node.plug();
        node
    }

    /// Virtual time since the simulator was made.
    pub fn now(&self) -> Duration {
        self.0.network.lock().now
    }

    /// Lets `filter` see each packet once, and decide its fate. It must not drive the simulator.
    pub fn set_filter(&self, filter: impl FnMut(&Packet) -> Fate + Send + 'static) {
        *self.0.filter.lock() = Some(Box::new(filter));
    }

    /// Takes the packets that have been sent and not yet filtered, oldest first. They are lost
    /// unless given to [`deliver`](Self::deliver).
    pub fn intercept(&self) -> Vec<Packet> {
        self.0.network.lock().sent.drain(..).collect()
    }

    /// Hands a packet to its receiver now, and runs the handlers that are then ready there.
    pub fn deliver(&self, packet: &Packet) {
        let arrival = self.0.network.lock().arrival(packet);
        if let Some((index, envelope)) = arrival {
            self.manager(index).receive(&envelope, packet.bytes());
        }
    }

    fn manager(&self, index: usize) -> Cm {
        self.0.managers.lock()[index].clone()
    }

    /// Of the living nodes, with their indices.
    fn managers(&self) -> Vec<(usize, Cm)> {
        let all = self.0.managers.lock().clone();
        let network = self.0.network.lock();
        all.into_iter().enumerate().filter(|(index, _)| !network.machines[*index].is_dead).collect()
    }

    /// Runs the handlers that are ready, then moves one packet. Gives `false` if there was none.
    pub fn step(&self) -> bool {
        self.managers().iter().for_each(|(_, cm)| cm.run_pending());
        let Some(packet) = self.0.network.lock().sent.pop_front() else { return false };
        let fate = self.0.filter.lock().as_mut().map_or(Fate::Deliver, |filter| filter(&packet));
        match fate {
            Fate::Deliver => self.deliver(&packet),
            Fate::Drop => {}
            Fate::Duplicate => (0..2).for_each(|_| self.deliver(&packet)),
            Fate::Delay(wait) => self.0.network.lock().delay(packet, wait),
        }
        true
    }

    /// Runs until nothing more can happen without time passing. A handler may call it, to make
    /// things happen in the middle of its own callback.
    ///
    /// # Panics
    /// After ten million packets.
    pub fn settle(&self) {
        assert!((0..STEP_LIMIT).any(|_| !self.step()), "the network never settles");
    }

    /// Lets `time` pass, firing timers and delivering delayed packets in order.
    ///
    /// # Panics
    /// After ten million timers.
    pub fn advance(&self, time: Duration) {
        let end = self.now().saturating_add(time);
        self.run_until(end);
        let mut network = self.0.network.lock();
        network.now = network.now.max(end);
    }

    /// Lets time pass until no timer runs and no packet travels.
    ///
    /// # Panics
    /// After ten million timers.
    pub fn run(&self) {
        self.run_until(Duration::MAX);
    }

    fn run_until(&self, end: Duration) {
        for _ in 0..STEP_LIMIT {
            self.settle();
            let next = self.0.network.lock().jump(end);
            match next {
                Some(network::Due::Packet(packet)) => self.deliver(&packet),
                Some(network::Due::Timers(index)) => self.manager(index).run_timers(),
                None => return,
            }
        }
        panic!("the timers never end");
    }
}

/// A simulated machine. Clones share it.
#[derive(Clone)]
pub struct Node {
    simulator: Simulator,
    index: usize,
    address: IpAddr,
    cm: Cm,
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

    /// `None` while unplugged.
    pub fn device(&self) -> Option<Device> {
        self.machine(|machine| machine.device)
    }

    fn machine<T>(&self, access: impl FnOnce(&mut network::Machine) -> T) -> T {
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

    /// Kills the process. Its peers get what Linux would send for it; after that the node is silent.
    ///
    /// The network [settles](Simulator::settle) first, and the peers' handlers run before this
    /// returns. For a death in mid-handshake, [intercept](Simulator::intercept) what is under way.
    pub fn kill(&self) {
        self.simulator.settle();
        self.machine(|machine| machine.is_dead = true);
        for (_, cm) in self.simulator.managers() {
            cm.peer_died(Peer(self.index as u64));
        }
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
