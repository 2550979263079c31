//! Every pair of operations on the objects of one context.
//!
//! An object lives from the fetching of its event to the acknowledgement, no peer touches memory
//! that was taken back, a descriptor is readable exactly while it has events, and afterwards
//! everything can be destroyed in order.

use softcm_abi::{Access, MwType, QpMask, QpState, WrOpcode, ibv_qp_attr, ibv_srq_attr};
use softcm_sync::{Arc, BiasedGuard, Mutex};
use softcm_verbs::{
    AhId, Binding, Engine, Error, EventSource, KeyId, Op, ReceiveTarget, Result, SrqId, Target,
};

use super::host::{PEER, Process};
use super::rig::{DEVICE, REGION, Rig, address, make_ready, qp_spec, region_spec};
use crate::model::{Model, Search};
use crate::table::{Operation, Scene, answer};
use crate::watching::Unseen;

pub(super) const MODELS: &[Model] = &[
    Model::table("verbs-pairs-working", |search| pairs(search, Stage::Working)).bounded(4),
    Model::table("verbs-pairs-unused", |search| pairs(search, Stage::Unused)).bounded(4),
    Model::table("verbs-triples", triples).bounded(3),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// The QP can send and receive. Events wait for the QP and the SRQ, and on the channel.
    Working,
    /// The QP is gone, so the CQ can go too. The CQ has overrun, which is one more event.
    Unused,
}

struct Objects {
    rig: Arc<Rig>,
    srq: SrqId,
    ah: AhId,
    window: KeyId,
    /// Closing a context waits for no acknowledgement.
    is_closing: Unseen<bool>,
    /// What was created during the race, and how to destroy it.
    created: Unseen<Vec<Destroyer>>,
    /// The peer's lock, which lets one thread at a time use its slot.
    peers_engine: Mutex<()>,
}

type Destroyer = Box<dyn FnOnce(&Rig) -> Result<()> + Send>;

impl Objects {
    fn engine(&self) -> BiasedGuard<'_, Engine<Process>> {
        self.rig.device.lock()
    }

    fn assert_lives(&self, source: EventSource) {
        let mut engine = self.engine();
        let found = match source {
            EventSource::Cq(cq) => engine.poll_cq(cq, 0, drop).map(drop),
            EventSource::Qp(qp) => engine.query_qp(qp).map(drop),
            EventSource::Srq(srq) => engine.query_srq(srq).map(drop),
            EventSource::Device => Ok(()),
        };
        let is_gone = found == Err(Error::NoSuchObject);
        assert!(
            !is_gone || self.is_closing.with(|it| *it),
            "{source:?} went before its event's end"
        );
    }

    fn handle_cq_event(&self) -> Result<()> {
        let (cq, _) = self.engine().take_cq_event(self.rig.channel)?;
        self.assert_lives(EventSource::Cq(cq));
        self.rig.device.ack_cq_events(cq, 1);
        Ok(())
    }

    fn handle_async_event(&self) -> Result<()> {
        let source = self.engine().take_async_event(self.rig.context)?.source;
        self.acknowledge(source);
        Ok(())
    }

    fn acknowledge(&self, source: EventSource) {
        self.assert_lives(source);
        self.rig.device.ack_async_event(source);
    }

    /// For a call after which the program may use the region's memory for something else.
    fn ends_access<T: std::fmt::Debug>(&self, outcome: Result<T>) -> String {
        if outcome.is_ok() {
            // Two threads of the program may both do so.
            let _in_turn = self.engine();
            self.rig.exposed.buffers[0].reuse();
        }
        answer(outcome)
    }

    fn modify(&self, state: QpState) -> Result<QpState> {
        let attributes = ibv_qp_attr { qp_state: state as u32, ..Default::default() };
        self.engine().modify_qp(self.rig.qp, &attributes, QpMask::STATE.bits())
    }

    fn post(&self, opcode: WrOpcode, target: Target) -> String {
        answer(self.rig.post(opcode, target))
    }

    fn create<T: Send + 'static>(
        &self,
        create: impl FnOnce(&mut Engine<Process>, &Rig) -> Result<T>,
        destroy: fn(&Rig, T) -> Result<()>,
    ) -> String {
        let created = create(&mut self.engine(), &self.rig);
        let keep = |new| self.created.with(|all| all.push(Box::new(move |rig| destroy(rig, new))));
        answer(created.map(keep))
    }

    /// A QP that takes `count` messages from the SRQ, and is then destroyed.
    fn receive_through_srq(&self, count: u32) {
        let Self { rig, srq, .. } = self;
        let (qp, _) = self.engine().create_qp(qp_spec(rig.pd, rig.cq, Some(*srq))).unwrap();
        make_ready(&mut self.engine(), qp);
        for _ in 0..count {
            self.engine().post_recv(ReceiveTarget::Srq(*srq), 3, &[], None).unwrap();
            rig.receive(qp, Op::Send, &[]);
        }
        rig.device.destroy_qp(qp).unwrap();
    }
}

