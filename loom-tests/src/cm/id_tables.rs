//! Every pair of operations on an id, at each stage of its life and with each kind of handler.
//!
//! The handler asserts that callbacks never overlap, that none starts after the id's end, and that
//! the id lives while it runs. Afterwards every event has been handled, in order.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use softcm_cm_core::{
    Cm, ConnParams, Event, EventKind, Flow, IdRef, Membership, PortSpace, RejectReason, Result,
};
use softcm_sync::Arc;

use super::peer;
use super::world::{DEVICE, GROUP, NOBODY, PATIENCE, PORT, Parts, World};
use crate::model::{Model, Search};
use crate::table::{Operation, Scene, answer};
use crate::watching::{PlainMemory, Unseen};

pub(super) const MODELS: &[Model] = &[
    Model::table("id-pairs-bound", |search| pairs(search, Stage::Bound, BOUND)),
    Model::table("id-pairs-joining", |search| pairs(search, Stage::Joining, JOINING)),
    Model::table("id-pairs-connecting", |search| pairs(search, Stage::Connecting, CONNECTING)),
    Model::table("id-pairs-requested", |search| pairs(search, Stage::Requested, REQUESTED)),
    Model::table("id-pairs-accepted", |search| pairs(search, Stage::Accepted, ACCEPTED)),
    Model::table("id-triples", triples).bounded(3),
    Model::table("id-destroy-wakes-removal", destroy_wakes_removal).bounded(4).quick(4),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Bound,
    /// The events of two joins wait for a thread to deliver them.
    Joining,
    Connecting,
    /// It is the new id of a request.
    Requested,
    Accepted,
}

/// What the handler does in its first callback.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Reaction {
    #[default]
    Nothing,
    ReturnsNonzero,
    DestroysItsId,
    ReplacesItself,
    /// It disconnects, raises another event on its id, and asks for that to be delivered.
    CallsBack,
    RemovesTheDevice,
    Panics,
}

const REACTIONS: [Reaction; 7] = {
    use Reaction::*;
    [Nothing, ReturnsNonzero, DestroysItsId, ReplacesItself, CallsBack, RemovesTheDevice, Panics]
};

#[derive(Default)]
struct Callbacks {
    next_reaction: Reaction,
    is_running: bool,
    /// No callback may start.
    is_over: bool,
    handled: Vec<EventKind>,
    /// Whether the latest callback was of a handler that replaced the first.
    was_replacement: bool,
    has_replacement: bool,
    /// A call may have left an event for `run_pending`.
    may_be_pending: bool,
    /// Each callback writes it, so each must be ordered after the one before.
    handler_data: PlainMemory,
}

/// As a handler that owns an id does, this takes the manager's lock when it is dropped.
struct Owned {
    cm: Cm,
    _counted: Arc<()>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.cm.footprint();
    }
}

struct Subject {
    world: World,
    id: IdRef,
    callbacks: Unseen<Callbacks>,
    membership: Option<Membership>,
    /// How many of the id's events came before the race.
    earlier_events: usize,
}

impl Subject {
    fn set_handler(self: &Arc<Self>, is_replacement: bool) -> Result<()> {
        let owned = Owned { cm: self.world.cm.clone(), _counted: self.world.handlers.clone() };
        let subject = self.clone();
        self.id.set_handler(move |_, event| {
            let _owned = &owned;
            subject.callbacks.with(|callbacks| callbacks.was_replacement = is_replacement);
            subject.handle(event)
        })?;
        self.callbacks.with(|callbacks| callbacks.has_replacement |= is_replacement);
        Ok(())
    }

    fn handle(self: &Arc<Self>, event: Event) -> Flow {
        let (kind, Self { world, id, .. }) = (event.kind(), &**self);
        let reaction = self.callbacks.with(|callbacks| {
            assert!(!callbacks.is_running, "two callbacks of one id overlap");
            assert!(!callbacks.is_over, "a callback started after the id's end");
            callbacks.is_running = true;
            callbacks.handler_data.write();
            callbacks.handled.push(kind);
            std::mem::take(&mut callbacks.next_reaction)
        });
        drop(event);
        match reaction {
            Reaction::DestroysItsId => id.destroy(),
            Reaction::ReplacesItself => self.set_handler(true).unwrap(),
            Reaction::CallsBack => {
                let _may_not_be_connected = id.disconnect();
                world.cm.address_changed(DEVICE.id);
            }
            Reaction::RemovesTheDevice => world.cm.remove_device(DEVICE.id),
            Reaction::Nothing | Reaction::ReturnsNonzero | Reaction::Panics => {}
        }
        // This takes the manager's lock, so other threads may run here.
        assert!(id.info().is_ok(), "the id went during its callback");

        use Reaction::{DestroysItsId, Panics, ReturnsNonzero};
        self.callbacks.with(|callbacks| {
            callbacks.is_running = false;
            callbacks.is_over = kind == EventKind::DeviceRemoval
                || matches!(reaction, ReturnsNonzero | DestroysItsId | Panics);
        });
        match reaction {
            ReturnsNonzero => Flow::Destroy,
            Panics => resume_unwind(Box::new(Panics)),
            _ => Flow::Continue,
        }
    }

