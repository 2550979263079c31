//! Ids and event channels: their commands, states and events.

use crate::Lab;
use crate::places::{IdPlace, Subject};
use smallvec::SmallVec;
use softcm_abi::EventKind;
use softcm_cm_core::host::{Attempt, Command, Observation};
use softcm_cm_core::{Errno, HandshakeState, IdInfo, IdNumber, IdState, Result};
use softcm_hooks::Address;
use softcm_lab::fault::{Action, Point};
use softcm_lab::names::{Call, Step};
use softcm_lab::trace::{Entry, Layer, Object, ObjectKind, Queue, Way};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;

/// The latest about an id.
#[derive(Default)]
pub(crate) struct Known {
    latest: Shown,
    pub(crate) place: IdPlace,
    /// `None` until the program has the id. A request's is made before it is fetched.
    recorded: Option<Shown>,
}

#[derive(Clone, Copy, Default)]
struct Shown {
    state: Option<IdState>,
    handshake: Option<HandshakeState>,
    comm_ids: Option<(u32, u32)>,
    /// With its port space.
    port: Option<(u16, u16)>,
}

/// An event that a thread has taken from its channel.
#[derive(Clone, Copy)]
struct Fetch {
    id: Object,
    listener: Option<Object>,
    event: EventKind,
    status: i32,
}

thread_local! {
   /// The calls of librdmacm's that the thread is in, innermost last. With no destructor, this works
/// to the very end of a thread.
static WRAPPED: RefCell<ManuallyDrop<SmallVec<[Wrapped; 4]>>> = RefCell::default();
   static FETCH: Cell<Option<Fetch>> = const { Cell::new(None) };
   /// What a rule has made of the lookup that the thread's command starts.
   static LOOKUP: Cell<Result<()>> = const { Cell::new(Ok(())) };
   }

#[derive(Clone, Copy)]
struct Wrapped {
    call: Call,
    /// The checker has been told that it may block.
    is_waiting: bool,
}

fn wrapped_call() -> Option<Call> {
    WRAPPED.with_borrow(|calls| Some(calls.last()?.call))
}

fn id_object(id: IdNumber) -> Object {
    Object { kind: ObjectKind::Id, number: id.0 }
}

pub(crate) fn channel_object(number: u64) -> Object {
    Object { kind: ObjectKind::EventChannel, number }
}

fn call_behind(command: Command) -> Option<Call> {
    Some(match command {
        Command::CreateId => Call::CreateId,
        Command::DestroyId => Call::DestroyId,
        Command::Bind | Command::BindIp => Call::BindAddr,
        Command::ResolveAddr | Command::ResolveIp => Call::ResolveAddr,
        Command::ResolveRoute => Call::ResolveRoute,
        Command::Listen => Call::Listen,
        Command::Connect => Call::Connect,
        Command::Accept => Call::Accept,
        Command::Establish => Call::Establish,
        Command::Reject => Call::Reject,
        Command::Disconnect => Call::Disconnect,
        Command::Notify => Call::Notify,
        Command::SetOption => Call::SetOption,
        Command::InitQpAttr => Call::InitQpAttr,
        Command::MigrateId => Call::MigrateId,
        Command::JoinMcast | Command::JoinIpMcast => Call::JoinMulticast,
        Command::QueryRoute
        | Command::GetEvent
        | Command::GetOption
        | Command::LeaveMcast
        | Command::Query
        | Command::ResolveIbService
        | Command::WriteCmEvent => return None,
    })
}

impl Lab {
    pub(crate) fn enter_wrapped(&self, call: Call, id: Address) {
        if call == Call::DestroyId {
            self.forget(id);
        }
        WRAPPED.with_borrow_mut(|calls| calls.push(Wrapped { call, is_waiting: false }));
    }

    pub(crate) fn leave_wrapped(&self) {
        if WRAPPED.with_borrow_mut(|calls| calls.pop()).is_some_and(|left| left.is_waiting) {
            self.record(Entry::Resumed);
        }
    }