impl Scene for Objects {
    type Start = Stage;

    fn set_up(stage: Stage) -> Arc<Self> {
        let rig = Rig::new();
        let mut engine = rig.device.lock();
        let limited = ibv_srq_attr { max_wr: 2, max_sge: 1, srq_limit: 1 };
        let (srq, _) = engine.create_srq(rig.pd, limited, 0).unwrap();
        let ah = engine.create_ah(rig.pd, &address()).unwrap();
        let window = KeyId::of(engine.alloc_window(rig.pd, MwType::One).unwrap());
        let capacity =
            engine.resize_cq(rig.cq, if stage == Stage::Working { 8 } else { 1 }).unwrap();
        engine.arm_cq(rig.cq, false).unwrap();
        drop(engine);
        let (is_closing, created, peers_engine) = Default::default();
        let objects = Self { rig: rig.clone(), srq, ah, window, is_closing, created, peers_engine };
        if stage == Stage::Working {
            rig.receive_send();
            rig.make_ready_to_send();
            objects.receive_through_srq(1);
            objects.engine().post_recv(ReceiveTarget::Qp(rig.qp), 1, &[], None).unwrap();
        } else {
            rig.device.destroy_qp(rig.qp).unwrap();
            objects.receive_through_srq(capacity + 1);
        }
        assert!(rig.descriptor.is_readable() && rig.async_descriptor.is_readable());
        Arc::new(objects)
    }

    fn finish(&self) -> String {
        let rig = &*self.rig;
        let drain = |is_readable: bool, handle: fn(&Self) -> Result<()>| {
            let first = handle(self);
            assert!(is_readable || matches!(first, Err(Error::Empty | Error::NoSuchObject)));
            assert!(!is_readable || first != Err(Error::Empty), "an empty queue is readable");
            std::iter::from_fn(|| handle(self).ok()).count() + usize::from(first.is_ok())
        };
        let events = [
            drain(rig.descriptor.is_readable(), Self::handle_cq_event),
            drain(rig.async_descriptor.is_readable(), Self::handle_async_event),
        ];
        let (completions, seems_empty) = (self.engine().cq_len(rig.cq), rig.backlog.is_empty());
        assert!(!seems_empty || completions == 0, "pollers cannot see a completion");
        let left = answer((events, completions, self.engine().inventory().len()));

        // A count of users that is wrong either way makes one of these fail or overflow.
        let destroy =
            |outcome| assert!(matches!(outcome, Ok(()) | Err(Error::NoSuchObject)), "{outcome:?}");
        self.created.with(std::mem::take).into_iter().for_each(|created| destroy(created(rig)));
        destroy(rig.device.destroy_qp(rig.qp));
        destroy(rig.device.destroy_srq(self.srq));
        destroy(rig.device.destroy_cq(rig.cq));
        let mut engine = rig.device.lock_if_idle().expect("pollers still stand back for somebody");
        assert_eq!(engine.query_qp(rig.qp).err(), Some(Error::NoSuchObject));
        destroy(engine.destroy_channel(rig.channel));
        destroy(engine.destroy_ah(self.ah));
        destroy(engine.dealloc_window(self.window));
        destroy(engine.deregister(KeyId::of(rig.key)));
        destroy(engine.dealloc_pd(rig.pd));
        assert!(engine.inventory().len() <= 1, "more than the context is left");
        assert!(!rig.write_from_peer(), "a key is still published");
        left
    }
}

/// The calls that wait for acknowledgements, and the threads that give them.
const WAITERS: &[Operation<Objects>] = &[
    Operation::in_steps("handle a completion event", |it| answer(it.handle_cq_event())),
    Operation::in_steps("handle two async events", |it| {
        // Both are fetched first, so the first acknowledgement may wake the other's destroyer.
        let fetched = [(); 2].map(|()| it.engine().take_async_event(it.rig.context));
        answer(fetched.map(|event| event.map(|event| it.acknowledge(event.source))))
    }),
    Operation::in_steps("destroy the CQ", |it| answer(it.rig.device.destroy_cq(it.rig.cq))),
    Operation::in_steps("destroy the SRQ", |it| answer(it.rig.device.destroy_srq(it.srq))),
];

