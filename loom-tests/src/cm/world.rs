//! One process with one device and two channels, and the steps that lead up to a race.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use softcm_cm_core::{
    Cm, ConnParams, Device, DeviceId, Errno, Event, EventKind, Flow, IdNumber, IdRef, MessageKind,
    PortSpace, QpType,
};
use softcm_sync::Arc;
use softcm_ucma_shim::{Channel, Handle, Notifier, Ucma};
use softcm_wire::cm::{Mad, Message};

use super::host::Records;
use super::peer;
use crate::watching::{Descriptor, Log, Unseen};

pub(super) const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
/// Resolving this address times out.
pub(super) const NOBODY: ([u8; 4], u16) = ([192, 0, 2, 3], PORT);
pub(super) const GROUP: ([u8; 4], u16) = ([239, 0, 0, 1], 0);
pub(super) const PORT: u16 = 7174;
pub(super) const DEVICE: Device = Device { id: DeviceId(1), guid: 0x11, index: 1 };
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// The tag of every handle that is not a request's child.
pub(super) const TAG: u64 = 7;
pub(super) const CHILD_TAG: u64 = 8;

impl Notifier for Descriptor {
    fn event_queued(&self) {
        self.set();
    }

    fn drained(&self) {
        self.clear();
    }
}

pub(super) struct Parts {
    pub(super) records: Unseen<Records>,
    pub(super) cm: Cm,
    pub(super) ucma: Ucma,
    /// Handles are made here.
    pub(super) first: Channel,
    pub(super) second: Channel,
    descriptors: [Descriptor; 2],
    pub(super) log: Log,
    /// Each handler holds a clone.
    pub(super) handlers: Arc<()>,
}

pub(super) type World = Arc<Parts>;

/// Runs `race` in a new world, which must be empty once both channels are closed.
pub(super) fn in_world<T>(race: impl FnOnce(&World) -> T) -> T {
    let world = Parts::new();
    let outcome = race(&world);
    world.assert_sleepers_woken();
    world.assert_nothing_left();
    outcome
}

impl Parts {
    pub(super) fn new() -> World {
        let records = Unseen::<Records>::default();
        let cm = Cm::new(Arc::new(records.clone()));
        cm.add_device(DEVICE);
        let ucma = Ucma::new(cm.clone());
        let descriptors = <[Descriptor; 2]>::default();
        let [first, second] = descriptors.clone().map(|notifier| ucma.open_channel(notifier));
        let (log, handlers) = Default::default();
        Arc::new(Self { records, cm, ucma, first, second, descriptors, log, handlers })
    }

    /// An open channel is readable exactly while it has events, and gave an edge for each.
    pub(super) fn assert_sleepers_woken(&self) {
        for (channel, descriptor) in [&self.first, &self.second].into_iter().zip(&self.descriptors)
        {
            let (queued, is_readable) = (channel.queued(), descriptor.is_readable());
            let is_own = |fetched: &&(u64, _, _)| fetched.0 == channel.number();
            let fetched =
                self.records.with(|records| records.fetched.iter().filter(is_own).count());
            assert!(descriptor.edges() >= fetched + queued, "an event gave no edge");
            assert!(is_readable || queued == 0, "an event woke nobody");
            if is_readable && queued == 0 {
                assert_eq!(channel.get_event(), Err(Errno::EBADF), "an empty channel is readable");
            }
        }
    }

    /// Closes both channels.
    pub(super) fn assert_nothing_left(&self) {
        for channel in [&self.first, &self.second] {
            channel.close();
            assert_eq!(channel.queued(), 0, "events outlived their handle");
        }
        assert_eq!(self.ucma.footprint(), 0, "ids, handles or table entries leaked");
        assert!(self.records.with(|records| records.claims.is_empty()), "a port leaked");
        assert_eq!(Arc::strong_count(&self.handlers), 1, "a handler leaked");
    }
}

/// What the world does to the process.
impl Parts {
    pub(super) fn receive(&self, message: Message) {
        self.cm.receive(&peer::ENVELOPE, &Mad::new(0, message).to_bytes());
    }

    /// Every timer that is running expires once, provided that the host was told of it.
    pub(super) fn let_time_pass(&self) {
        // Lets other threads start timers before this looks.
        self.cm.footprint();
        self.records.with(|records| records.now += Duration::from_secs(100));
        if self.records.with(|records| std::mem::take(&mut records.wants_timers_run)) {
            self.cm.run_timers();
        }
    }

