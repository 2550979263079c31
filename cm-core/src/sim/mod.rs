//! A deterministic network of connection managers, with virtual time.
//!
//! Nothing happens until it is asked for: [`Simulator::settle`] delivers events and messages, and
//! [`Simulator::advance`] lets time pass. Driven from one thread, the same calls always give the
//! same bytes. Threads may also share a simulator, to race its [`Node`]s' calls for real.
//!
//! A [`Search`] drives a simulator through every schedule that has a few faults, and a
//! [`ScriptedPeer`] is the other end for a test of one program's threads.

mod machine_host;
mod medium;
mod network;
mod node;
mod packet;
mod scripted_peer;
mod search;
mod trace;

use std::net::IpAddr;
use std::time::Duration;

use softcm_sync::{Arc, Mutex};

use self::machine_host::MachineHost;
use self::medium::Medium;
#[doc(hidden)]
pub use self::medium::Unmodelled;
use self::network::Due;
pub use self::node::{Node, Timer};
pub use self::packet::Packet;
pub use self::scripted_peer::{Remote, ScriptedPeer};
pub use self::search::{Failure, Fault, Search};
use self::trace::Entry;
use crate::Cm;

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
    network: Arc<Medium>,
    /// By node. Never locked while a manager runs.
    managers: Unmodelled<Vec<Cm>>,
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
            network: Arc::default(),
            managers: Unmodelled::default(),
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
        self.0.network.for_packets().sent.drain(..).collect()
    }

    /// Hands a packet to its receiver now, and runs the handlers that are then ready there.
    pub fn deliver(&self, packet: &Packet) {
        let mut network = self.0.network.lock();
        let Some((index, envelope)) = network.arrival(packet) else { return };
        network.record(index, || Entry::Received(Box::new(packet.clone())));
        drop(network);
        self.manager(index).receive(&envelope, packet.bytes());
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
        self.run_handlers();
        self.carry_oldest()
    }

    fn run_handlers(&self) {
        self.managers().iter().for_each(|(_, cm)| cm.run_pending());
    }

    fn carry_oldest(&self) -> bool {
        let oldest = self.0.network.for_packets().sent.pop_front();
        oldest.map(|packet| self.carry(packet)).is_some()
    }

    /// Does with a packet what the filter says.
    fn carry(&self, packet: Packet) {
        let fate = self.0.filter.lock().as_mut().map_or(Fate::Deliver, |filter| filter(&packet));
        match fate {
            Fate::Deliver => self.deliver(&packet),
            Fate::Drop => {}
            Fate::Duplicate => (0..2).for_each(|_| self.deliver(&packet)),
            Fate::Delay(wait) => {
                self.note_hold(&packet);
                self.0.network.lock().delay(packet, wait);
            }
        }
    }

    /// Runs until nothing more can happen without time passing. A handler may call it, to make
    /// things happen in the middle of its own callback.
    ///
    /// # Panics
    /// After ten million packets.
    pub fn settle(&self) {
        assert!((0..STEP_LIMIT).any(|_| !self.step()), "the network never settles");
    }

    /// Lets `time` pass, firing the protocol's and the program's timers and delivering delayed packets in order.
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
            let Some((time, due)) = self.0.network.lock().next_due(end) else { return };
            self.jump_to(time, due);
        }
        panic!("the timers never end");
    }

    /// Moves the clock on, and does what is due then unless another thread has just done it.
    fn jump_to(&self, time: Duration, due: Due) {
        let mut network = self.0.network.lock();
        network.now = network.now.max(time);
        match due {
            Due::Packet(appointment) => {
                let Some(packet) = network.delayed.remove(&appointment) else { return };
                drop(network);
                self.release(&packet);
            }
            Due::Timers(index) => {
                network.machines[index].wake = None;
                drop(network);
                self.manager(index).run_timers();
            }
            Due::OwnTimer(appointment) => {
                let Some((_, action)) = network.own_timers.remove(&appointment) else { return };
                drop(network);
                action();
            }
        }
    }
}
