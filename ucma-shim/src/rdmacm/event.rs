//! Fetched events, and what librdmacm does with one before the program sees it.

use std::fmt;

use softcm_cm_core::{Event, EventKind, Offer, Result};

use super::{CmId, EventChannel};
use crate::{Delivery, Handle};

/// The status of an event that librdmacm has turned into an error: what its own call returned.
const CALL_FAILED: i32 = -1;

/// A `struct rdma_cm_event *`. Dropping it does **not** acknowledge it, as losing the pointer in C
/// does not: [`CmId::destroy`] then waits for ever.
#[must_use = "an event must be acknowledged"]
pub struct CmEvent {
    id: CmId,
    listen_id: Option<CmId>,
    kind: EventKind,
    status: i32,
    event: Event<Handle>,
}

impl CmEvent {
    /// `None` for an event that librdmacm acknowledges itself and does not show.
    pub(super) fn of(channel: &EventChannel, delivery: Delivery) -> Option<Self> {
        let (id, event) = (CmId::tagged(&channel.process, delivery.uid), delivery.event);
        let (kind, status) = (event.kind(), event.status());
        let mut fetched = Self { id, listen_id: None, kind, status, event };
        if fetched.prepare(channel) {
            return Some(fetched);
        }
        fetched.ack();
        None
    }

    /// Gives whether the program is to see the event.
    fn prepare(&mut self, channel: &EventChannel) -> bool {
        match self.event {
            Event::AddrResolved => {
                self.fail_unless(self.id.query().map(drop), EventKind::AddrError)
            }
            Event::RouteResolved => {
                self.fail_unless(self.id.query().map(drop), EventKind::RouteError);
            }
            Event::ConnectRequest { child, .. } => {
                let Ok(child) = CmId::of_request(channel, child, &self.id) else { return false };
                self.listen_id = Some(std::mem::replace(&mut self.id, child));
            }
            Event::ConnectResponse(_) => {
                if let Some(confirmed) = self.id.confirm_with_qp() {
                    self.kind = EventKind::Established;
                    self.fail_unless(confirmed, EventKind::ConnectError);
                }
            }
            Event::Rejected { .. } | Event::Disconnected { .. } => {
                return !self.id.had_connect_error();
            }
            _ => {}
        }
        true
    }

    fn fail_unless(&mut self, outcome: Result<()>, failure: EventKind) {
        if outcome.is_err() {
            (self.kind, self.status) = (failure, CALL_FAILED);
        }
    }

    /// Whose event it is. For a request this is the new id, which the program must destroy.
    pub fn id(&self) -> &CmId {
        &self.id
    }

    /// For a request, the listener. The event counts against that, and not against the new id.
    pub fn listen_id(&self) -> Option<&CmId> {
        self.listen_id.as_ref()
    }

    /// Its type. An id [with a QP](CmId::create_qp) gets `Established` or `ConnectError` in place of
    /// `ConnectResponse`.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// Zero, a negative errno or a positive reason. It is −1 if librdmacm's own call on the id failed.
    pub fn status(&self) -> i32 {
        self.status
    }

    /// Empty if the event has none.
    pub fn private_data(&self) -> &[u8] {
        self.event.private_data()
    }

    /// The peer's side, in the event for a request or a reply.
    pub fn offer(&self) -> Option<&Offer> {
        match &self.event {
            Event::ConnectRequest { offer, .. } | Event::ConnectResponse(offer) => Some(offer),
            _ => None,
        }
    }

    /// What was passed to [`CmId::write_event`].
    pub fn argument(&self) -> Option<u64> {
        match self.event {
            Event::User { argument, .. } => Some(argument),
            _ => None,
        }
    }

    /// `rdma_ack_cm_event`.
    pub fn ack(self) {
        self.listen_id.unwrap_or(self.id).acknowledge();
    }
}

impl fmt::Debug for CmEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (status {}) for {:?}", self.kind, self.status, self.id)
    }
}
