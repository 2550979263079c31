//! Every pair of operations on a handle and on its channels, at each stage of the handle's life.
//!
//! The handle starts in the first channel. A second handle, the *bystander*, starts in the other.
//! Afterwards each event was fetched once and in order, or went with its handle, every count is
//! exact, every handle that was given out works, and nothing is left.

use softcm_cm_core::{
    ConnParams, Event, EventKind, IdNumber, PortSpace, QpType, RejectReason, Result,
};
use softcm_sync::Arc;
use softcm_ucma_shim::{Channel, GroupHandle, Handle};

use super::world::{ADDRESS, CHILD_TAG, DEVICE, GROUP, PATIENCE, PORT, Parts, TAG, World};
use super::{peer, raw};
use crate::model::{Model, Search};
use crate::table::{Operation, Scene, answer};
use crate::watching::Unseen;

pub(super) const MODELS: &[Model] = &[
    Model::table("handle-pairs-bound", |search| pairs(search, Stage::Bound, BOUND)).bounded(4),
    Model::table("handle-pairs-listening", |search| pairs(search, Stage::Listening, LISTENING))
        .bounded(4),
    Model::table("handle-pairs-requested", |search| pairs(search, Stage::Requested, REQUESTED))
        .bounded(4),
    Model::table("handle-pairs-accepted", |search| pairs(search, Stage::Accepted, ACCEPTED))
        .bounded(4),
    Model::table("handle-pairs-connecting", |search| pairs(search, Stage::Connecting, CONNECTING))
        .bounded(4),
    Model::table("handle-pairs-joined", |search| pairs(search, Stage::Joined, JOINED)).bounded(4),
    Model::table("handle-triples-users", triples_of_users).bounded(4),
    Model::table("handle-triples-moves", triples_of_moves).bounded(3),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// One event has been fetched, and two are queued.
    Bound,
    /// A request is queued.
    Listening,
    /// It is a request's child, with no tag yet.
    Requested,
    Accepted,
    /// The reply's event is queued.
    Connecting,
    /// The join's event is queued.
    Joined,
}

/// What the program has been told.
#[derive(Default)]
struct Told {
    /// The handle's count of events, from the one destroy that succeeded.
    final_count: Option<u32>,
    events_written: usize,
    /// Each handle that was given out during the race, and its channel's number.
    handles: Vec<(Handle, u64)>,
    /// The bystander's.
    groups: Vec<GroupHandle>,
    /// The numbers of the channels that were closed.
    closed: Vec<u64>,
}

struct Subject {
    world: World,
    stage: Stage,
    handle: Handle,
    id: IdNumber,
    bystander: Handle,
    group: Option<GroupHandle>,
    told: Unseen<Told>,
}

impl Subject {
    fn fetch(&self, channel: &Channel) -> Result<(u64, EventKind)> {
        let delivery = channel.get_event()?;
        if let Event::ConnectRequest { child, .. } = delivery.event {
            self.told.with(|told| told.handles.push((child, channel.number())));
        }
        Ok((delivery.uid, delivery.event.kind()))
    }

    fn destroy(&self, channel: &Channel) -> String {
        // A handle that is on its way to another channel, or to its end, may give either error.
        let count = channel.destroy_id(self.handle).ok();
        if let Some(count) = count {
            assert!(self.world.is_destroyed(self.id), "the id outlived its handle");
            let earlier = self.told.with(|told| told.final_count.replace(count));
            assert_eq!(earlier, None, "two threads destroyed one handle");
        }
        answer(count)
    }

    fn close(&self, channel: &Channel) -> String {
        channel.close();
        answer(self.told.with(|told| told.closed.push(channel.number())))
    }

    /// Which error a command gives depends on how far a rival has got.
    fn command<T: std::fmt::Debug>(
        &self,
        run: impl FnOnce(&Channel, Handle) -> Result<T>,
    ) -> String {
        answer(run(&self.world.first, self.handle).ok())
    }

    fn assert_given_handles_work(&self) {
        let Self { world, told, .. } = self;
        let (handles, closed) = told.with(|told| (told.handles.clone(), told.closed.clone()));
        let live = world.ucma.snapshot();
        assert!(
            live.iter().all(|it| !closed.contains(&it.channel)),
            "a closed channel has a handle"
        );
        for (handle, channel) in handles.into_iter().filter(|it| !closed.contains(&it.1)) {
            let is_it = live.iter().any(|it| (it.handle, it.channel) == (handle, channel));
            assert!(is_it, "{handle:?} was given out, and names nothing");
        }
        if live.iter().any(|it| it.handle == self.bystander && !it.removed) {
            for group in told.with(|told| told.groups.clone()) {
                let left = world.first.leave(group).or_else(|_| world.second.leave(group));
                assert!(left.is_ok(), "{group:?} was given out, and names nothing");
            }
        }
    }

