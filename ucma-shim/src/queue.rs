//! A channel's event queue and what it keeps for each of its handles, all under the channel's lock.

use std::collections::{BTreeMap, VecDeque};

use softcm_cm_core::{Event, Membership};
use softcm_sync::{Arc, Mutex, MutexGuard};

use crate::context::Context;
use crate::fifo::{Fifo, Ticket};
use crate::{GroupHandle, Handle};

/// Mirrors a channel's queue in something that a program can wait on.
///
/// Both methods are called with the channel locked, so they must not use any channel.
pub trait Notifier: Send {
    /// Called for every event, even if others are waiting, as edge-triggered polling needs.
    fn event_queued(&self);

    /// The queue has become empty.
    fn drained(&self);
}

impl Notifier for () {
    fn event_queued(&self) {}

    fn drained(&self) {}
}

/// A channel's number and its locked queue, shared by the channel and by its contexts.
pub(crate) struct SharedQueue {
    /// The channel's number. Two queues are locked in the order of their numbers.
    pub(crate) number: u64,
    events: Mutex<EventQueue>,
}

impl SharedQueue {
    pub(crate) fn new(number: u64, notifier: Box<dyn Notifier>) -> Arc<Self> {
        let events =
            EventQueue { notifier: Some(notifier), queue: Fifo::new(), handles: BTreeMap::new() };
        Arc::new(Self { number, events: Mutex::new(events) })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, EventQueue> {
        self.events.lock()
    }
}

/// An event that has not been fetched.
pub(crate) struct QueuedEvent {
    /// The context that it counts against: for a request, the listener.
    pub(crate) handle: Handle,
    pub(crate) uid: u64,
    pub(crate) group: Option<GroupHandle>,
    /// A request owns its new id, which gets a context only when the request is fetched.
    pub(crate) event: Event,
}

pub(crate) struct Group {
    pub(crate) handle: GroupHandle,
    pub(crate) membership: Membership,
    pub(crate) uid: u64,
    pub(crate) reported: u32,
}

/// What a channel keeps for one of its handles.
pub(crate) struct HandleState {
    pub(crate) context: Arc<Context>,
    /// Of its events in the queue, oldest first.
    tickets: VecDeque<Ticket>,
    /// How many of its events were fetched. The program must acknowledge exactly this many.
    pub(crate) reported: u32,
    /// The backlog that `listen` set.
    pub(crate) backlog: u32,
    /// How many more requests may wait unfetched.
    pub(crate) backlog_room: u32,
    pub(crate) groups: Vec<Group>,
}

impl HandleState {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            // Seldom does more than one wait, and the first push would make room for four.
            tickets: VecDeque::with_capacity(1),
            reported: 0,
            backlog: 0,
            backlog_room: 0,
            groups: Vec::new(),
        }
    }

    pub(crate) fn set_backlog(&mut self, backlog: u32) {
        (self.backlog, self.backlog_room) = (backlog, backlog);
    }

    pub(crate) fn queued(&self) -> usize {
        self.tickets.len()
    }
}

/// A handle's state and unfetched events, taken out of its channel to be moved or destroyed.
/// Dropping it rejects the requests among the events.
pub(crate) struct DetachedHandle {
    pub(crate) state: HandleState,
    events: Vec<QueuedEvent>,
}

pub(crate) struct EventQueue {
    /// `None` once the channel is closed.
    notifier: Option<Box<dyn Notifier>>,
    queue: Fifo<QueuedEvent>,
    /// A tree and not a hash table, for cache locality: handles made together are used together.
    handles: BTreeMap<Handle, HandleState>,
}

impl EventQueue {
    pub(crate) fn is_open(&self) -> bool {
        self.notifier.is_some()
    }

    /// Gives the contexts that are left to destroy, and the notifier to drop without the lock.
    pub(crate) fn close(&mut self) -> (Vec<Arc<Context>>, Option<Box<dyn Notifier>>) {
        let mut contexts: Vec<_> = self.handles.values().map(|own| own.context.clone()).collect();
        contexts.sort_by_key(|context| context.number);
        (contexts, self.notifier.take())
    }

    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    /// The caller must hold the context's owner lock, which keeps the handle in this channel.
    pub(crate) fn state_of(&mut self, handle: Handle) -> &mut HandleState {
        self.handles.get_mut(&handle).expect("a context's state is in its channel")
    }

    pub(crate) fn add_handle(&mut self, state: HandleState) {
        self.handles.insert(state.context.handle, state);
    }

    pub(crate) fn push(&mut self, queued: QueuedEvent) {
        let (handle, ticket) = (queued.handle, self.queue.push(queued));
        self.state_of(handle).tickets.push_back(ticket);
        if let Some(notifier) = &self.notifier {
            notifier.event_queued();
        }
    }

    pub(crate) fn front(&self) -> Option<(&QueuedEvent, &Context)> {
        let queued = self.queue.front()?;
        Some((queued, &self.handles.get(&queued.handle)?.context))
    }

    /// Takes the oldest event and counts it as reported.
    pub(crate) fn pop(&mut self) -> Option<QueuedEvent> {
        let queued = self.queue.pop()?;
        let state = self.state_of(queued.handle);
        state.tickets.pop_front();
        state.reported = state.reported.wrapping_add(1);
        if let Some(group) = state.groups.iter_mut().find(|own| Some(own.handle) == queued.group) {
            group.reported += 1;
        }
        if matches!(queued.event, Event::ConnectRequest { .. }) {
            state.backlog_room += 1;
        }
        self.note_if_drained();
        Some(queued)
    }

    fn note_if_drained(&self) {
        if let (0, Some(notifier)) = (self.queue.len(), &self.notifier) {
            notifier.drained();
        }
    }

    pub(crate) fn move_out(&mut self, handle: Handle) -> DetachedHandle {
        let mut state = self.handles.remove(&handle).expect("a context's state is in its channel");
        let events: Vec<_> =
            state.tickets.drain(..).filter_map(|ticket| self.queue.remove(ticket)).collect();
        if !events.is_empty() {
            self.note_if_drained();
        }
        DetachedHandle { state, events }
    }

    pub(crate) fn move_in(&mut self, detached: DetachedHandle) {
        self.add_handle(detached.state);
        for queued in detached.events {
            self.push(queued);
        }
    }

    /// Forgets one of a context's groups, with its event if that is still queued.
    pub(crate) fn remove_group(&mut self, handle: Handle, group: GroupHandle) -> Option<Group> {
        let state = self.handles.get_mut(&handle)?;
        let place = state.groups.iter().position(|own| own.handle == group)?;
        let left = state.groups.swap_remove(place);
        let is_for_group =
            |ticket: &Ticket| self.queue.get(*ticket).is_some_and(|it| it.group == Some(group));
        if let Some(place) = state.tickets.iter().position(is_for_group) {
            self.queue.remove(state.tickets.remove(place)?);
            self.note_if_drained();
        }
        Some(left)
    }
}
