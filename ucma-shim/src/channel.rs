//! Channels, and the commands that make, move and end handles and fetch their events.

use std::fmt;

use softcm_cm_core::host::{Checked, Explained, Observation, Refusal};
use softcm_cm_core::{Event, PortSpace, QpType, Result};
use softcm_sync::Arc;

use crate::context::Context;
use crate::queue::{QueuedEvent, SharedQueue};
use crate::ucma::Tables;
use crate::{GroupHandle, Handle};

/// How many ids a process can make. Requests from peers may add to them.
const MAX_IDS: u32 = 1 << 20;
/// What the tables of handles and ids take for each, with room to spare.
const TABLE_BYTES_PER_ID: usize = 64;

/// A failed allocation aborts the process, so check for memory just before the tables double.
fn has_room_for(Handle(handle): Handle) -> bool {
    let can_double = || softcm_sync::can_allocate(handle as usize * TABLE_BYTES_PER_ID);
    handle < MAX_IDS && (handle < 1024 || !(handle + 2).is_power_of_two() || can_double())
}

/// An open `rdma_cm` device file: a queue of events, and the owner of some handles.
///
/// Clones name the same channel, and any thread may use it. A command gives `ENOENT` for an unknown
/// handle and `EINVAL` for another channel's. Once a handle's device is removed, every command but
/// [`destroy_id`](Self::destroy_id) gives `ENXIO`.
#[derive(Clone)]
pub struct Channel {
    pub(crate) tables: Arc<Tables>,
    pub(crate) queue: Arc<SharedQueue>,
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {}", self.number())
    }
}

/// A fetched event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The handle that it counts against: for a request, the listener.
    pub handle: Handle,
    /// That handle's tag, or the group's.
    pub uid: u64,
    /// Set for a multicast event.
    pub group: Option<GroupHandle>,
    /// A request's child belongs to this channel, and gets no events until it is accepted.
    pub event: Event<Handle>,
}

/// The oldest event, while it is copied to the program. It stays queued if the copy fails.
pub(crate) struct PendingDelivery<'a> {
    pub(crate) queued: &'a QueuedEvent,
    pub(crate) child: Option<Handle>,
    pub(crate) is_datagram: bool,
}

impl Channel {
    pub(crate) fn new(tables: Arc<Tables>, queue: Arc<SharedQueue>) -> Self {
        Self { tables, queue }
    }

    /// Counts a process's channels from 1, and is never used again.
    pub fn number(&self) -> u64 {
        self.queue.number
    }

    /// How many events wait to be fetched.
    pub fn queued(&self) -> usize {
        self.queue.lock().len()
    }

    /// Drops the notifier and destroys the channel's handles, oldest first. Making a handle or
    /// fetching an event then gives `EBADF`.
    pub fn close(&self) {
        let (contexts, notifier) = self.queue.lock().close();
        drop(notifier);
        for context in contexts {
            let _destroyed_meanwhile = context.destroy(&self.tables, &self.queue);
        }
    }

    pub(crate) fn find(&self, handle: Handle) -> Checked<Arc<Context>> {
        self.tables.contexts.get(handle.0).ok_or(Refusal::NoSuchHandle(handle.0))
    }

