//! Event channels, and the fetch that blocks.

use std::fmt;
use std::time::Duration;

use softcm_cm_core::sim::{Remote, ScriptedPeer};
use softcm_cm_core::{ConnParams, Errno, EventKind, PortSpace, QpType, Result};
use softcm_sync::{Arc, Condvar, Mutex};

use super::model::Wait;
use super::{CmEvent, CmId, Process};
use crate::{Channel, Notifier};

/// Stands for the channel's descriptor.
#[derive(Default)]
struct Readiness {
    is_readable: Mutex<bool>,
    became_readable: Condvar,
}

impl Notifier for Arc<Readiness> {
    fn event_queued(&self) {
        *self.is_readable.lock() = true;
        self.became_readable.notify_all();
    }

    fn drained(&self) {
        *self.is_readable.lock() = false;
    }
}

/// A `struct rdma_event_channel *`. Clones name the same channel, and any thread may use it.
#[derive(Clone)]
pub struct EventChannel {
    pub(super) process: Process,
    pub(super) channel: Channel,
    readiness: Arc<Readiness>,
}

impl fmt::Debug for EventChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.channel.fmt(f)
    }
}

impl EventChannel {
    pub(super) fn new(process: &Process) -> Self {
        let readiness = Arc::<Readiness>::default();
        let channel = process.0.ucma.open_channel(readiness.clone());
        process.0.heap.lock().channels.push(channel.clone());
        Self { process: process.clone(), channel, readiness }
    }

    /// `rdma_create_id`. The id connects RC QPs, or UD ones in a datagram port space.
    pub fn create_id(&self, space: PortSpace) -> Result<CmId> {
        CmId::new(self, |tag| self.channel.create_id(tag, space, QpType::RC))
    }

    /// `rdma_get_cm_event`: blocks until an event is queued, and fetches it.
    ///
    /// Destroying an id or the channel does not wake it. To stop a thread that waits here, send it an
    /// event with [`CmId::write_event`].
    pub fn get_event(&self) -> Result<CmEvent> {
        loop {
            match self.try_get_event() {
                Err(Errno::EAGAIN) => self.await_readable(),
                fetched => return fetched,
            }
        }
    }

    fn await_readable(&self) {
        let mut is_readable = self.readiness.is_readable.lock();
        while !*is_readable {
            let wait = Wait::begin(|| format!("rdma_get_cm_event waits: {self:?} has no event"));
            is_readable = self.readiness.became_readable.wait(is_readable);
            wait.end();
        }
    }

    /// `rdma_get_cm_event` on a channel with `O_NONBLOCK`: it gives `EAGAIN` in place of blocking.
    pub fn try_get_event(&self) -> Result<CmEvent> {
        loop {
            if let Some(event) = CmEvent::of(self, self.channel.get_event()?) {
                return Ok(event);
            }
        }
    }

    /// `rdma_destroy_event_channel`. Destroy its ids first: calls on any that are left give `ENOENT`.
    pub fn destroy(&self) {
        self.channel.close();
    }

    /// Sets a test up: makes an id with a QP, connects it to `peer` and acknowledges its events. Both
    /// ends are then established. The channel must have no other events, and no other reader.
    ///
    /// # Errors
    /// `EHOSTUNREACH` if another event comes than the next one of a handshake that goes well.
    pub fn connected_id(&self, peer: &mut ScriptedPeer) -> Result<(CmId, Remote)> {
        let expect = |expected| {
            let event = self.try_get_event().or(Err(Errno::EHOSTUNREACH))?;
            let kind = event.kind();
            event.ack();
            if kind == expected { Ok(()) } else { Err(Errno::EHOSTUNREACH) }
        };
        let (id, timeout) = (self.create_id(PortSpace::Tcp)?, Duration::from_secs(2));
        id.resolve_addr(None, peer.address(), timeout)?;
        expect(EventKind::AddrResolved)?;
        id.resolve_route(timeout)?;
        expect(EventKind::RouteResolved)?;
        id.create_qp()?;
        id.connect(&ConnParams::default())?;
        let remote = peer.next_request();
        peer.accept(remote, &[])?;
        expect(EventKind::Established)?;
        peer.wait_for(remote, EventKind::Established);
        Ok((id, remote))
    }
}