    /// For a call that promises that the id is gone when it returns.
    fn assert_gone(&self) {
        assert!(self.world.is_destroyed(self.id.number()), "the id is still there");
        self.callbacks.with(|callbacks| {
            assert!(!callbacks.is_running, "a callback is still running");
            callbacks.handler_data.read();
            callbacks.is_over = true;
        });
    }

    fn call<T: std::fmt::Debug>(&self, call: impl FnOnce(&IdRef) -> T) -> String {
        self.callbacks.with(|callbacks| callbacks.may_be_pending = true);
        answer(call(&self.id))
    }

    /// For the host's calls, which run handlers and pass their panics on.
    fn input(&self, input: impl FnOnce(&Parts)) -> String {
        match catch_unwind(AssertUnwindSafe(|| input(&self.world))) {
            Err(panic) if !panic.is::<Reaction>() => resume_unwind(panic),
            outcome => answer(outcome.is_ok()),
        }
    }

    fn handled(&self) -> Vec<EventKind> {
        self.callbacks.with(|callbacks| callbacks.handled.clone())
    }

    /// One more event would bring out any that is stuck, and shows which handler the id has.
    fn assert_no_event_stuck(&self) {
        let handled = self.handled().len();
        self.world.cm.address_changed(DEVICE.id);
        assert_eq!(self.handled()[handled..], [EventKind::AddrChange], "an event was stuck");
        let is_latest = self.callbacks.with(|it| it.was_replacement == it.has_replacement);
        assert!(is_latest, "a replaced handler came back");
    }
}

fn requested_id(world: &Parts) -> IdRef {
    let listener = world.bound_id(PortSpace::Tcp);
    let children = world.collect_requests(&listener);
    world.receive(peer::request());
    listener.destroy();
    children.with(|children| children.remove(0))
}

impl Scene for Subject {
    type Start = (Stage, Reaction);

    fn set_up((stage, reaction): Self::Start) -> Arc<Self> {
        let world = Parts::new();
        let id = match stage {
            Stage::Bound => world.bound_id(PortSpace::Tcp),
            Stage::Joining => world.bound_id(PortSpace::Udp),
            Stage::Connecting => world.connecting_id(),
            Stage::Requested | Stage::Accepted => requested_id(&world),
        };
        if stage == Stage::Accepted {
            id.accept(&ConnParams::default()).unwrap();
        }
        let join = || id.join(GROUP).unwrap();
        let membership = (stage == Stage::Joining).then(|| [join(), join()][1]);
        let callbacks = Unseen::<Callbacks>::default();
        callbacks
            .with(|it| (it.next_reaction, it.may_be_pending) = (reaction, membership.is_some()));
        let earlier_events = world.raised_on(id.number()).len();
        let subject = Arc::new(Self { world, id, callbacks, membership, earlier_events });
        subject.set_handler(false).unwrap();
        subject
    }

    fn finish(&self) -> String {
        let Self { world, id, callbacks, .. } = self;
        let (may_be_pending, is_over) = callbacks.with(|callbacks| {
            callbacks.next_reaction = Reaction::Nothing;
            (callbacks.may_be_pending, callbacks.is_over)
        });
        assert_eq!(world.is_destroyed(id.number()), is_over, "the id must end when it is told to");
        let handled = self.handled();
        world.cm.run_pending();
        assert!(may_be_pending || self.handled() == handled, "an event was left for nobody");
        let left = answer((self.handled(), world.sent(), id.info().map(|info| info.state)));
        if !is_over {
            self.assert_no_event_stuck();
        }
        let raised = &world.raised_on(id.number())[self.earlier_events..];
        assert_eq!(raised, self.handled(), "the callbacks were not those raised");
        assert_eq!(world.cm.footprint() == 0, is_over);
        id.destroy();
        world.assert_nothing_left();
        left
    }
}

