//! The commands that act on a handle's id. [`IdRef`] documents what each does.

use std::time::Duration;

#[cfg(doc)]
use softcm_cm_core::IdRef;
use softcm_cm_core::host::{Checked, Explained, Refusal};
use softcm_cm_core::{
    Address, ConnParams, Event, IdInfo, PathRecord, QpAttr, QpState, RejectReason, Result,
};

use crate::queue::{Group, QueuedEvent};
use crate::{Channel, GroupHandle, Handle};

/// Linux's default for the sysctl `net.rdma_ucm.max_backlog`.
const MAX_BACKLOG: u32 = 1024;

/// A setting of an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IdOption {
    /// See [`IdRef::set_type_of_service`].
    TypeOfService(u8),
    /// See [`IdRef::set_reuse_address`].
    ReuseAddress(bool),
    /// See [`IdRef::set_family_only`].
    FamilyOnly(bool),
    /// See [`IdRef::set_ack_timeout`].
    AckTimeout(u8),
    /// See [`IdRef::set_path`].
    Path(PathRecord),
}

impl IdOption {
    pub(crate) fn apply(self, id: Explained<'_>) -> Checked<()> {
        match self {
            Self::TypeOfService(value) => id.set_type_of_service(value),
            Self::ReuseAddress(value) => id.set_reuse_address(value),
            Self::FamilyOnly(value) => id.set_family_only(value),
            Self::AckTimeout(value) => id.set_ack_timeout(value),
            Self::Path(path) => id.set_path(path),
        }
    }
}

impl Channel {
    /// See [`IdRef::bind`].
    pub fn bind(&self, handle: Handle, address: impl Into<Address>) -> Result<()> {
        self.downcall(handle, |_, id| id.bind(address)).map_err(Refusal::errno)
    }

    /// See [`IdRef::listen`]. At most `backlog` requests wait unfetched, and the peer must repeat
    /// any other. Zero, or more than 1024, means 1024.
    pub fn listen(&self, handle: Handle, backlog: u32) -> Result<()> {
        self.try_listen(handle, backlog).map_err(Refusal::errno)
    }