    fn assert_events_exact(&self) {
        let Self { world, id, told, .. } = self;
        let own = |&(_, number, kind): &(u64, _, _)| (number == *id).then_some(kind);
        let mut fetched: Vec<_> =
            world.records.with(|it| it.fetched.iter().filter_map(own).collect());
        let (final_count, written) = told.with(|told| (told.final_count, told.events_written));
        let live = world.ucma.snapshot().into_iter().find(|info| info.id == *id);
        let count = final_count.or(live.as_ref().map(|info| info.reported));
        assert!(count.is_none_or(|count| count as usize == fetched.len()), "{count:?} is wrong");

        let all = fetched.len();
        fetched.retain(|kind| *kind != EventKind::User);
        let raised = world.raised_on(*id);
        let mut in_order = raised.iter();
        assert!(
            fetched.iter().all(|kind| in_order.any(|it| it == kind)),
            "{fetched:?} of {raised:?}"
        );
        // Without a tag, or after leaving a group, events are dropped.
        if live.is_some() && !matches!(self.stage, Stage::Requested | Stage::Joined) {
            assert_eq!((&fetched, all), (&raised, raised.len() + written), "an event was lost");
        }
    }
}

fn set_up_handle(world: &Parts, stage: Stage) -> Handle {
    let Parts { first, cm, .. } = world;
    match stage {
        Stage::Bound => {
            let handle = world.bound(PortSpace::Tcp);
            (0..3).for_each(|_| cm.address_changed(DEVICE.id));
            first.get_event().unwrap();
            handle
        }
        Stage::Listening => {
            let handle = world.listener();
            world.receive(peer::request());
            handle
        }
        Stage::Requested | Stage::Accepted => {
            let (listener, child) = (Handle(0), world.child());
            first.destroy_id(listener).unwrap();
            if stage == Stage::Accepted {
                first.accept(child, CHILD_TAG, &ConnParams::default()).unwrap();
            }
            child
        }
        Stage::Connecting => {
            let handle = world.idle(PortSpace::Tcp);
            first.resolve_addr(handle, None, (peer::ADDRESS, PORT), PATIENCE).unwrap();
            cm.run_pending();
            first.resolve_route(handle, PATIENCE).unwrap();
            cm.run_pending();
            first.connect(handle, &ConnParams::default()).unwrap();
            world.receive(peer::reply());
            handle
        }
        Stage::Joined => world.bound(PortSpace::Udp),
    }
}

impl Scene for Subject {
    type Start = Stage;

    fn set_up(stage: Stage) -> Arc<Self> {
        let world = Parts::new();
        let handle = set_up_handle(&world, stage);
        let id = world.first.query(handle).unwrap().number;
        let bystander = world.second.create_id(TAG + 10, PortSpace::Udp, QpType::UD).unwrap();
        let group = (stage == Stage::Joined).then(|| {
            world.second.bind(bystander, (ADDRESS, 0)).unwrap();
            let group = world.first.join(handle, TAG, GROUP).unwrap();
            world.cm.run_pending();
            group
        });
        Arc::new(Self { world, stage, handle, id, bystander, group, told: Unseen::default() })
    }

    fn finish(&self) -> String {
        let world = &self.world;
        world.cm.run_pending();
        world.assert_sleepers_woken();
        let events = [&world.first, &world.second]
            .map(|channel| std::iter::from_fn(|| self.fetch(channel).ok()).collect::<Vec<_>>());
        self.assert_events_exact();
        self.assert_given_handles_work();
        // A new handle's number depends on when an old one's was freed.
        let mut places: Vec<_> =
            world.ucma.snapshot().iter().map(|it| (it.uid, it.channel)).collect();
        places.sort_unstable();
        let left = answer((events, places, world.sent()));
        world.assert_nothing_left();
        left
    }
}

/// A command, and what must wait for commands.
const USERS: &[Operation<Subject>] = &[
    Operation::one_step("command", |it| {
        it.command(|channel, handle| raw::downcall(channel, handle, &it.world.log))
    }),
    Operation::one_step("destroy", |it| it.destroy(&it.world.first)),
    Operation::in_steps("close", |it| it.close(&it.world.first)),
    Operation::in_steps("remove the device", |it| {
        it.world.unplug();
        assert!(it.world.is_destroyed(it.id), "the id outlived its device");
        answer(assert!(it.world.first.query(it.handle).is_err(), "a removed handle works"))
    }),
];