/// The calls that wait for callbacks, and one that makes a callback.
const WAITERS: &[Operation<Subject>] = &[
    Operation::in_steps("change the address", |it| {
        it.input(|world| world.cm.address_changed(DEVICE.id))
    }),
    Operation::one_step("destroy", |it| {
        it.id.destroy();
        answer(it.assert_gone())
    }),
    Operation::in_steps("remove the device", |it| {
        it.input(|world| {
            world.unplug();
            it.assert_gone();
        })
    }),
];

const ANY_STAGE: &[Operation<Subject>] = &[
    Operation::one_step("set a handler", |it| answer(it.set_handler(true))),
    Operation::in_steps("run timers", |it| it.input(Parts::let_time_pass)),
];

const BOUND: &[Operation<Subject>] = &[
    Operation::one_step("listen", |it| it.call(IdRef::listen)),
    Operation::one_step("resolve", |it| {
        it.call(|id| id.resolve_addr(None, (peer::ADDRESS, PORT), PATIENCE))
    }),
    Operation::one_step("resolve in vain", |it| {
        it.call(|id| id.resolve_addr(None, NOBODY, PATIENCE))
    }),
    Operation::in_steps("listen and take a REQ", |it| {
        it.call(IdRef::listen) + &it.input(|world| world.receive(peer::request()))
    }),
];

const JOINING: &[Operation<Subject>] = &[
    Operation::in_steps("deliver", |it| it.input(|world| world.cm.run_pending())),
    Operation::one_step("join", |it| it.call(|id| id.join(GROUP).map(drop))),
    Operation::one_step("leave", |it| it.call(|id| id.leave(it.membership.unwrap()))),
];

const CONNECTING: &[Operation<Subject>] = &[
    Operation::in_steps("take a REP", |it| it.input(|world| world.receive(peer::reply()))),
    Operation::in_steps("take a REJ", |it| it.input(|world| world.receive(peer::rejection()))),
    Operation::in_steps("change the neighbour", |it| {
        it.input(|world| world.cm.neighbour_changed(peer::ADDRESS))
    }),
    Operation::one_step("establish", |it| it.call(IdRef::establish)),
];

const REQUESTED: &[Operation<Subject>] = &[
    Operation::one_step("accept", |it| it.call(|id| id.accept(&ConnParams::default()))),
    Operation::one_step("reject", |it| it.call(|id| id.reject(RejectReason::CONSUMER, &[]))),
    Operation::in_steps("take a REJ", |it| it.input(|world| world.receive(peer::withdrawal()))),
    Operation::in_steps("take the REQ again", |it| {
        it.input(|world| world.receive(peer::request()))
    }),
];

const ACCEPTED: &[Operation<Subject>] = &[
    Operation::in_steps("take an RTU", |it| it.input(|world| world.receive(peer::confirmation()))),
    Operation::in_steps("take a DREQ", |it| it.input(|world| world.receive(peer::disconnection()))),
    Operation::in_steps("lose the peer", |it| {
        it.input(|world| world.cm.peer_died(peer::ENVELOPE.peer))
    }),
    Operation::one_step("notify", |it| it.call(IdRef::notify_established)),
    Operation::one_step("disconnect", |it| it.call(IdRef::disconnect)),
];

fn pairs(search: &mut Search, stage: Stage, own: &'static [Operation<Subject>]) {
    for reaction in REACTIONS {
        search.race_every(2, (stage, reaction), &[WAITERS, ANY_STAGE, own]);
    }
}

/// The manager counts its waiters.
fn triples(search: &mut Search) {
    for reaction in REACTIONS {
        search.race_every(3, (Stage::Bound, reaction), &[WAITERS]);
    }
    search.race_every(3, (Stage::Joining, Reaction::Nothing), &[&WAITERS[..2], &ANY_STAGE[..1]]);
}

/// The thread that drops a replaced handler lets go of the lock between two callbacks. A destroy
/// there ends the id by itself, and must wake a removal that waits. This takes many preemptions.
fn destroy_wakes_removal(search: &mut Search) {
    search.race_these((Stage::Bound, Reaction::ReplacesItself), WAITERS.iter().collect());
}