    pub(super) fn unplug(&self) {
        self.cm.remove_device(DEVICE.id);
        self.records.with(|records| records.is_unplugged = true);
    }

    pub(super) fn sent(&self) -> Vec<MessageKind> {
        self.records.with(|records| records.sent.iter().map(Message::kind).collect())
    }

    pub(super) fn raised(&self) -> Vec<EventKind> {
        self.records.with(|records| records.raised.iter().map(|(_, kind)| *kind).collect())
    }

    pub(super) fn raised_on(&self, id: IdNumber) -> Vec<EventKind> {
        let own = |&(number, kind): &(_, _)| (number == id).then_some(kind);
        self.records.with(|records| records.raised.iter().filter_map(own).collect())
    }

    pub(super) fn is_destroyed(&self, id: IdNumber) -> bool {
        self.records.with(|records| records.destroyed.contains(&id))
    }
}

/// Ids with handlers.
impl Parts {
    /// Notes each event's name as its callback starts.
    pub(super) fn handle(
        &self,
        id: &IdRef,
        mut handler: impl FnMut(&IdRef, Event) -> Flow + Send + 'static,
    ) {
        let (log, held) = (self.log.clone(), self.handlers.clone());
        let noting = move |id: &IdRef, event: Event| {
            let _held = &held;
            log.note(event.kind().name());
            handler(id, event)
        };
        id.set_handler(noting).unwrap();
    }

    pub(super) fn idle_id(&self, space: PortSpace) -> IdRef {
        self.cm.create_id(space, QpType::RC).detach()
    }

    pub(super) fn bound_id(&self, space: PortSpace) -> IdRef {
        let id = self.idle_id(space);
        id.bind((ADDRESS, PORT)).unwrap();
        id
    }

    pub(super) fn routed_id(&self) -> IdRef {
        let id = self.idle_id(PortSpace::Tcp);
        id.set_handler(|_, _| Flow::Continue).unwrap();
        id.resolve_addr(None, (peer::ADDRESS, PORT), PATIENCE).unwrap();
        self.cm.run_pending();
        id.resolve_route(PATIENCE).unwrap();
        self.cm.run_pending();
        id
    }

    pub(super) fn connecting_id(&self) -> IdRef {
        let id = self.routed_id();
        id.connect(&ConnParams::default()).unwrap();
        id
    }

    /// Makes `listener` listen, and gives the place where it leaves the ids of its requests.
    pub(super) fn collect_requests(&self, listener: &IdRef) -> Unseen<Vec<IdRef>> {
        let children = Unseen::<Vec<IdRef>>::default();
        let kept = children.clone();
        let keep = move |_: &IdRef, event: Event| {
            if let Event::ConnectRequest { child, .. } = event {
                kept.with(|kept| kept.push(child.detach()));
            }
            Flow::Continue
        };
        listener.set_handler(keep).unwrap();
        listener.listen().unwrap();
        children
    }
}

/// Handles in the first channel.
impl Parts {
    pub(super) fn idle(&self, space: PortSpace) -> Handle {
        self.first.create_id(TAG, space, QpType::RC).unwrap()
    }

    pub(super) fn bound(&self, space: PortSpace) -> Handle {
        let handle = self.idle(space);
        self.first.bind(handle, (ADDRESS, if space == PortSpace::Tcp { PORT } else { 0 })).unwrap();
        handle
    }

    pub(super) fn listener(&self) -> Handle {
        let handle = self.bound(PortSpace::Tcp);
        self.first.listen(handle, 0).unwrap();
        handle
    }

    /// The child of the request that is queued, if one is.
    pub(super) fn fetch_request(&self) -> Option<Handle> {
        match self.first.get_event().ok()?.event {
            Event::ConnectRequest { child, .. } => Some(child),
            other => panic!("the listener got {other}"),
        }
    }

    /// A request's child, fetched and not yet accepted.
    pub(super) fn child(&self) -> Handle {
        self.listener();
        self.receive(peer::request());
        self.fetch_request().unwrap()
    }
}

/// Fetches every event, and gives each one's tag and kind.
pub(super) fn drain(channel: &Channel) -> Vec<(u64, EventKind)> {
    let fetched = std::iter::from_fn(|| channel.get_event().ok());
    fetched.map(|delivery| (delivery.uid, delivery.event.kind())).collect()
}
