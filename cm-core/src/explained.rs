//! The calls on an id, each giving the reason for a failure in place of an errno.

use std::time::Duration;

use crate::engine::Engine;
use crate::host::{Checked, Command, Host};
use crate::{
    Address, ConnParams, IdInfo, IdRef, Membership, PathRecord, QpAttr, QpState, RejectReason,
};

/// An id whose calls fail with a [`Refusal`](crate::host::Refusal).
#[derive(Clone, Copy, Debug)]
pub struct Explained<'a>(pub(crate) &'a IdRef);

#[allow(missing_docs, reason = "`IdRef` documents the methods of the same names")]
impl<'a> Explained<'a> {
    /// The id's host, if it is observing.
    pub fn observer(self) -> Option<&'a dyn Host> {
        self.0.cm.observer()
    }

    pub fn info(self) -> Checked<IdInfo> {
        self.0.with(|engine, key| Ok(engine.info(key)))
    }

    pub fn bind(self, address: impl Into<Address>) -> Checked<()> {
        let address = address.into();
        self.0.call(Command::Bind, |engine, key| engine.bind(key, address, None))
    }

    pub fn listen(self) -> Checked<()> {
        self.0.call(Command::Listen, Engine::listen)
    }

    pub fn resolve_addr(
        self,
        source: Option<Address>,
        destination: impl Into<Address>,
        timeout: Duration,
    ) -> Checked<()> {
        let destination = destination.into();
        self.0.call(Command::ResolveAddr, |engine, key| {
            engine.resolve_addr(key, source, destination, timeout)
        })
    }

    pub fn resolve_route(self, timeout: Duration) -> Checked<()> {
        self.0.call(Command::ResolveRoute, |engine, key| engine.resolve_route(key, timeout))
    }

    pub fn set_path(self, path: PathRecord) -> Checked<()> {
        self.0.with(|engine, key| engine.set_path(key, path))
    }

    pub fn connect(self, params: &ConnParams<'_>) -> Checked<()> {
        self.0.call(Command::Connect, |engine, key| engine.connect(key, params))
    }

    pub fn accept(self, params: &ConnParams<'_>) -> Checked<()> {
        self.0.call(Command::Accept, |engine, key| engine.accept(key, Some(params)))
    }

    pub fn establish(self) -> Checked<()> {
        self.0.call(Command::Establish, |engine, key| engine.accept(key, None))
    }

    pub fn reject(self, reason: RejectReason, private_data: &[u8]) -> Checked<()> {
        self.0.call(Command::Reject, |engine, key| engine.reject(key, reason, private_data))
    }

    pub fn disconnect(self) -> Checked<()> {
        self.0.call(Command::Disconnect, Engine::disconnect)
    }

    pub fn notify_established(self) -> Checked<()> {
        self.0.call(Command::Notify, Engine::notify_established)
    }

    /// Reports that the QP has switched paths. It only checks that the id is established.
    pub fn notify_path_migrated(self) -> Checked<()> {
        self.0.with(|engine, key| engine.notify_path_migrated(key))
    }

    pub fn qp_attr(self, state: QpState) -> Checked<QpAttr> {
        self.0.with(|engine, key| engine.qp_attr(key, state))
    }

    pub fn join(self, group: impl Into<Address>) -> Checked<Membership> {
        let group = group.into();
        self.0.call(Command::JoinMcast, |engine, key| engine.join(key, group))
    }

    pub fn leave(self, membership: Membership) -> Checked<()> {
        self.0.call(Command::LeaveMcast, |engine, key| engine.leave(key, membership))
    }

    pub fn set_reuse_address(self, reuse: bool) -> Checked<()> {
        self.0.with(|engine, key| engine.set_reuse_address(key, reuse))
    }

    pub fn set_family_only(self, only: bool) -> Checked<()> {
        self.0.with(|engine, key| engine.set_family_only(key, only))
    }

    pub fn set_type_of_service(self, type_of_service: u8) -> Checked<()> {
        self.0.with(|engine, key| {
            engine.set_type_of_service(key, type_of_service);
            Ok(())
        })
    }

    pub fn set_ack_timeout(self, exponent: u8) -> Checked<()> {
        self.0.with(|engine, key| engine.set_ack_timeout(key, exponent))
    }
}
