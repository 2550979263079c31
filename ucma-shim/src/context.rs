//! What a handle names: an id that may be taken away, and the channel that gets its events.
//!
//! A downcall is a command running on the id; a callback is the id's handler queuing an event.
//! Locks are taken in this order: a context's [`Owner`], event queues by rising channel number,
//! then the connection manager's or a handle table's. No lock is held while waiting for a downcall
//! or a callback to end, and a downcall waits for neither.

use softcm_cm_core::host::{Checked, Observation, Refusal};
use softcm_cm_core::{Event, Flow, Id, IdNumber, IdRef, QpType};
use softcm_sync::{Access, Arc, Mutex, MutexGuard, Revocable};

use crate::queue::{EventQueue, HandleState, QueuedEvent, SharedQueue};
use crate::ucma::Tables;
use crate::{ContextInfo, Handle};

pub(crate) struct Context {
    pub(crate) handle: Handle,
    pub(crate) number: IdNumber,
    /// Whether its events use the datagram layout.
    pub(crate) is_datagram: bool,
    /// Each downcall holds an access. Removal and destruction revoke it before the id goes.
    id: Revocable<IdRef>,
    owner: Mutex<Owner>,
}

/// The channel that owns a handle. While this is locked, the handle cannot migrate or be destroyed,
/// and none of its events can be queued.
pub(crate) struct Owner {
    /// `None` once a thread has begun to destroy the context.
    pub(crate) queue: Option<Arc<SharedQueue>>,
    /// The program's tag for the handle's events. While it is zero, all but requests are dropped.
    pub(crate) uid: u64,
}

impl Owner {
    pub(crate) fn queue(&self) -> Checked<&Arc<SharedQueue>> {
        self.queue.as_ref().ok_or(Refusal::HandleDestroyed)
    }

    pub(crate) fn require(&self, channel: &SharedQueue) -> Checked<()> {
        let owner = self.queue()?.number;
        if owner == channel.number { Ok(()) } else { Err(Refusal::OtherChannel { owner }) }
    }
}

impl Context {
    /// Makes the context for `id`, under a reserved handle. The queue stays locked until the
    /// context is complete, so that closing the channel cannot miss the context.
    pub(crate) fn register(
        tables: &Tables,
        (queue, events): (&Arc<SharedQueue>, &mut EventQueue),
        handle: Handle,
        id: Id,
        uid: u64,
    ) {
        let id = id.detach();
        let context = Arc::new(Self {
            handle,
            number: id.number(),
            is_datagram: id.info().is_ok_and(|info| info.qp_type == QpType::UD),
            id: Revocable::new(id.clone()),
            owner: Mutex::new(Owner { queue: Some(queue.clone()), uid }),
        });
        let target = context.clone();
        if id.set_handler(move |id, event| target.handle_event(id, event)).is_err() {
            // The device was removed while the request was queued.
            context.id.close();
        }
        events.add_handle(HandleState::new(context.clone()));
        tables.contexts.publish(handle.0, &context);
    }

    pub(crate) fn owner(&self) -> MutexGuard<'_, Owner> {
        self.owner.lock()
    }

    /// Begins a downcall from `channel`. The id cannot go until the access is dropped.
    pub(crate) fn enter(&self, channel: &SharedQueue) -> Checked<Access<'_, IdRef>> {
        let owner = self.owner();
        owner.require(channel)?;
        // Destruction clears the owner before it revokes, so a revoked id here means removal.
        self.id.try_access().ok_or(Refusal::DeviceRemoved)
    }

    fn handle_event(&self, id: &IdRef, event: Event) -> Flow {
        if !matches!(event, Event::DeviceRemoval) {
            self.post(id, event);
            return Flow::Continue;
        }
        // Refuse new commands first, so that whoever fetches the event already gets ENXIO.
        self.id.close();
        self.post(id, event);
        self.id.revoke();
        Flow::Destroy
    }

    fn post(&self, id: &IdRef, event: Event) {
        let owner = self.owner();
        let Some(queue) = &owner.queue else { return };
        let mut events = queue.lock();
        let state = events.state_of(self.handle);
        let (mut uid, mut group) = (owner.uid, None);
        match event {
            Event::ConnectRequest { child, .. } if state.backlog_room == 0 => {
                if let Some(observer) = id.explained().observer() {
                    let (listener, backlog) = (self.number, state.backlog);
                    observer.observe(Observation::RequestDropped { listener, backlog });
                }
                return child.ignore_request();
            }
            Event::ConnectRequest { .. } => state.backlog_room -= 1,
            _ if uid == 0 => return,
            Event::MulticastJoin { membership, .. } => {
                let joined = state.groups.iter().find(|own| own.membership == membership);
                let Some(joined) = joined else { return };
                (uid, group) = (joined.uid, Some(joined.handle));
            }
            _ => {}
        }
        events.push(QueuedEvent { handle: self.handle, uid, group, event });
    }

    /// Gives the number of events fetched. If several threads call it, exactly one succeeds.
    pub(crate) fn destroy(&self, tables: &Tables, channel: &SharedQueue) -> Checked<u32> {
        let detached = {
            let mut owner = self.owner();
            owner.require(channel)?;
            owner.queue = None;
            channel.lock().move_out(self.handle)
        };
        tables.contexts.hide(self.handle.0);
        self.id.revoke().destroy();
        for group in &detached.state.groups {
            tables.groups.hide(group.handle.0);
            tables.groups.release(group.handle.0);
        }
        tables.contexts.release(self.handle.0);
        Ok(detached.state.reported)
    }

    /// Gives the number of events fetched.
    pub(crate) fn migrate(&self, from: &SharedQueue, to: &Arc<SharedQueue>) -> Checked<u32> {
        let mut owner = self.owner();
        owner.require(from)?;
        if self.id.is_revoked() {
            return Err(Refusal::DeviceRemoved);
        }
        let (mut source, mut other) = match from.number.cmp(&to.number) {
            std::cmp::Ordering::Equal => (from.lock(), None),
            std::cmp::Ordering::Less => (from.lock(), Some(to.lock())),
            std::cmp::Ordering::Greater => {
                let destination = to.lock();
                (from.lock(), Some(destination))
            }
        };
        // A channel that is closing has already listed the contexts that it will destroy.
        if !source.is_open() {
            return Err(Refusal::HandleDestroyed);
        }
        if other.as_ref().is_some_and(|destination| !destination.is_open()) {
            return Err(Refusal::ChannelClosed);
        }
        let detached = source.move_out(self.handle);
        let reported = detached.state.reported;
        other.as_mut().unwrap_or(&mut source).move_in(detached);
        owner.queue = Some(to.clone());
        Ok(reported)
    }

    pub(crate) fn info(&self) -> Option<ContextInfo> {
        let owner = self.owner();
        let queue = owner.queue.as_ref()?;
        let mut events = queue.lock();
        let state = events.state_of(self.handle);
        Some(ContextInfo {
            handle: self.handle,
            channel: queue.number,
            uid: owner.uid,
            id: self.number,
            removed: self.id.is_revoked(),
            queued: state.queued(),
            reported: state.reported,
        })
    }
}
