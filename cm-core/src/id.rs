//! Ids: the calls that a program makes on one, and what it must do before and after each.

use std::fmt;
use std::ops::Deref;
use std::time::Duration;

use crate::engine::{Engine, Key};
use crate::host::{Checked, Command, Explained, Refusal};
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

    /// Destroys the new id of a request without answering, so that the peer sends the request
    /// again. Linux does this when a backlog is full. A UD request is rejected all the same.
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

/// A reference to an id, safe to keep after the id is gone.
///
/// Each call is one atomic step, and may be made from a handler. No call runs a handler, and only
/// [`destroy`](Self::destroy) waits for one. A call in the wrong state gives `EINVAL`, and any call
/// on an id that is gone gives `ENXIO`.
///
/// # The order of calls
/// Set a [handler](Self::set_handler) first, since a call's outcome arrives as an event.
///
/// - The active side calls `resolve_addr`, then `resolve_route` after `AddrResolved`, `connect`
///   after `RouteResolved`, and `establish` or `reject` after `ConnectResponse`.
/// - The passive side calls `bind` and `listen`. Each `ConnectRequest` brings a new id, on which it
///   sets a handler and calls `accept` or `reject`. `Established` follows an `accept`.
/// - Both sides end a connection with `disconnect`, and then destroy their ids.
///
/// The manager never touches a QP. The caller creates it, moves it through its states with the
/// attributes from [`qp_attr`](Self::qp_attr), and destroys it. Events need no acknowledgement.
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

    /// Like `with`, for a call that an observing host is told of.
    pub(crate) fn call<T>(
        &self,
        command: Command,
        call: impl FnOnce(&mut Engine, Key) -> Checked<T>,
    ) -> Checked<T> {
        self.with(|engine, key| {
            let observer = self.cm.observer();
            observer.inspect(|host| host.call_began(self.number, command));
            call(engine, key).inspect_err(|refusal| {
                observer.inspect(|host| host.call_failed(self.number, command, refusal.errno()));
            })
        })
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

    /// Ends the id, telling the peer with a REJ, DREQ or DREP if one is due. It frees the port,
    /// cancels a resolution, leaves all groups and discards undelivered events. A listener's
    /// undelivered requests are rejected; the ids of delivered ones live on.
    ///
    /// It waits for a callback of the id that is running on another thread, so do not hold a lock
    /// that the handler takes. No callback starts afterwards. From the id's own handler, it takes
    /// effect when that returns. A second call does nothing.
    pub fn destroy(&self) {
        self.cm.destroy(self.key);
    }

    /// Binds an idle id to a local address and port. Port zero picks a free one, which
    /// [`info`](Self::info) then gives. A specific address also ties the id to that address's
    /// device, and a wildcard does not.
    ///
    /// Call it before [`listen`](Self::listen), or before [`resolve_addr`](Self::resolve_addr) to
    /// choose the source. To share the port, call [`set_reuse_address`](Self::set_reuse_address)
    /// first.
    ///
    /// # Errors
    /// - `EADDRINUSE` if another id has the same address and port.
    /// - `EADDRNOTAVAIL` if the address is not local, if no port is free, or if another id has the
    ///   port and either address is a wildcard.
    /// - `ENODEV` if no device has the address.
    /// - `EACCES` for a port below 1024, unless the process is privileged.
    pub fn bind(&self, address: impl Into<Address>) -> Result<()> {
        self.explained().bind(address).map_err(Refusal::errno)
    }

    /// Starts to take connection requests on the bound address. An idle id is first bound to
    /// `0.0.0.0:0`.
    ///
    /// Each request raises `ConnectRequest` on this id, with a new id for the connection. Accept or
    /// reject on the new id, never on the listener. Dropping the new id rejects the request.
    ///
    /// # Errors
    /// Those of [`bind`](Self::bind). A listener cannot share its port, even with an id that allows
    /// it.
    pub fn listen(&self) -> Result<()> {
        self.explained().listen().map_err(Refusal::errno)
    }

    /// Finds the local device and source address that reach `destination`, and raises
    /// `AddrResolved`, or `AddrError` on failure or after `timeout`. The id must be idle or bound.
    /// An idle id is first bound to `source`, or to a wildcard; a bound id ignores `source`.
    ///
    /// Wait for the event before calling [`resolve_route`](Self::resolve_route). After `AddrError`
    /// the id is still bound, and the call may be repeated.
    ///
    /// # Errors
    /// Those of [`bind`](Self::bind); `ENETUNREACH` if there is no route; `EINVAL` if the two
    /// addresses are of different families.
    pub fn resolve_addr(
        &self,
        source: Option<Address>,
        destination: impl Into<Address>,
        timeout: Duration,
    ) -> Result<()> {
        self.explained().resolve_addr(source, destination, timeout).map_err(Refusal::errno)
    }

    /// Finds the path to the destination, and raises `RouteResolved` or `RouteError`. Call it after
    /// `AddrResolved`, and wait for the event before calling [`connect`](Self::connect). After
    /// `RouteError` it may be repeated.
    ///
    /// # Errors
    /// `EINVAL` if `timeout` is zero.
    pub fn resolve_route(&self, timeout: Duration) -> Result<()> {
        self.explained().resolve_route(timeout).map_err(Refusal::errno)
    }

    /// Supplies the route in place of [`resolve_route`](Self::resolve_route), and raises
    /// `RouteResolved`. Call it after `AddrResolved`.
    pub fn set_path(&self, path: PathRecord) -> Result<()> {
        self.explained().set_path(path).map_err(Refusal::errno)
    }

    /// Sends a connection request, or for UD a service lookup. Call it after `RouteResolved`, with
    /// the number of a QP that no other connection uses: the peer rejects a repeated number as
    /// stale, and ends the older connection.
    ///
    /// `ConnectResponse`, `Rejected` or `Unreachable` follows. After `ConnectResponse`, move the QP
    /// to RTR and RTS and call [`establish`](Self::establish), or else [`reject`](Self::reject).
    /// After the other two the id cannot connect again: destroy it. For UD, `ServiceFound`,
    /// `ServiceRefused` or `Unreachable` follows, and needs no answer.
    ///
    /// # Errors
    /// `EINVAL` for more than 56 bytes of private data, or 180 for UD.
    pub fn connect(&self, params: &ConnParams<'_>) -> Result<()> {
        self.explained().connect(params).map_err(Refusal::errno)
    }

    /// Accepts the request that made this id. First set the id's handler, move the QP to RTR and
    /// RTS, and post receives, since the peer may send as soon as it has the reply. The read limits
    /// should not exceed the offer's [`our_limits`](crate::Offer::our_limits).
    ///
    /// `Established`, `Rejected` or `Unreachable` follows; for UD, no event does.
    ///
    /// # Errors
    /// `EINVAL` for more than 196 bytes of private data, or 136 for UD. A failure rejects the
    /// request, so the call cannot be repeated.
    pub fn accept(&self, params: &ConnParams<'_>) -> Result<()> {
        self.explained().accept(params).map_err(Refusal::errno)
    }

    /// Confirms the peer's reply. The active side must call it, or [`reject`](Self::reject), after
    /// `ConnectResponse`, once its QP is ready. The connection is established when it returns, and
    /// only the peer gets `Established`.
    ///
    /// # Errors
    /// `EINVAL` if a REJ has come since the reply. A failure rejects the connection, if that is
    /// still possible.
    pub fn establish(&self) -> Result<()> {
        self.explained().establish().map_err(Refusal::errno)
    }

    /// Refuses a request or a reply, or ends any other unfinished handshake. The peer gets
    /// `Rejected` with `reason` and the private data, or for UD `ServiceRefused`. The caller must
    /// still destroy the id.
    ///
    /// # Errors
    /// `EINVAL` for more than 148 bytes of private data, or 136 for UD, and once the connection is
    /// established.
    pub fn reject(&self, reason: RejectReason, private_data: &[u8]) -> Result<()> {
        self.explained().reject(reason, private_data).map_err(Refusal::errno)
    }

    /// Asks the peer to disconnect, or answers the peer's request. Both sides must call it, and
    /// both get `Disconnected`. Move the QP to the error state to flush its work, and do not use it
    /// for another connection until `TimewaitExit`.
    ///
    /// Once a handshake has begun the call always succeeds, even if there is nothing to do.
    pub fn disconnect(&self) -> Result<()> {
        self.explained().disconnect().map_err(Refusal::errno)
    }

    /// Reports that data has arrived before the peer's confirmation, and raises `Established`. The
    /// passive side calls it when its QP reports `IBV_EVENT_COMM_EST`, so that a lost confirmation
    /// does not fail a working connection.
    ///
    /// # Errors
    /// `EISCONN` if the confirmation has come, which the caller may ignore.
    pub fn notify_established(&self) -> Result<()> {
        self.explained().notify_established().map_err(Refusal::errno)
    }

    /// The attributes that move the id's QP to `state`, for the caller to give to `ibv_modify_qp`.
    ///
    /// The id must have a device. Ask for RTR and RTS only after `ConnectRequest` or
    /// `ConnectResponse`, and ask for INIT again at that point, since the access rights depend on
    /// the handshake.
    pub fn qp_attr(&self, state: QpState) -> Result<QpAttr> {
        self.explained().qp_attr(state).map_err(Refusal::errno)
    }

    /// Joins an IPv4 group from a UD id, and raises `MulticastJoin` with the address to send to.
    /// First give the id a device, by binding a specific address or by resolving one. To receive,
    /// attach a QP to the group; a send-only member does not.
    pub fn join(&self, group: impl Into<Address>) -> Result<Membership> {
        self.explained().join(group).map_err(Refusal::errno)
    }

    /// Leaves a group. The caller detaches any QP that it attached. If the join's callback has not
    /// begun, it never does.
    ///
    /// # Errors
    /// `ENOENT` if the id does not have this membership.
    pub fn leave(&self, membership: Membership) -> Result<()> {
        self.explained().leave(membership).map_err(Refusal::errno)
    }

    /// Lets other ids with this option bind the same port. Set it before binding. A listener must
    /// still be alone on its port, and only an idle id can clear the option.
    pub fn set_reuse_address(&self, reuse: bool) -> Result<()> {
        self.explained().set_reuse_address(reuse).map_err(Refusal::errno)
    }

    /// Whether a wildcard covers only its own address family. Set it before listening.
    pub fn set_family_only(&self, only: bool) -> Result<()> {
        self.explained().set_family_only(only).map_err(Refusal::errno)
    }

    /// Sets the traffic class of the connection. Call it before
    /// [`resolve_route`](Self::resolve_route).
    pub fn set_type_of_service(&self, type_of_service: u8) -> Result<()> {
        self.explained().set_type_of_service(type_of_service).map_err(Refusal::errno)
    }

    /// Sets a reliable QP's acknowledgement timeout to 4.096 µs × 2 to this power. Call it before
    /// [`resolve_route`](Self::resolve_route), or on the passive side before asking for the
    /// attributes for RTS.
    pub fn set_ack_timeout(&self, exponent: u8) -> Result<()> {
        self.explained().set_ack_timeout(exponent).map_err(Refusal::errno)
    }
}
