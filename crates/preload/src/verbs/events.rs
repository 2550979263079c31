//! Completion channels and asynchronous events.

use super::Head;
use super::context::ContextPtr;
use super::cq::Cq;
use super::qp::Qp;
use super::srq::Srq;
use super::tracking;
use crate::boundary::{caught, status, uncancellable};
use crate::process::Owner;
use crate::waiting::{Outcome, take_event};
use rustix::fd::{AsRawFd, IntoRawFd, OwnedFd};
use softcm_abi::{EventType, ibv_async_event, ibv_comp_channel};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Notice, Queue};
use softcm_node::EventNotifier;
use softcm_verbs::{ChannelId, EventSource};
use std::ffi::{c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::sync::Arc;

#[repr(C)]
pub(super) struct CompChannel {
    pub head: Head<ibv_comp_channel>,
    pub owner: Owner,
    pub id: ChannelId,
    descriptor: OwnedFd,
    /// A forked child must not drop its parent's.
    notifier: ManuallyDrop<Arc<EventNotifier>>,
}

/// Adds to the number of CQs that a channel's `refcnt` shows, and returns the number before.
///
/// # Safety
///
/// `channel` is null, or has not been destroyed.
pub(super) unsafe fn count_users(channel: *mut ibv_comp_channel, change: c_int) -> c_int {
    if channel.is_null() {
        return 0;
    }
    // SAFETY: as the caller promises, and only this function changes the field.
    let count = unsafe { std::sync::atomic::AtomicI32::from_ptr(&raw mut (*channel).refcnt) };
    count.fetch_add(change, std::sync::atomic::Ordering::AcqRel)
}

/// Unlike dropping it, this allows for a program that has closed it already.
pub(super) fn close_program_descriptor(descriptor: OwnedFd) {
    // SAFETY: libibverbs would close this number now, whatever had become of it.
    let _ = uncancellable(|| Ok(unsafe { libc::close(descriptor.into_raw_fd()) }));
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_create_comp_channel(context: ContextPtr) -> *mut CompChannel {
    tracking::make(context, || {
        let (node, opening) = context.opening()?;
        let (notifier, descriptor) = EventNotifier::new()?;
        let id = node.with_engine(|engine| engine.create_channel(opening.id, notifier.clone()))?;
        let head = Head::new(ibv_comp_channel {
            context: context.as_ptr(),
            fd: descriptor.as_raw_fd(),
            refcnt: 0,
        });
        Ok(Box::new(CompChannel {
            head,
            owner: Owner(node),
            id,
            descriptor,
            notifier: ManuallyDrop::new(notifier),
        }))
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut CompChannel) -> c_int {
    status("ibv_destroy_comp_channel", || {
        // SAFETY: the channel lives until it is freed below.
        let (owner, id) = unsafe { ((*channel).owner, (*channel).id) };
        // SAFETY: the same. A forked child's engine does not know of these users.
        let users = unsafe { count_users(channel.cast(), 0) } as u32;
        tracking::unmake(channel, || {
            softcm_verbs::require(users == 0, softcm_verbs::Error::InUse { users })?;
            owner.destroy(|node| node.with_engine(|engine| engine.destroy_channel(id)))
        })?;
        // SAFETY: the program has finished with it.
        let CompChannel { descriptor, notifier, .. } = *unsafe { Box::from_raw(channel) };
        close_program_descriptor(descriptor);
        if owner.node().is_ok() {
            drop(ManuallyDrop::into_inner(notifier));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_get_cq_event(
    channel: &CompChannel,
    cq: *mut *mut Cq,
    cq_context: *mut *mut c_void,
) -> Outcome {
    Outcome::of(|| {
        let (node, id, notifier) =
            (channel.owner.node()?, channel.id, Arc::clone(&channel.notifier));
        take_event(node, Call::GetCqEvent, (&notifier, channel.descriptor.as_raw_fd()), move || {
            let (_, cookie) = node.with_engine(|engine| engine.take_cq_event(id))?;
            node.notice(Notice::Fetched { object: Address(cookie), queue: Queue::Completion });
            let source = std::ptr::with_exposed_provenance_mut::<Cq>(cookie);
            // SAFETY: a CQ outlives its unacknowledged events, and the program is still in the call.
            unsafe { (*cq, *cq_context) = (source, (*(*source).head.as_ptr())._cq.cq_context) };
            Ok(0)
        })
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_ack_cq_events(cq: *const Cq, count: c_uint) {
    // SAFETY: the CQ lives at least until these events are acknowledged.
    let (owner, id) = unsafe { ((*cq).owner, (*cq).id) };
    let _ = caught(|| {
        let node = owner.node()?;
        node.notice(Notice::Acked { object: Address::of(cq), queue: Queue::Completion, count });
        node.engine().ack_cq_events(id, count);
        Ok(())
    });
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_get_async_event(
    context: ContextPtr,
    event: *mut ibv_async_event,
) -> Outcome {
    Outcome::of(|| {
        let (node, opening) = context.opening()?;
        let (id, notifier) = (opening.id, opening.notifier.clone());
        take_event(node, Call::GetAsyncEvent, (&notifier, context.async_fd()), move || {
            let taken = node.with_engine(|engine| engine.take_async_event(id))?;
            node.notice(Notice::Fetched { object: Address(taken.cookie), queue: Queue::Async });
            node.notice(Notice::AsyncEvent(taken.kind));
            let element = std::ptr::with_exposed_provenance_mut(taken.cookie);
            // SAFETY: the program is still in the call.
            unsafe { event.write(ibv_async_event { element, event_type: taken.kind as u32 }) };
            Ok(0)
        })
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_ack_async_event(event: &ibv_async_event) {
    let (cq, qp, srq) =
        (event.element.cast::<Cq>(), event.element.cast::<Qp>(), event.element.cast::<Srq>());
    // SAFETY: the event's type says what it is about, and that lives until this acknowledgement.
    let (owner, source) = unsafe {
        match EventType::from_raw(event.event_type) {
            None | Some(EventType::DeviceFatal) => return,
            Some(EventType::PortActive | EventType::PortErr | EventType::GidChange) => return,
            Some(EventType::CqErr) => ((*cq).owner, EventSource::Cq((*cq).id)),
            Some(EventType::SrqLimitReached) => ((*srq).owner, EventSource::Srq((*srq).id)),
            Some(_) => ((*qp).owner, EventSource::Qp((*qp).number)),
        }
    };
    let _ = uncancellable(|| {
        let node = owner.node()?;
        node.notice(Notice::Acked {
            object: Address::of(event.element),
            queue: Queue::Async,
            count: 1,
        });
        node.engine().ack_async_event(source);
        Ok(())
    });
}
