//! Ids and event channels: their commands, states and events.

use super::{Lab, Waiting};
use softcm_abi::EventKind;
use softcm_cm_core::host::{Attempt, Observation};
use softcm_cm_core::{Errno, HandshakeState, IdInfo, IdNumber, IdState, Result};
use softcm_lab::fault::{Action, Point};
use softcm_lab::names::{Call, Step};
use softcm_lab::trace::{Entry, Layer, Object, ObjectKind, Queue, Way};
use std::cell::Cell;

/// The latest about an id.
#[derive(Default)]
pub(super) struct Known {
    latest: Shown,
    /// `None` until the program has the id. A request's is made before it is fetched.
    recorded: Option<Shown>,
}

#[derive(Clone, Copy, Default)]
struct Shown {
    state: Option<IdState>,
    handshake: Option<HandshakeState>,
    comm_ids: Option<(u32, u32)>,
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
    /// The call of librdmacm's that the thread is in, where that is seen.
    static WRAPPED: Cell<Option<Call>> = const { Cell::new(None) };
    static FETCH: Cell<Option<Fetch>> = const { Cell::new(None) };
    /// What a rule has made of the lookup that the thread's command starts.
    static LOOKUP: Cell<Result<()>> = const { Cell::new(Ok(())) };
    /// That call, if it may block. With no destructor, this works to the very end of a thread.
    static WAITING: Cell<Option<std::mem::ManuallyDrop<Waiting>>> = const { Cell::new(None) };
}

/// While this lasts, the thread is in one of the librdmacm calls that the library wraps.
pub struct Wrapped {
    outer: (Option<Call>, Option<std::mem::ManuallyDrop<Waiting>>),
}

impl Wrapped {
    pub fn enter(call: Call) -> Self {
        Self { outer: (WRAPPED.replace(Some(call)), WAITING.take()) }
    }
}

impl Drop for Wrapped {
    fn drop(&mut self) {
        WRAPPED.set(self.outer.0);
        drop(WAITING.replace(self.outer.1.take()).map(std::mem::ManuallyDrop::into_inner));
    }
}

fn id_object(id: IdNumber) -> Object {
    Object { kind: ObjectKind::Id, number: id.0 }
}

pub(super) fn channel_object(number: u64) -> Object {
    Object { kind: ObjectKind::EventChannel, number }
}

fn call_behind(command: &str) -> Option<Call> {
    Some(match command {
        "CREATE_ID" => Call::CreateId,
        "DESTROY_ID" => Call::DestroyId,
        "BIND" | "BIND_IP" => Call::BindAddr,
        "RESOLVE_ADDR" | "RESOLVE_IP" => Call::ResolveAddr,
        "RESOLVE_ROUTE" => Call::ResolveRoute,
        "LISTEN" => Call::Listen,
        "CONNECT" => Call::Connect,
        "ACCEPT" => Call::Accept,
        "ESTABLISH" => Call::Establish,
        "REJECT" => Call::Reject,
        "DISCONNECT" => Call::Disconnect,
        "NOTIFY" => Call::Notify,
        "SET_OPTION" => Call::SetOption,
        "INIT_QP_ATTR" => Call::InitQpAttr,
        "MIGRATE_ID" => Call::MigrateId,
        "JOIN_MCAST" | "JOIN_IP_MCAST" => Call::JoinMulticast,
        _ => return None,
    })
}

impl Lab {
    pub(crate) fn admit(&'static self, attempt: Attempt<'_>) -> Result<()> {
        let is_admitted = match attempt {
            Attempt::Command { name, id } => {
                return call_behind(name).map_or(Ok(()), |call| self.admit_call(call, id));
            }
            Attempt::MadeUp { envelope, mad } => self.admit_made_up(envelope, mad),
            Attempt::TimewaitExit { id } => {
                let point = Point::Event(EventKind::TimewaitExit);
                let drops = self.schedule.reach(point, |_, rule| rule.action == Action::Drop);
                drops.iter().for_each(|firing| self.fire(firing, Some(id_object(id)), (0, 0)));
                drops.is_empty()
            }
        };
        if is_admitted { Ok(()) } else { Err(Errno(libc::ECANCELED)) }
    }

    fn admit_call(&'static self, call: Call, id: Option<IdNumber>) -> Result<()> {
        let object = id.map(id_object);
        if let Some((id, object)) = id.zip(object) {
            self.record(Entry::Command { call, object });
            if WRAPPED.get() == Some(call) && matches!(call, Call::DestroyId | Call::MigrateId) {
                WAITING.set(self.waiting(call, object).map(std::mem::ManuallyDrop::new));
            }
            if call == Call::DestroyId {
                self.ids.lock().remove(&id);
                self.record(Entry::Destroyed { object });
                return Ok(());
            }
        }
        self.pass(Point::Call(call), object)?;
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

    pub(crate) fn observe(&self, observation: Observation<'_>) {
        match observation {
            Observation::Changed(info) => self.note_change(info),
            Observation::Spawned { child, .. } => drop(self.ids.lock().entry(child).or_default()),
            Observation::Event { id, kind: EventKind::DeviceRemoval, .. } => {
                self.record(Entry::Queued { id: id_object(id), event: EventKind::DeviceRemoval });
            }
            Observation::Event { .. } => {}
            // Its device was removed or its channel closed, and the program has yet to destroy it.
            Observation::Destroyed { id } => self.update(id, |known| {
                known.latest.handshake = known.latest.handshake.and(Some(HandshakeState::Idle));
            }),
            Observation::MadeUp { mad, .. } => self.note_message(Way::Received, &mad.to_bytes()),
            Observation::Command { channel, name, id, result } => {
                self.note_result(channel_object(channel), name, id, result);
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

    fn note_result(&self, channel: Object, name: &str, id: Option<IdNumber>, result: Result<()>) {
        match (call_behind(name), id, result) {
            (Some(call), _, Err(Errno(errno))) => {
                self.record_call(Entry::Failed { call, object: id.map(id_object), errno });
            }
            (Some(Call::CreateId), Some(id), _) => self.introduce(id, channel, None),
            (Some(Call::MigrateId), Some(id), _) => {
                self.record(Entry::Migrated { id: id_object(id), channel });
            }
            // With librdmacm out of sight, so is the acknowledgement.
            (None, ..) if WRAPPED.get() != Some(Call::GetCmEvent) => {
                if let Some((_, object)) = FETCH.take().map(|fetch| self.note_event(fetch)) {
                    self.tell_checker(Entry::Acked { object, queue: Queue::Cm, count: 1 });
                }
            }
            _ => {}
        }
    }

    /// `rdma_get_cm_event` is returning this thread's latest event, which librdmacm may have turned
    /// into another. Gives its id, and the id that it counts against.
    pub fn event_returned(&self, event: EventKind, status: i32) -> Option<(Object, Object)> {
        FETCH.take().map(|fetch| self.note_event(Fetch { event, status, ..fetch }))
    }

    fn note_event(&self, Fetch { id, listener, event, status }: Fetch) -> (Object, Object) {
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
        let latest = Shown { state: Some(info.state), handshake: info.handshake, comm_ids };
        self.update(info.number, |known| known.latest = latest);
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
        if let Some(state) = now.state.filter(|_| now.state != before.state) {
            show(Layer::Rdma, state.name());
        }
        if let Some(state) = now.handshake.filter(|_| now.handshake != before.handshake) {
            show(Layer::Cm, state.name());
        }
    }
}
