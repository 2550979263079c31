//! Ids, as Linux offers them to kernel code.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use crate::engine::{Engine, Key};
use crate::host::{Checked, Explained, Refusal};
use crate::{
    Address, Cm, ConnParams, Event, Flow, IdInfo, IdNumber, Membership, PathRecord, QpAttr,
    QpState, RejectReason, Result,
};

/// The owner of an id. Dropping it [destroys](IdRef::destroy) the id.
#[derive(Debug)]
pub struct Id(Option<IdRef>);

impl Id {
    pub(crate) fn new(id: IdRef) -> Self {
        Self(Some(id))
    }

    /// Gives up ownership. The id lives until it is destroyed by a call or by its handler.
    pub fn detach(mut self) -> IdRef {
        self.0.take().expect("an owner holds its id until it is consumed")
    }

    /// Destroys the new id of a request without a word, so that the peer asks again, as Linux does
    /// when a backlog is full. A UD request is rejected all the same.
    pub fn ignore_request(self) {
        let _already_gone = self.with(|engine, key| {
            engine.ignore_request(key);
            Ok(())
        });
    }
}

impl Deref for Id {
    type Target = IdRef;

    fn deref(&self) -> &IdRef {
        self.0.as_ref().expect("an owner holds its id until it is consumed")
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        if let Some(id) = &self.0 {
            id.destroy();
        }
    }
}

/// A name for an id, safe to keep after the id is gone.
///
/// Each call is one atomic step, and none runs a handler or, but for [`destroy`](Self::destroy),
/// waits for one. All may be made from a handler. A call in the wrong state gives `EINVAL`, and
/// any call on an id that is gone gives `ENXIO`.
#[derive(Clone)]
pub struct IdRef {
    pub(crate) cm: Cm,
    key: Key,
    number: IdNumber,
}

impl fmt::Debug for IdRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "id {}", self.number.0)
    }
}

impl IdRef {
    pub(crate) fn new(cm: Cm, key: Key, number: IdNumber) -> Self {
        Self { cm, key, number }
    }

    pub(crate) fn with<T>(&self, call: impl FnOnce(&mut Engine, Key) -> Checked<T>) -> Checked<T> {
        let mut engine = self.cm.lock();
        if engine.contains(self.key) {
            call(&mut engine, self.key)
        } else {
            Err(Refusal::IdDestroyed)
        }
    }

