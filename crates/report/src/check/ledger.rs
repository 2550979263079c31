//! What one process has made, fetched and acknowledged.

use std::collections::{BTreeMap, HashSet};

use softcm_abi::EventKind;
use softcm_cm_core::HandshakeState;
use softcm_lab::cluster::{HostName, process_name};
use softcm_lab::fault::program_name;
use softcm_lab::names::Call;
use softcm_lab::trace::{
    Backtrace, Bug, Entry, Finding, Frame, Layer, Micros, Module, Object, ObjectKind, Queue, Record,
};

use super::state::State;
use super::threads::ThreadWatch;
use super::wakeups::Polling;

/// The time, thread and stack of a call.
#[derive(Clone, Debug, Default)]
pub(super) struct CallSite {
    pub(super) time: Micros,
    pub(super) tid: u32,
    pub(super) stack: Vec<u64>,
}

impl From<&Record> for CallSite {
    fn from(record: &Record) -> Self {
        Self { time: record.time, tid: record.tid, stack: record.stack.clone() }
    }
}

/// How many events of one queue were fetched and acknowledged for an object.
#[derive(Debug, Default)]
pub(super) struct EventCounts {
    pub(super) fetched: u64,
    pub(super) acked: u64,
    pub(super) last_fetch: CallSite,
    pub(super) last_event: Option<EventKind>,
}

/// What a program has done with an id, and which of the id's events it has fetched.
#[derive(Debug, Default)]
pub(super) struct IdHistory {
    pub(super) listens: bool,
    /// The event that ended its latest attempt or connection; `None` if the program rejected it.
    pub(super) end: Option<(Option<EventKind>, CallSite)>,
    pub(super) called_disconnect: bool,
    pub(super) was_disconnected: bool,
    /// Its local communication id.
    pub(super) local_comm_id: u32,
    pub(super) removal_fetched: Option<CallSite>,
}

/// What is known of one object that the process made.
#[derive(Debug, Default)]
pub(super) struct TrackedObject {
    pub(super) made: CallSite,
    pub(super) uses: Vec<Object>,
    device: Option<String>,
    pub(super) fd: Option<i32>,
    pub(super) state: State,
    pub(super) event_counts: BTreeMap<Queue, EventCounts>,
    /// How often a CQ was armed. Each time allows one event.
    pub(super) arms: u64,
    pub(super) last_armed: CallSite,
    pub(super) history: IdHistory,
    /// When its device was removed.
    pub(super) device_removed: Option<Micros>,
    /// Destroyed, by a call that has yet to return.
    pub(super) being_destroyed: bool,
}

/// A call that a thread is inside, and that may block.
#[derive(Debug)]
pub(super) struct BlockingCall {
    pub(super) call: Call,
    pub(super) object: Object,
    pub(super) site: CallSite,
}

/// The objects and pending calls of one process, as its records describe them.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// Such as `rping (pid 70)`.
    name: String,
    pub(super) program: String,
    pub(super) items: BTreeMap<Object, TrackedObject>,
    /// By thread.
    pub(super) blocking: BTreeMap<u32, BlockingCall>,
    /// The latest command of each thread.
    pub(super) commands: BTreeMap<u32, (Call, Object)>,
    /// When the process called `exit`.
    pub(super) exited: Option<Micros>,
    pub(super) last_record: Micros,
    pub(super) last_destroy: Micros,
    pub(super) watch: ThreadWatch,
    pub(super) polling: Polling,
    /// So that a bug in a loop is reported once.
    pub(super) reported: HashSet<(Bug, Vec<u64>)>,
    modules: Vec<Module>,
}

impl Ledger {
    pub(super) fn new(pid: u32, command: &[String], host: Option<HostName>) -> Self {
        let program = program_name(command).to_owned();
        Self { name: process_name(&program, pid, host), program, ..Self::default() }
    }

