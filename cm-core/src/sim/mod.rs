//! A deterministic network of connection managers, with virtual time.
//!
//! Nothing happens until it is asked for: [`Simulator::settle`] delivers events and messages, and
//! [`Simulator::advance`] lets time pass. Driven from one thread, the same calls always give the
//! same bytes. Threads may also share a simulator, to race its [`Node`]s' calls for real.

mod network;

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use softcm_sync::{Arc, Mutex};
use softcm_wire::cm::MadBytes;

use self::network::{Network, NodeHost};
use crate::host::{Envelope, Peer};
use crate::{Cm, Device, Errno, MessageKind};

/// Beyond this many steps in one call, the handlers are taken to be answering each other for ever.
const STEP_LIMIT: usize = 10_000_000;

/// A connection message on its way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    from: IpAddr,
    to: IpAddr,
    kind: MessageKind,
    sent_at: Duration,
    bytes: MadBytes,
}

impl Packet {
    /// The sender's address.
    pub fn from(&self) -> IpAddr {
        self.from
    }

    /// The receiver's address.
    pub fn to(&self) -> IpAddr {
        self.to
    }

    /// Which message it is.
    pub fn kind(&self) -> MessageKind {
        self.kind
    }

    /// The virtual time at which it left.
    pub fn sent_at(&self) -> Duration {
        self.sent_at
    }

    /// The management datagram, as it would travel between real adapters.
    pub fn bytes(&self) -> &[u8; 256] {
        &self.bytes
    }

    /// For corrupting or rewriting it. [`kind`](Self::kind) stays what was sent.
    pub fn bytes_mut(&mut self) -> &mut [u8; 256] {
        &mut self.bytes
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {} to {}", self.kind, self.from, self.to)
    }
}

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
        let cm = Cm::new(Arc::new(NodeHost { network: self.0.network.clone(), index }));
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
            self.manager(index).receive(&envelope, &packet.bytes);
        }
    }

    fn manager(&self, index: usize) -> Cm {
        self.0.managers.lock()[index].clone()
    }

    fn managers(&self) -> Vec<Cm> {
        self.0.managers.lock().clone()
    }

    /// Runs the handlers that are ready, then moves one packet. Gives `false` if there was none.
    pub fn step(&self) -> bool {
        self.managers().iter().for_each(Cm::run_pending);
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

    /// Removes the device. When this returns, every id on it has been told and destroyed.
    pub fn unplug(&self) {
        if let Some(device) = self.machine(|machine| machine.device.take()) {
            self.cm.remove_device(device.id);
        }
    }

    /// Raises `AddrChange` on the device's ids, and `Unreachable` on other nodes' ids that resolved
    /// a route here: a failover that changes the link address.
    pub fn fail_over(&self) {
        if let Some(device) = self.device() {
            self.cm.address_changed(device.id);
        }
        for (index, cm) in self.simulator.managers().iter().enumerate() {
            if index != self.index {
                cm.neighbour_changed(self.address);
            }
        }
    }

    /// Kills the process. Its peers get what Linux would send for it; after that the node is silent.
    pub fn kill(&self) {
        self.simulator.settle();
        self.machine(|machine| machine.is_dead = true);
        for (index, cm) in self.simulator.managers().iter().enumerate() {
            if index != self.index {
                cm.peer_died(Peer(self.index as u64));
            }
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

impl Packet {
    fn new(envelope: &Envelope, bytes: &MadBytes, sent_at: Duration) -> Option<Self> {
        let kind = MessageKind::of(bytes).ok()?;
        Some(Self { from: envelope.source, to: envelope.destination, kind, sent_at, bytes: *bytes })
    }
}