    pub(crate) fn try_listen(&self, handle: Handle, backlog: u32) -> Checked<()> {
        let backlog = if (1..=MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        self.downcall(handle, |context, id| {
            let owner = context.owner();
            owner.queue()?.lock().state_of(handle).set_backlog(backlog);
            id.listen()
        })
    }

    /// See [`IdRef::resolve_addr`].
    pub fn resolve_addr(
        &self,
        handle: Handle,
        source: Option<Address>,
        destination: impl Into<Address>,
        timeout: Duration,
    ) -> Result<()> {
        self.downcall(handle, |_, id| id.resolve_addr(source, destination, timeout))
            .map_err(Refusal::errno)
    }

    /// See [`IdRef::resolve_route`].
    pub fn resolve_route(&self, handle: Handle, timeout: Duration) -> Result<()> {
        self.downcall(handle, |_, id| id.resolve_route(timeout)).map_err(Refusal::errno)
    }

    /// See [`IdRef::connect`].
    pub fn connect(&self, handle: Handle, params: &ConnParams<'_>) -> Result<()> {
        self.downcall(handle, |_, id| id.connect(params)).map_err(Refusal::errno)
    }

    /// See [`IdRef::accept`]. On success the handle's events carry `uid`.
    pub fn accept(&self, handle: Handle, uid: u64, params: &ConnParams<'_>) -> Result<()> {
        self.try_accept(handle, uid, params).map_err(Refusal::errno)
    }

    pub(crate) fn try_accept(
        &self,
        handle: Handle,
        uid: u64,
        params: &ConnParams<'_>,
    ) -> Checked<()> {
        self.downcall(handle, |context, id| {
            // Hold the lock until the tag is set, or the peer's answer would be dropped.
            let mut owner = context.owner();
            id.accept(params)?;
            owner.uid = uid;
            Ok(())
        })
    }

    /// See [`IdRef::establish`].
    pub fn establish(&self, handle: Handle) -> Result<()> {
        self.downcall(handle, |_, id| id.establish()).map_err(Refusal::errno)
    }

    /// See [`IdRef::reject`]. A program may give only reasons 28 and 35.
    pub fn reject(&self, handle: Handle, reason: RejectReason, private_data: &[u8]) -> Result<()> {
        self.try_reject(handle, reason, private_data).map_err(Refusal::errno)
    }

    pub(crate) fn try_reject(
        &self,
        handle: Handle,
        reason: RejectReason,
        private_data: &[u8],
    ) -> Checked<()> {
        if !matches!(reason, RejectReason::CONSUMER | RejectReason::VENDOR_OPTION) {
            return Err(Refusal::ReservedRejectReason(reason));
        }
        self.downcall(handle, |_, id| id.reject(reason, private_data))
    }

    /// See [`IdRef::disconnect`].
    pub fn disconnect(&self, handle: Handle) -> Result<()> {
        self.downcall(handle, |_, id| id.disconnect()).map_err(Refusal::errno)
    }

    /// See [`IdRef::notify_established`].
    pub fn notify_established(&self, handle: Handle) -> Result<()> {
        self.downcall(handle, |_, id| id.notify_established()).map_err(Refusal::errno)
    }

    /// See [`IdRef::qp_attr`].
    pub fn qp_attr(&self, handle: Handle, state: QpState) -> Result<QpAttr> {
        self.downcall(handle, |_, id| id.qp_attr(state)).map_err(Refusal::errno)
    }

    /// See [`IdRef::info`].
    pub fn query(&self, handle: Handle) -> Result<IdInfo> {
        self.downcall(handle, |_, id| id.info()).map_err(Refusal::errno)
    }

    /// Changes one setting.
    pub fn set_option(&self, handle: Handle, option: IdOption) -> Result<()> {
        self.downcall(handle, |_, id| option.apply(id)).map_err(Refusal::errno)
    }

    /// Queues an [`Event::User`] for the handle.
    pub fn write_event(&self, handle: Handle, status: i32, argument: u64) -> Result<()> {
        self.queue_own_event(handle, Event::User { internal: false, status, argument })
            .map_err(Refusal::errno)
    }

    pub(crate) fn queue_own_event(&self, handle: Handle, event: Event) -> Checked<()> {
        self.downcall(handle, |context, _| {
            let owner = context.owner();
            owner.queue()?.lock().push(QueuedEvent { handle, uid: owner.uid, group: None, event });
            Ok(())
        })
    }

    /// See [`IdRef::join`]. The group's event carries `uid`.
    pub fn join(&self, handle: Handle, uid: u64, group: impl Into<Address>) -> Result<GroupHandle> {
        self.join_and_respond(handle, uid, group.into(), |_| Ok(())).map_err(Refusal::errno)
    }

    /// Unless `respond` succeeds, the join is undone before its event can be queued.
    pub(crate) fn join_and_respond(
        &self,
        handle: Handle,
        uid: u64,
        address: Address,
        respond: impl FnOnce(GroupHandle) -> Checked<()>,
    ) -> Checked<GroupHandle> {
        let groups = &self.tables.groups;
        self.downcall(handle, |context, id| {
            let owner = context.owner();
            let queue = owner.queue()?;
            let membership = id.join(address)?;
            let responded = groups.reserve().ok_or(Refusal::NoFreeHandle).and_then(|group| {
                respond(GroupHandle(group)).inspect_err(|_| groups.release(group))?;
                Ok(GroupHandle(group))
            });
            let Ok(group) = responded else { return id.leave(membership).and(responded) };
            let joined = Group { handle: group, membership, uid, reported: 0 };
            queue.lock().state_of(handle).groups.push(joined);
            groups.publish(group.0, context);
            Ok(group)
        })
    }

    /// Leaves a group and discards its queued event. Gives the number of its events ever fetched.
    pub fn leave(&self, group: GroupHandle) -> Result<u32> {
        self.try_leave(group).map_err(Refusal::errno)
    }

    pub(crate) fn try_leave(&self, group: GroupHandle) -> Checked<u32> {
        let groups = &self.tables.groups;
        let context = groups.get(group.0).ok_or(Refusal::NoSuchGroup)?;
        let id = context.enter(&self.queue)?;
        let left = context.owner().queue()?.lock().remove_group(context.handle, group);
        let left = left.ok_or(Refusal::NoSuchGroup)?;
        groups.hide(group.0);
        groups.release(group.0);
        id.explained().leave(left.membership)?;
        Ok(left.reported)
    }
}