const MOVES: &[Operation<Subject>] = &[
    Operation::one_step("migrate", |it| {
        it.command(|channel, handle| it.world.second.migrate_id(handle, channel))
    }),
    Operation::one_step("migrate back", |it| {
        answer(it.world.first.migrate_id(it.handle, &it.world.second).ok())
    }),
    Operation::one_step("migrate the bystander", |it| {
        answer(it.world.first.migrate_id(it.bystander, &it.world.second).ok())
    }),
    Operation::one_step("fetch", |it| answer(it.fetch(&it.world.first))),
    Operation::one_step("destroy in the second", |it| it.destroy(&it.world.second)),
    Operation::in_steps("close the second", |it| it.close(&it.world.second)),
];

const ANY_STAGE: &[Operation<Subject>] = &[
    Operation::one_step("fetch from the second", |it| answer(it.fetch(&it.world.second))),
    Operation::one_step("migrate in place", |it| {
        it.command(|channel, handle| channel.migrate_id(handle, channel))
    }),
    Operation::one_step("create", |it| {
        let channel = &it.world.first;
        let created = channel.create_id(TAG + 20, PortSpace::Tcp, QpType::RC);
        answer(created.map(|new| it.told.with(|told| told.handles.push((new, channel.number())))))
    }),
    Operation::one_step("write an event", |it| {
        it.command(|channel, handle| {
            channel.write_event(handle, 0, 0)?;
            it.told.with(|told| told.events_written += 1);
            Ok(())
        })
    }),
    Operation::in_steps("change the address", |it| answer(it.world.cm.address_changed(DEVICE.id))),
];

const BOUND: &[Operation<Subject>] = &[
    Operation::one_step("listen", |it| it.command(|channel, handle| channel.listen(handle, 1))),
    Operation::in_steps("resolve", |it| {
        let peer = (peer::ADDRESS, PORT);
        it.command(|channel, handle| channel.resolve_addr(handle, None, peer, PATIENCE))
            + &answer(it.world.cm.run_pending())
    }),
    Operation::in_steps("take a REQ", |it| answer(it.world.receive(peer::request()))),
    Operation::in_steps("fail to create", |it| {
        answer(raw::create_and_fail_to_respond(&it.world.first, &it.world.log))
    }),
    Operation::in_steps("list the handles", |it| answer(it.world.ucma.snapshot().len())),
    Operation::one_step("open a channel", |it| {
        let channel = it.world.ucma.open_channel(());
        it.told
            .with(|told| assert!(!told.closed.contains(&channel.number()), "a number is shared"));
        it.close(&channel)
    }),
];

const LISTENING: &[Operation<Subject>] = &[
    Operation::in_steps("take another REQ", |it| answer(it.world.receive(peer::nth_request(1)))),
    Operation::in_steps("take a REJ", |it| answer(it.world.receive(peer::withdrawal()))),
];

const REQUESTED: &[Operation<Subject>] = &[
    Operation::one_step("accept", |it| {
        it.command(|channel, handle| channel.accept(handle, CHILD_TAG, &ConnParams::default()))
    }),
    Operation::one_step("reject", |it| {
        it.command(|channel, handle| channel.reject(handle, RejectReason::CONSUMER, &[]))
    }),
    Operation::in_steps("take a REJ", |it| answer(it.world.receive(peer::withdrawal()))),
];

const ACCEPTED: &[Operation<Subject>] = &[
    Operation::one_step("notify", |it| it.command(Channel::notify_established)),
    Operation::one_step("disconnect", |it| it.command(Channel::disconnect)),
    Operation::in_steps("take an RTU", |it| answer(it.world.receive(peer::confirmation()))),
    Operation::in_steps("take a DREQ", |it| answer(it.world.receive(peer::disconnection()))),
];

const CONNECTING: &[Operation<Subject>] = &[
    Operation::one_step("establish", |it| it.command(Channel::establish)),
    Operation::in_steps("take a REJ", |it| answer(it.world.receive(peer::rejection()))),
    Operation::in_steps("run timers", |it| answer(it.world.let_time_pass())),
];

const JOINED: &[Operation<Subject>] = &[
    Operation::in_steps("join", |it| {
        let joined = it.command(|channel, handle| channel.join(handle, TAG, GROUP));
        joined + &answer(it.world.cm.run_pending())
    }),
    Operation::one_step("join on the bystander", |it| {
        let joined = it.world.second.join(it.bystander, TAG, GROUP);
        answer(joined.map(|group| it.told.with(|told| told.groups.push(group))).is_ok())
    }),
    Operation::one_step("leave", |it| answer(it.world.first.leave(it.group.unwrap()).ok())),
];

fn pairs(search: &mut Search, stage: Stage, own: &'static [Operation<Subject>]) {
    search.race_every(2, stage, &[USERS, MOVES, ANY_STAGE, own]);
}

/// A handle counts the commands that are running on it.
fn triples_of_users(search: &mut Search) {
    search.race_every(3, Stage::Bound, &[USERS]);
}

fn triples_of_moves(search: &mut Search) {
    search.race_every(3, Stage::Listening, &[MOVES]);
}
