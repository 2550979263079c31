//! Two simulated nodes, and ids whose events are kept for the test to read.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::ops::Deref;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use softcm_cm_core::sim::{Fate, Node, Packet, Simulator};
use softcm_cm_core::{ConnParams, Event, Flow, Id, IdRef, MessageKind, Offer, PortSpace, QpType};

pub(crate) const PORT: u16 = 7174;
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn qp(qp_num: u32) -> ConnParams<'static> {
    ConnParams { qp_num, ..ConnParams::default() }
}

pub(crate) struct Watched {
    id: Id,
    events: mpsc::Receiver<(Duration, Event)>,
    network: Simulator,
}

impl Deref for Watched {
    type Target = IdRef;

    fn deref(&self) -> &IdRef {
        &self.id
    }
}

impl Watched {
    #[track_caller]
    pub(crate) fn next(&self) -> Event {
        self.network.settle();
        self.events.try_recv().expect("an event").1
    }

    /// The events so far, without letting time pass.
    pub(crate) fn events(&self) -> Vec<String> {
        self.network.settle();
        self.events.try_iter().map(|(_, event)| event.to_string()).collect()
    }

    /// All events until the end of time, each with its time in milliseconds.
    pub(crate) fn future(&self) -> Vec<String> {
        self.network.run();
        self.events.try_iter().map(|(at, event)| format!("{} {event}", at.as_millis())).collect()
    }
}

pub(crate) struct World {
    pub(crate) network: Simulator,
    pub(crate) server: Node,
    pub(crate) client: Node,
}

/// Dropped in this order.
pub(crate) struct Pair {
    pub(crate) active: Watched,
    pub(crate) passive: Watched,
    pub(crate) listener: Watched,
}

impl World {
    pub(crate) fn new() -> Self {
        let network = Simulator::new();
        let (server, client) = (network.add_node([10, 0, 0, 1]), network.add_node([10, 0, 0, 2]));
        Self { network, server, client }
    }

    pub(crate) fn watch(&self, id: Id) -> Watched {
        let (report, events) = mpsc::channel();
        let clock = self.network.clone();
        id.set_handler(move |_, event| {
            report.send((clock.now(), event)).unwrap();
            Flow::Continue
        })
        .unwrap();
        Watched { id, events, network: self.network.clone() }
    }

    pub(crate) fn id(&self, node: &Node, space: PortSpace) -> Watched {
        self.watch(node.cm().create_id(space, QpType::RC))
    }

    pub(crate) fn listener(&self, space: PortSpace) -> Watched {
        let id = self.id(&self.server, space);
        id.bind((self.server.address(), PORT)).unwrap();
        id.listen().unwrap();
        id
    }

    pub(crate) fn route(&self, id: Watched) -> Watched {
        id.resolve_addr(None, (self.server.address(), PORT), PATIENCE).unwrap();
        assert_eq!(id.events(), ["ADDR_RESOLVED"]);
        id.resolve_route(PATIENCE).unwrap();
        assert_eq!(id.events(), ["ROUTE_RESOLVED"]);
        id
    }

    pub(crate) fn dial(&self, space: PortSpace, params: &ConnParams<'_>) -> Watched {
        let id = self.route(self.id(&self.client, space));
        id.connect(params).unwrap();
        id
    }

    #[track_caller]
    pub(crate) fn request(&self, listener: &Watched) -> (Watched, Offer) {
        match listener.next() {
            Event::ConnectRequest { child, offer } => (self.watch(child), offer),
            other => panic!("expected a request, got {other}"),
        }
    }

    pub(crate) fn requested(&self) -> Pair {
        let listener = self.listener(PortSpace::Tcp);
        let active = self.dial(PortSpace::Tcp, &qp(11));
        Pair { active, passive: self.request(&listener).0, listener }
    }

    pub(crate) fn replied(&self) -> Pair {
        let pair = self.requested();
        pair.passive.accept(&qp(22)).unwrap();
        assert_eq!(pair.active.events(), ["CONNECT_RESPONSE"]);
        pair
    }

    pub(crate) fn established(&self) -> Pair {
        let pair = self.replied();
        pair.active.establish().unwrap();
        assert_eq!(pair.passive.events(), ["ESTABLISHED"]);
        pair
    }

    /// Loses the first `count` messages of `kind`, and records every message from now on.
    pub(crate) fn lose(&self, kind: MessageKind, mut count: usize) -> Arc<Mutex<Vec<Packet>>> {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        self.network.set_filter(move |packet| {
            record.lock().unwrap().push(packet.clone());
            if packet.kind() != kind || count == 0 {
                return Fate::Deliver;
            }
            count -= 1;
            Fate::Drop
        });
        seen
    }
}

/// Every test also shows that nothing is left once its ids are dropped.
impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.network.run();
            assert_eq!((self.server.footprint(), self.client.footprint()), (0, 0));
        }
    }
}