    pub(super) fn apply(&mut self, record: &Record) {
        self.watch.note_activity(record.time);
        self.last_record = record.time;
        match &record.entry {
            Entry::Modules { modules } => self.modules.clone_from(modules),
            Entry::Created { object, uses, device, fd, .. } => {
                let (made, uses, device) = (record.into(), uses.clone(), device.clone());
                self.items.insert(
                    *object,
                    TrackedObject { made, uses, device, fd: *fd, ..TrackedObject::default() },
                );
            }
            Entry::Destroyed { object } => self.destroy(*object, record),
            Entry::Migrated { id, channel } => self.update(*id, |item| item.uses = vec![*channel]),
            Entry::Command { call, object } => {
                self.commands.insert(record.tid, (*call, *object));
                self.update(*object, |item| item.history.command(*call, record));
            }
            Entry::Failed { call, object: Some(object), .. } => {
                self.update(*object, |item| item.history.failure(*call));
            }
            Entry::Linked { id, local, .. } => {
                self.update(*id, |item| item.history.local_comm_id = *local)
            }
            Entry::State { object, state, layer: layer @ (Layer::Cm | Layer::Qp) } => {
                self.update(*object, |item| item.state = State::parse(*layer, state));
            }
            Entry::Queued { id, event: EventKind::DeviceRemoval } => {
                self.update(*id, |item| item.device_removed = Some(record.time));
            }
            Entry::Event { id, event, listener, .. } => {
                self.update(*id, |item| item.history.event(*event, record));
                self.count_fetch(listener.unwrap_or(*id), (Queue::Cm, 1), Some(*event), record);
            }
            Entry::Fetched { object, queue, count } => {
                self.count_fetch(*object, (*queue, *count), None, record)
            }
            Entry::Acked { object, queue, count } => self.update(*object, |item| {
                item.event_counts.entry(*queue).or_default().acked += u64::from(*count);
            }),
            Entry::Armed { cq, count } => self.update(*cq, |item| {
                item.arms += u64::from(*count);
                item.last_armed = record.into();
            }),
            Entry::DeviceRemoved { device } => {
                for item in self.items.values_mut() {
                    if item.device.as_ref() == Some(device) {
                        item.device_removed.get_or_insert(record.time);
                    }
                }
            }
            Entry::Waiting { call, object } => {
                let blocking = BlockingCall { call: *call, object: *object, site: record.into() };
                self.blocking.insert(record.tid, blocking);
            }
            Entry::Resumed => {
                if let Some(BlockingCall { object, .. }) = self.blocking.remove(&record.tid)
                    && self.items.get(&object).is_some_and(|item| item.being_destroyed)
                {
                    self.items.remove(&object);
                }
            }
            Entry::Exit { .. } => self.exited = Some(record.time),
            _ => {}
        }
    }

    fn update(&mut self, object: Object, change: impl FnOnce(&mut TrackedObject)) {
        self.items.get_mut(&object).map(change);
    }

    fn count_fetch(
        &mut self,
        object: Object,
        (queue, count): (Queue, u32),
        event: Option<EventKind>,
        record: &Record,
    ) {
        self.update(object, |item| {
            let counts = item.event_counts.entry(queue).or_default();
            counts.fetched += u64::from(count);
            (counts.last_fetch, counts.last_event) = (record.into(), event);
        });
    }

    fn destroy(&mut self, object: Object, record: &Record) {
        self.last_destroy = record.time;
        if self.blocking.get(&record.tid).is_some_and(|blocking| blocking.object == object) {
            self.update(object, |item| item.being_destroyed = true);
        } else {
            self.items.remove(&object);
        }
    }

    pub(super) fn living(&self) -> impl Iterator<Item = (Object, &TrackedObject)> {
        self.items
            .iter()
            .filter(|(_, item)| !item.being_destroyed)
            .map(|(object, item)| (*object, item))
    }

    /// Whether librdmacm made the object for itself. The program cannot destroy such a one: it goes
    /// with an id or a QP of the program's.
    pub(super) fn belongs_to_librdmacm(&self, object: Object, item: &TrackedObject) -> bool {
        let Some(callers) = self.callers_of_librdmacm(&item.made) else { return false };
        match object.kind {
            ObjectKind::Id | ObjectKind::Qp | ObjectKind::Srq => false,
            // A synchronous id gets its channel in the call that makes it.
            ObjectKind::EventChannel => self.users(object).any(|(_, id)| {
                let others = self.callers_of_librdmacm(&id.made);
                others.is_some_and(|others| others.iter().zip(callers).all(|(a, b)| a == b))
            }),
            _ => true,
        }
    }