    pub(crate) fn admit_step(&'static self, attempt: Attempt<'_>) -> Result<()> {
        let is_admitted = match attempt {
            Attempt::Command { command, id } => {
                return call_behind(command).map_or(Ok(()), |call| self.admit_call(call, id));
            }
            Attempt::MadeUp { envelope, mad } => self.admit_made_up(envelope, mad),
            Attempt::TimewaitExit { id } => {
                let point = Point::Event(EventKind::TimewaitExit);
                let drops = self.reach(point, Subject::Object(Some(id_object(id))), |_, rule| {
                    rule.action == Action::Drop
                });
                drops.iter().for_each(|firing| self.fire(firing, Some(id_object(id)), (0, 0)));
                drops.is_empty()
            }
        };
        if is_admitted { Ok(()) } else { Err(Errno(libc::ECANCELED)) }
    }

    fn admit_call(&'static self, call: Call, id: Option<IdNumber>) -> Result<()> {
        let object = id.map(id_object);
        if call == Call::DestroyId {
            // No action that fits this call makes it fail.
            let _ = self.pass(Point::Call(call), object);
        }
        if let Some((id, object)) = id.zip(object) {
            match call {
                // Notes show where a port was taken, a backlog set and a request made.
                Call::BindAddr | Call::ResolveAddr | Call::Listen | Call::Connect => {
                    self.record_call(Entry::Command { call, object })
                }
                _ => self.record(Entry::Command { call, object }),
            }
            if wrapped_call() == Some(call) && matches!(call, Call::DestroyId | Call::MigrateId) {
                let is_waiting = self.note_waiting(call, object);
                WRAPPED.with_borrow_mut(|calls| {
                    calls.last_mut().map(|inner| inner.is_waiting = is_waiting)
                });
            }
            if call == Call::DestroyId {
                self.ids.lock().remove(&id);
                self.record(Entry::Destroyed { object });
                return Ok(());
            }
        }
        if call != Call::DestroyId {
            self.pass(Point::Call(call), object)?;
        }
        let step = match call {
            Call::ResolveAddr => Step::ResolveAddr,
            Call::ResolveRoute => Step::ResolveRoute,
            _ => return Ok(()),
        };
        LOOKUP.set(self.pass(Point::Step(step), object).map(drop));
        Ok(())
    }

    /// How the lookup that this thread is starting must end.
    pub(crate) fn lookup(&self) -> Result<()> {
        LOOKUP.replace(Ok(()))
    }

    pub(crate) fn observe(&'static self, observation: Observation<'_>) {
        match observation {
            Observation::Changed(info) => self.note_change(info),
            Observation::Spawned { child, .. } => drop(self.ids.lock().entry(child).or_default()),
            Observation::Event { id, kind: EventKind::DeviceRemoval, .. } => {
                self.record(Entry::Queued { id: id_object(id), event: EventKind::DeviceRemoval });
            }
            Observation::RequestDropped { listener, backlog } if self.checks() => {
                self.explain_dropped_request(id_object(listener), backlog)
            }
            Observation::Event { .. } | Observation::RequestDropped { .. } => {}
            // Its device was removed or its channel closed, and the program has yet to destroy it.
            Observation::Destroyed { id } => self.update(id, |known| {
                known.latest.handshake = known.latest.handshake.and(Some(HandshakeState::Idle));
            }),
            Observation::MadeUp { mad, .. } => self.note_message(Way::Received, &mad.to_bytes()),
            Observation::Command { channel, command, id, result, refusal } => {
                self.note_result(channel_object(channel), command, id, result);
                if let Some((call, refusal)) =
                    call_behind(command).zip(refusal).filter(|_| self.checks())
                {
                    self.explain_command(call, id.map(id_object), refusal);
                }
            }
            Observation::Fetched { channel, id, child, kind, status } => {
                if let Some(child) = child {
                    self.introduce(child, channel_object(channel), Some(id_object(id)));
                }
                let (id, listener) =
                    (id_object(child.unwrap_or(id)), child.and(Some(id_object(id))));
                FETCH.set(Some(Fetch { id, listener, event: kind, status }));
            }
        }
    }

