//! The other end of a program's connections, played step by step from a test.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use softcm_sync::Arc;

use super::{Node, Simulator, Unmodelled};
use crate::{ConnParams, Errno, Event, EventKind, Flow, IdRef, PortSpace, QpType};
use crate::{RejectReason, Result};

const PORT: u16 = 7174;
const RESOLUTION_TIMEOUT: Duration = Duration::from_secs(2);

/// A [`ScriptedPeer`]'s end of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote(usize);

struct End {
    id: IdRef,
    /// Those that `wait_for` has not yet passed.
    events: Arc<Unmodelled<VecDeque<EventKind>>>,
}

/// A peer that sends a message when the test says so, at little cost under loom.
///
/// Each call first lets the peer read what has been sent, then acts, and then hands its message to
/// the receiver on the calling thread. So when [`disconnect`](Self::disconnect) returns, the program's
/// DISCONNECTED is queued. The peer is a real connection manager: it answers duplicates and strays by
/// itself, and a call in the wrong state fails as [`IdRef`] describes.
///
/// Give the peer to one thread. No other thread should drive the simulator while it waits.
pub struct ScriptedPeer {
    node: Node,
    listener: IdRef,
    requests: Arc<Unmodelled<VecDeque<IdRef>>>,
    ends: Vec<End>,
}

impl Simulator {
    /// Adds a machine that listens at its [address](ScriptedPeer::address), and does what it is told.
    ///
    /// # Panics
    /// As [`add_node`](Self::add_node) does.
    pub fn add_peer(&self, address: impl Into<IpAddr>) -> ScriptedPeer {
        let node = self.add_node(address);
        let listener = node.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
        let requests = Arc::<Unmodelled<VecDeque<IdRef>>>::default();
        let queue = requests.clone();
        let handled = listener.set_handler(move |_, event| {
            if let Event::ConnectRequest { child, .. } = event {
                queue.lock().push_back(child.detach());
            }
            Flow::Continue
        });
        let bound = handled.and_then(|()| listener.bind((node.address(), PORT)));
        bound.and_then(|()| listener.listen()).expect("a new node can listen");
        ScriptedPeer { node, listener, requests, ends: Vec::new() }
    }
}

impl ScriptedPeer {
    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (self.node.address(), PORT).into()
    }

    /// Sends a REQ.
    ///
    /// # Errors
    /// `EHOSTUNREACH` if no node has the address, and those of [`IdRef::connect`].
    pub fn connect(&mut self, to: impl Into<SocketAddr>, private_data: &[u8]) -> Result<Remote> {
        let id = self.node.cm().create_id(PortSpace::Tcp, QpType::RC).detach();
        let remote = self.adopt(id.clone());
        id.resolve_addr(None, to.into(), RESOLUTION_TIMEOUT)?;
        self.node.run_handlers();
        id.resolve_route(RESOLUTION_TIMEOUT).or(Err(Errno::EHOSTUNREACH))?;
        self.node.run_handlers();
        let params = self.params(private_data);
        self.call(remote, |id| id.connect(&params)).map(|()| remote)
    }

    /// Blocks until a REQ has come, and gives its connection.
    pub fn next_request(&mut self) -> Remote {
        let id = self.wait_until(|| self.requests.lock().pop_front());
        self.adopt(id)
    }

    /// Blocks until this end gets an event of that kind, and passes over the events before it.
    pub fn wait_for(&mut self, remote: Remote, kind: EventKind) {
        let events = &self.ends[remote.0].events;
        self.wait_until(|| {
            std::iter::from_fn(|| events.lock().pop_front()).find(|&own| own == kind)
        });
    }

    /// Sends a REP.
    pub fn accept(&mut self, remote: Remote, private_data: &[u8]) -> Result<()> {
        let params = self.params(private_data);
        self.call(remote, |id| id.accept(&params))
    }

    /// Sends an RTU. The program must have accepted: see [`wait_for`](Self::wait_for).
    pub fn establish(&mut self, remote: Remote) -> Result<()> {
        self.call(remote, IdRef::establish)
    }

    /// Sends a REJ with reason 28.
    pub fn reject(&mut self, remote: Remote, private_data: &[u8]) -> Result<()> {
        self.call(remote, |id| id.reject(RejectReason::CONSUMER, private_data))
    }

    /// Sends a DREQ, or a DREP if the program's DREQ has come.
    pub fn disconnect(&mut self, remote: Remote) -> Result<()> {
        self.call(remote, IdRef::disconnect)
    }

    /// Destroys this end, which sends the REJ, DREQ or DREP that is due.
    pub fn destroy(&mut self, remote: Remote) {
        self.call(remote, IdRef::destroy);
    }

    /// Makes any call on this end's id, and delivers what it sends.
    pub fn call<T>(&mut self, remote: Remote, call: impl FnOnce(&IdRef) -> T) -> T {
        self.exchange();
        let outcome = call(&self.ends[remote.0].id);
        self.exchange();
        outcome
    }

    fn params<'a>(&self, private_data: &'a [u8]) -> ConnParams<'a> {
        ConnParams { qp_num: self.node.new_qp_num(), private_data, ..ConnParams::default() }
    }

    fn adopt(&mut self, id: IdRef) -> Remote {
        let events = Arc::<Unmodelled<VecDeque<EventKind>>>::default();
        let queue = events.clone();
        let _removed = id.set_handler(move |_, event| {
            queue.lock().push_back(event.kind());
            Flow::Continue
        });
        self.node.run_handlers();
        self.ends.push(End { id, events });
        Remote(self.ends.len() - 1)
    }

    fn exchange(&self) {
        while self.node.simulator.carry_oldest() {}
    }

    fn wait_until<T>(&self, mut found: impl FnMut() -> Option<T>) -> T {
        loop {
            self.exchange();
            if let Some(found) = found() {
                return found;
            }
            self.node.simulator.0.network.await_packet();
        }
    }
}

/// Destroys its ids, as the end of a process does. What they send is not delivered.
impl Drop for ScriptedPeer {
    fn drop(&mut self) {
        // After a deadlock loom cannot run another step.
        if !std::thread::panicking() {
            self.listener.destroy();
            let requests = std::mem::take(&mut *self.requests.lock());
            requests.iter().chain(self.ends.iter().map(|end| &end.id)).for_each(IdRef::destroy);
        }
    }
}