    /// The part of a call's stack that led into librdmacm, if the call came from there.
    fn callers_of_librdmacm<'a>(&self, site: &'a CallSite) -> Option<&'a [u64]> {
        let library = self.modules.iter().find(|module| module.path.contains("/librdmacm"))?;
        let last = site.stack.iter().rposition(|address| library.range.contains(address))?;
        Some(&site.stack[last + 1..])
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = (Object, &TrackedObject)> {
        self.living().filter(|(object, _)| object.kind == ObjectKind::Id)
    }

    pub(super) fn users(&self, used: Object) -> impl Iterator<Item = (Object, &TrackedObject)> {
        self.living().filter(move |(_, item)| item.uses.contains(&used))
    }

    /// Without softcm's own frames, which differ between a call that waited and one that did not.
    pub(super) fn callers(&self, stack: &[u64]) -> Vec<u64> {
        let is_own = |address| self.modules.iter().any(|it| it.own && it.range.contains(address));
        stack.iter().filter(|address| !is_own(*address)).copied().collect()
    }

    pub(super) fn frames(&self, stack: &[u64]) -> Vec<Frame> {
        crate::frames::frames(&self.modules, stack)
    }

    pub(super) fn backtrace(&self, what: String, site: &CallSite) -> Backtrace {
        Backtrace { what, frames: self.frames(&site.stack) }
    }

    pub(super) fn origin(&self, object: Object) -> Option<Backtrace> {
        Some(self.backtrace(format!("{object} was made"), &self.items.get(&object)?.made))
    }

    pub(super) fn finding(&self, bug: Bug, object: Object, summary: String, fix: &str) -> Finding {
        Finding {
            bug,
            process: self.name.clone(),
            test: None,
            object,
            summary,
            backtraces: Vec::new(),
            fix: fix.to_owned(),
            hang: false,
            blocked_thread: None,
        }
    }
}

impl IdHistory {
    fn command(&mut self, call: Call, record: &Record) {
        match call {
            Call::Listen => (self.listens, self.end) = (true, None),
            Call::ResolveAddr | Call::ResolveRoute | Call::Connect | Call::JoinMulticast => {
                self.end = None;
            }
            Call::Reject => self.end = Some((None, record.into())),
            Call::Disconnect => self.called_disconnect = true,
            _ => {}
        }
    }

    fn failure(&mut self, call: Call) {
        if call == Call::Disconnect {
            self.called_disconnect = false;
        }
    }

    fn event(&mut self, event: EventKind, record: &Record) {
        use EventKind::*;
        self.was_disconnected |= event == Disconnected;
        if event == DeviceRemoval {
            (self.listens, self.removal_fetched) = (false, Some(record.into()));
        }
        if matches!(
            event,
            AddrError
                | RouteError
                | ConnectError
                | Unreachable
                | Rejected
                | Disconnected
                | TimewaitExit
                | DeviceRemoval
        ) {
            self.end = Some((Some(event), record.into()));
        }
    }
}

impl TrackedObject {
    pub(super) fn is_in(&self, state: HandshakeState) -> bool {
        self.state == State::Handshake(state)
    }

    /// Whether a timer will end this id's handshake state.
    pub(super) fn awaits_timer(&self) -> bool {
        use HandshakeState::*;
        let is_timed = match self.state {
            State::Handshake(
                ReqSent | MraReqRcvd | RepSent | MraRepRcvd | DreqSent | SidrReqSent,
            ) => true,
            State::Handshake(Timewait) => self.history.was_disconnected,
            _ => false,
        };
        is_timed && self.device_removed.is_none()
    }

    /// Whether this id has had its last event, unless the program acts or the device goes.
    pub(super) fn is_finished(&self) -> bool {
        use HandshakeState::*;
        let at_rest = match self.state {
            State::Initial | State::Handshake(Idle | Timewait) => !self.awaits_timer(),
            // After requests have crossed, the peer's answer still counts.
            State::Handshake(DreqRcvd) => !self.history.called_disconnect,
            _ => false,
        };
        self.history.removal_fetched.is_some() || self.history.end.is_some() && at_rest
    }
}

/// Such as "QP 17, MR 1 and 3 more".
pub(super) fn listed(objects: &[Object]) -> String {
    const SHOWN: usize = 4;
    let mut names: Vec<String> = objects.iter().take(SHOWN).map(Object::to_string).collect();
    if objects.len() > SHOWN {
        names.push(format!("{} more", objects.len() - SHOWN));
    }
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}