    fn note_result(
        &'static self,
        channel: Object,
        command: Command,
        id: Option<IdNumber>,
        result: Result<()>,
    ) {
        match (call_behind(command), id, result) {
            (Some(call), _, Err(Errno(errno))) => {
                self.record_call(Entry::Failed { call, object: id.map(id_object), errno });
            }
            (Some(Call::CreateId), Some(id), _) => self.introduce(id, channel, None),
            (Some(Call::MigrateId), Some(id), _) => {
                self.record(Entry::Migrated { id: id_object(id), channel });
            }
            // With librdmacm out of sight, so is the acknowledgement.
            (None, ..) if wrapped_call() != Some(Call::GetCmEvent) => {
                if let Some((_, object)) = FETCH.take().map(|fetch| self.note_event(fetch)) {
                    self.tell_checker(Entry::Acked { object, queue: Queue::Cm, count: 1 });
                }
            }
            _ => {}
        }
    }

    /// `rdma_get_cm_event` is returning this thread's latest event, which librdmacm may have turned
    /// into another. Gives its id, and the id that it counts against.
    pub(crate) fn event_returned(
        &'static self,
        event: EventKind,
        status: i32,
    ) -> Option<(Object, Object)> {
        FETCH.take().map(|fetch| self.note_event(Fetch { event, status, ..fetch }))
    }

    fn note_event(&'static self, Fetch { id, listener, event, status }: Fetch) -> (Object, Object) {
        self.record_call(Entry::Event { id, event, status, listener });
        // No action that fits an event makes it fail.
        let _ = self.pass(Point::Event(event), Some(id));
        (id, listener.unwrap_or(id))
    }

    fn introduce(&self, id: IdNumber, channel: Object, listener: Option<Object>) {
        let (object, uses) = (id_object(id), vec![channel]);
        self.record_call(Entry::Created { object, uses, device: None, fd: None, listener });
        self.ids.lock().entry(id).or_default();
        let idle = Shown { state: Some(IdState::Idle), ..Shown::default() };
        self.update(id, |known| known.recorded = Some(idle));
    }

    fn note_change(&self, info: &IdInfo) {
        let comm_ids = info.comm_ids.map(|(local, remote)| (local.0, remote.0));
        let port = info.source.and_then(|source| Some(source.socket_addr()?.port()));
        let port = port.filter(|port| *port != 0).map(|port| (port, info.port_space as u16));
        let latest = Shown { state: Some(info.state), handshake: info.handshake, comm_ids, port };
        self.update(info.number, |known| (known.latest, known.place) = (latest, IdPlace::of(info)));
    }

    fn update(&self, id: IdNumber, change: impl FnOnce(&mut Known)) {
        let (mut ids, object) = (self.ids.lock(), id_object(id));
        let Some(known) = ids.get_mut(&id) else { return };
        change(known);
        let Some(before) = known.recorded.as_mut().map(|old| std::mem::replace(old, known.latest))
        else {
            return;
        };
        let now = known.latest;
        let show =
            |layer, state: &str| self.record(Entry::State { object, layer, state: state.into() });
        if let Some((local, remote)) = now.comm_ids.filter(|_| now.comm_ids != before.comm_ids) {
            self.record(Entry::Linked { id: object, local, remote });
        }
        if let Some((port, space)) = now.port.filter(|_| now.port != before.port && self.checks()) {
            self.record(Entry::Bound { id: object, port, space });
        }
        if let Some(state) = now.state.filter(|_| now.state != before.state) {
            show(Layer::Rdma, state.name());
        }
        if let Some(state) = now.handshake.filter(|_| now.handshake != before.handshake) {
            show(Layer::Cm, state.name());
        }
    }
}