const ANY_STAGE: &[Operation<Objects>] = &[
    Operation::one_step("close the context", |it| {
        it.is_closing.with(|is_closing| *is_closing = true);
        let closed = it.engine().close(it.rig.context);
        it.ends_access(closed)
    }),
    Operation::one_step("remove the device", |it| {
        it.engine().remove_device(DEVICE);
        it.ends_access(Ok(()))
    }),
    Operation::one_step("free the PD", |it| answer(it.engine().dealloc_pd(it.rig.pd))),
    Operation::one_step("destroy the channel", |it| {
        answer(it.engine().destroy_channel(it.rig.channel))
    }),
    Operation::one_step("destroy the AH", |it| answer(it.engine().destroy_ah(it.ah))),
    Operation::one_step("arm", |it| answer(it.engine().arm_cq(it.rig.cq, false))),
    Operation::one_step("resize", |it| answer(it.engine().resize_cq(it.rig.cq, 16))),
    Operation::in_steps("poll", |it| {
        let Rig { device, backlog, cq, .. } = &*it.rig;
        let engine = if backlog.is_empty() { device.lock_if_idle() } else { Some(device.lock()) };
        answer(engine.map(|mut engine| engine.poll_cq(*cq, 16, drop)))
    }),
    Operation::one_step("post to the SRQ", |it| {
        answer(it.engine().post_recv(ReceiveTarget::Srq(it.srq), 3, &[], None))
    }),
    Operation::one_step("create a QP", |it| {
        it.create(
            |engine, rig| engine.create_qp(qp_spec(rig.pd, rig.cq, Some(it.srq))),
            |rig, (qp, _)| rig.device.destroy_qp(qp),
        )
    }),
    Operation::one_step("create a CQ", |it| {
        it.create(
            |engine, rig| engine.create_cq(rig.context, 1, Some(rig.channel), 0),
            |rig, (cq, ..)| rig.device.destroy_cq(cq),
        )
    }),
];

const WORKING: &[Operation<Objects>] = &[
    Operation::in_steps("destroy the QP", |it| it.ends_access(it.rig.device.destroy_qp(it.rig.qp))),
    Operation::one_step("fail the QP", |it| it.ends_access(it.modify(QpState::Err))),
    Operation::one_step("reset the QP", |it| it.ends_access(it.modify(QpState::Reset))),
    Operation::one_step("post a receive", |it| {
        answer(it.engine().post_recv(ReceiveTarget::Qp(it.rig.qp), 1, &[], None))
    }),
    Operation::one_step("post a send", |it| it.post(WrOpcode::Send, Target::None)),
    Operation::one_step("take a send", |it| answer(it.rig.receive_send())),
    Operation::one_step("take a write", |it| answer(it.rig.receive_write())),
    Operation::in_steps("be written directly", |it| {
        let _peers_engine = it.peers_engine.lock();
        answer(it.rig.write_from_peer())
    }),
    Operation::one_step("lose the peer", |it| answer(it.engine().peer_died(PEER))),
    Operation::one_step("deregister", |it| {
        let deregistered = it.engine().deregister(KeyId::of(it.rig.key));
        it.ends_access(deregistered)
    }),
    Operation::one_step("register again for local use", |it| {
        let spec = region_spec(it.rig.pd, Access::LOCAL_WRITE);
        let changed = it.engine().reregister(KeyId::of(it.rig.key), spec);
        it.ends_access(changed)
    }),
    Operation::one_step("bind the window", |it| {
        let (address, length, access) = (REGION.address(), REGION.length(), Access::REMOTE_READ);
        let (window, region_key) = (it.window, it.rig.key);
        let binding = Binding { window, new_key: 1, region_key, address, length, access };
        it.post(WrOpcode::BindMw, Target::Window(Box::new(binding)))
    }),
    Operation::one_step("free the window", |it| answer(it.engine().dealloc_window(it.window))),
];

fn pairs(search: &mut Search, stage: Stage) {
    let own = if stage == Stage::Working { WORKING } else { &[] };
    search.race_every(2, stage, &[WAITERS, ANY_STAGE, own]);
}

/// Destroyers share one condition variable, and threads that queue for the lock are counted.
fn triples(search: &mut Search) {
    search.race_every(3, Stage::Unused, &[WAITERS]);
}