    /// Runs `call` while the handle's id is sure to exist.
    pub(crate) fn downcall<T>(
        &self,
        handle: Handle,
        call: impl FnOnce(&Arc<Context>, Explained<'_>) -> Checked<T>,
    ) -> Checked<T> {
        let context = self.find(handle)?;
        let id = context.enter(&self.queue)?;
        call(&context, id.explained())
    }

    /// Makes an idle id whose events carry `uid`. With a `uid` of zero they are dropped.
    pub fn create_id(&self, uid: u64, space: PortSpace, qp_type: QpType) -> Result<Handle> {
        self.create_id_and_respond(uid, space, qp_type, |_| Ok(())).map_err(Refusal::errno)
    }

    /// `respond` gives the new handle to the program. If that fails, nothing is created.
    pub(crate) fn create_id_and_respond(
        &self,
        uid: u64,
        space: PortSpace,
        qp_type: QpType,
        respond: impl FnOnce(Handle) -> Checked<()>,
    ) -> Checked<Handle> {
        let mut events = self.queue.lock();
        if !events.is_open() {
            return Err(Refusal::ChannelClosed);
        }
        let handle = self.reserve_and_respond(respond)?;
        let id = self.tables.cm.create_id(space, qp_type);
        Context::register(&self.tables, (&self.queue, &mut events), handle, id, uid);
        Ok(handle)
    }

    fn reserve_and_respond(&self, respond: impl FnOnce(Handle) -> Checked<()>) -> Checked<Handle> {
        let handle = Handle(self.tables.contexts.reserve().ok_or(Refusal::NoFreeHandle)?);
        let responded =
            if has_room_for(handle) { respond(handle) } else { Err(Refusal::NoFreeHandle) };
        responded.inspect_err(|_| self.tables.contexts.release(handle.0))?;
        Ok(handle)
    }

    /// Destroys the id and discards its queued events, rejecting any requests among them. Waits for
    /// the handle's other commands. Gives the number of its events that were ever fetched.
    pub fn destroy_id(&self, handle: Handle) -> Result<u32> {
        self.try_destroy_id(handle).map_err(Refusal::errno)
    }

    pub(crate) fn try_destroy_id(&self, handle: Handle) -> Checked<u32> {
        self.find(handle)?.destroy(&self.tables, &self.queue)
    }

    /// Moves a handle from `from` to this channel, at any point of its life. Its queued events move
    /// too, in order. Gives the number of its events that were ever fetched.
    pub fn migrate_id(&self, handle: Handle, from: &Channel) -> Result<u32> {
        self.try_migrate_id(handle, from).map_err(Refusal::errno)
    }

    pub(crate) fn try_migrate_id(&self, handle: Handle, from: &Channel) -> Checked<u32> {
        if !Arc::ptr_eq(&self.tables, &from.tables) {
            return Err(Refusal::OtherProcess);
        }
        self.find(handle)?.migrate(&from.queue, &self.queue)
    }

    /// Fetches the oldest event, or gives `EAGAIN`. It never waits.
    pub fn get_event(&self) -> Result<Delivery> {
        self.get_event_and_respond(|_| Ok(())).map_err(Refusal::errno)
    }

    /// `respond` copies the event to the program. If that fails, the event stays queued.
    pub(crate) fn get_event_and_respond(
        &self,
        respond: impl FnOnce(PendingDelivery<'_>) -> Checked<()>,
    ) -> Checked<Delivery> {
        let mut events = self.queue.lock();
        if !events.is_open() {
            return Err(Refusal::ChannelClosed);
        }
        let (queued, context) = events.front().ok_or(Refusal::NoEvent)?;
        let pending = |child| PendingDelivery { queued, child, is_datagram: context.is_datagram };
        let (reserved, child) = match &queued.event {
            Event::ConnectRequest { child, .. } => {
                let handle = self.reserve_and_respond(|handle| respond(pending(Some(handle))))?;
                (handle, Some(child.number()))
            }
            _ => respond(pending(None)).map(|()| (queued.handle, None))?,
        };
        if let Some(observer) = self.tables.cm.observer() {
            observer.observe(Observation::Fetched {
                channel: self.number(),
                id: context.number,
                child,
                kind: queued.event.kind(),
                status: queued.event.status(),
            });
        }
        let QueuedEvent { handle, uid, group, event } = events.pop().ok_or(Refusal::NoEvent)?;
        let event = event.map_child(|child| {
            Context::register(&self.tables, (&self.queue, &mut events), reserved, child, 0);
            reserved
        });
        Ok(Delivery { handle, uid, group, event })
    }
}