    /// The same calls, with the reason for each failure.
    #[doc(hidden)]
    pub fn explained(&self) -> Explained<'_> {
        Explained(self)
    }

    /// The id's name in snapshots and traces.
    pub fn number(&self) -> IdNumber {
        self.number
    }

    /// The id's state, addresses and route.
    pub fn info(&self) -> Result<IdInfo> {
        self.explained().info().map_err(Refusal::errno)
    }

    /// Sets or replaces the function that gets the id's events. Until there is one, they wait.
    ///
    /// One id's callbacks keep their order and never overlap, and none starts after one has
    /// returned [`Flow::Destroy`]. Those of different ids may run in parallel.
    pub fn set_handler(
        &self,
        handler: impl FnMut(&IdRef, Event) -> Flow + Send + 'static,
    ) -> Result<()> {
        // Neither handler may be dropped under the lock.
        let mut handler = Some(Box::new(handler) as crate::engine::Handler);
        let old =
            self.with(|engine, key| Ok(handler.take().map(|new| engine.set_handler(key, new))));
        old.map(drop).map_err(Refusal::errno)
    }

    /// Ends the id, telling the peer with a REJ, DREQ or DREP if one is due.
    ///
    /// Waits for a callback of the id that is running on another thread; none starts afterwards.
    /// From the id's own handler, it takes effect when that returns. A second call does nothing.
    pub fn destroy(&self) {
        self.cm.destroy(self.key);
    }

    /// Takes a port, any free one if it is zero, and the address's device unless it is a wildcard.
    ///
    /// # Errors
    /// `EADDRINUSE`; `EADDRNOTAVAIL` if the address is not local or a wildcard conflicts;
    /// `ENODEV` if no device has the address; `EACCES` for a privileged port.
    pub fn bind(&self, address: impl Into<Address>) -> Result<()> {
        self.explained().bind(address).map_err(Refusal::errno)
    }

    /// Takes requests. An idle id is first bound to `0.0.0.0:0`.
    pub fn listen(&self) -> Result<()> {
        self.explained().listen().map_err(Refusal::errno)
    }

    /// Finds the device that reaches `destination`, and raises `AddrResolved` or `AddrError`.
    /// An idle id is first bound to `source`, or to a wildcard.
    pub fn resolve_addr(
        &self,
        source: Option<Address>,
        destination: impl Into<Address>,
        timeout: Duration,
    ) -> Result<()> {
        self.explained().resolve_addr(source, destination, timeout).map_err(Refusal::errno)
    }

    /// Raises `RouteResolved` or `RouteError`. The timeout must not be zero.
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        self.explained().resolve_route(timeout).map_err(Refusal::errno)
    }

    /// Supplies the route in place of [`resolve_route`](Self::resolve_route), and raises
    /// `RouteResolved`.
    pub fn set_path(&self, path: PathRecord) -> Result<()> {
        self.explained().set_path(path).map_err(Refusal::errno)
    }

    /// Sends a request. `ConnectResponse`, `Rejected` or `Unreachable` follows; for UD,
    /// `ServiceFound`, `ServiceRefused` or `Unreachable`.
    pub fn connect(&self, params: &ConnParams<'_>) -> Result<()> {
        self.explained().connect(params).map_err(Refusal::errno)
    }

    /// Accepts the request that made this id. If it fails, the request is rejected.
    pub fn accept(&self, params: &ConnParams<'_>) -> Result<()> {
        self.explained().accept(params).map_err(Refusal::errno)
    }

    /// Confirms the peer's reply, after `ConnectResponse`. It fails if a REJ has come since. A
    /// failure rejects the connection, if that is still possible.
    pub fn establish(&self) -> Result<()> {
        self.explained().establish().map_err(Refusal::errno)
    }

    /// Ends an unfinished handshake, with at most 148 bytes of private data; 136 for UD.
    pub fn reject(&self, reason: RejectReason, private_data: &[u8]) -> Result<()> {
        self.explained().reject(reason, private_data).map_err(Refusal::errno)
    }

    /// Asks the peer to disconnect, or answers its asking. Both sides must call it. Once a
    /// handshake has begun it always succeeds, even if there is nothing to do.
    pub fn disconnect(&self) -> Result<()> {
        self.explained().disconnect().map_err(Refusal::errno)
    }

    /// Reports that data has arrived before the peer's confirmation, and raises `Established`.
    ///
    /// # Errors
    /// `EISCONN` if the confirmation has come.
    pub fn notify_established(&self) -> Result<()> {
        self.explained().notify_established().map_err(Refusal::errno)
    }

    /// The attributes that move the id's QP to `state`.
    pub fn qp_attr(&self, state: QpState) -> Result<QpAttr> {
        self.explained().qp_attr(state).map_err(Refusal::errno)
    }

    /// Joins an IPv4 group from a UD id that has a device, and raises `MulticastJoin`. To receive,
    /// attach a QP to the group; a send-only member does not.
    pub fn join(&self, group: impl Into<Address>) -> Result<Membership> {
        self.explained().join(group).map_err(Refusal::errno)
    }

    /// Leaves a group. If the join's callback has not begun, it never does.
    pub fn leave(&self, membership: Membership) -> Result<()> {
        self.explained().leave(membership).map_err(Refusal::errno)
    }

    /// Lets other ids with this option bind the same port. A listener must still be alone, and
    /// only an idle id can clear the option.
    pub fn set_reuse_address(&self, reuse: bool) -> Result<()> {
        self.explained().set_reuse_address(reuse).map_err(Refusal::errno)
    }

    /// Whether a wildcard covers only its own address family. Set it before listening.
    pub fn set_family_only(&self, only: bool) -> Result<()> {
        self.explained().set_family_only(only).map_err(Refusal::errno)
    }

    /// The traffic class of routes resolved afterwards.
    pub fn set_type_of_service(&self, type_of_service: u8) -> Result<()> {
        self.explained().set_type_of_service(type_of_service).map_err(Refusal::errno)
    }

    /// A reliable QP's acknowledgement timeout: 4.096 µs × 2 to this power.
    pub fn set_ack_timeout(&self, exponent: u8) -> Result<()> {
        self.explained().set_ack_timeout(exponent).map_err(Refusal::errno)
    }
}
