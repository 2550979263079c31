//! Completion queues.

use super::context::ContextPtr;
use super::events::{CompChannel, count_users};
use super::tracking;
use super::{Handled, Head, Section, create_at, destroy, handled};
use crate::boundary::{Result, caught, data_status, status};
use crate::process::{Owner, attempt};
use softcm_abi::{ibv_cq, ibv_cq_ex, ibv_wc};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Notice, Verb};
use softcm_os::guest::order_at;
use softcm_verbs::{Backlog, CqId, within};
use std::ffi::{c_int, c_void};

#[repr(C)]
pub(super) struct Cq {
    pub head: Head<ibv_cq_ex>,
    pub owner: Owner,
    pub id: CqId,
    backlog: Backlog,
    /// What the extended interface is looking at.
    pub current: Section<ibv_wc>,
}

handled!(Cq: _cq.handle == |cq| cq.id.0);

impl Cq {
    /// `extension` is the head beyond its `ibv_cq`.
    pub(super) fn create(
        context: ContextPtr,
        (capacity, vector): (u32, u32),
        cq_context: *mut c_void,
        channel: Option<&CompChannel>,
        extension: ibv_cq_ex,
    ) -> Result<Box<Self>> {
        let (node, context_id) = context.live()?;
        within("comp_vector", vector, 0..=node.card().completion_vectors - 1)?;
        let channel_id =
            channel.map(|channel| channel.owner.node().map(|_| channel.id)).transpose()?;
        create_at(|address| {
            let (id, capacity, backlog) = node.with_engine(|engine| {
                engine.create_cq(context_id, capacity, channel_id, address)
            })?;
            let channel = channel.map_or(std::ptr::null_mut(), |channel| channel.head.as_ptr());
            // SAFETY: the channel is the one that the program passed.
            unsafe { count_users(channel, 1) };
            let _cq = ibv_cq {
                context: context.as_ptr(),
                channel,
                cq_context,
                handle: id.0,
                cqe: capacity as c_int,
                ..ibv_cq::default()
            };
            Ok(Self {
                head: Head::new(ibv_cq_ex { _cq, ..extension }),
                owner: Owner(node),
                id,
                backlog,
                current: Section::default(),
            })
        })
    }

    #[inline(always)]
    pub(super) fn poll(&self, limit: usize, deliver: impl FnMut(ibv_wc)) -> Result<usize> {
        order_at(self);
        caught(|| self.owner.node()?.poll_cq(self.id, &self.backlog, limit, deliver))
    }
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_create_cq(
    context: ContextPtr,
    capacity: u32,
    cq_context: *mut c_void,
    channel: Option<&CompChannel>,
    vector: u32,
) -> *mut Cq {
    tracking::make(context, || {
        Cq::create(context, (capacity, vector), cq_context, channel, ibv_cq_ex::default())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_resize_cq(cq: &Cq, capacity: u32) -> c_int {
    status(Verb::on("ibv_resize_cq", cq), || {
        let node = cq.check_handle()?.owner.node()?;
        let resize = || node.with_engine(|engine| engine.resize_cq(cq.id, capacity));
        let capacity = attempt(Call::ResizeCq, Some(Address::of(cq)), resize)?;
        // SAFETY: only this call writes the field.
        unsafe { (*cq.head.as_ptr())._cq.cqe = capacity as c_int };
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    // SAFETY: the program has finished with it, once it has acknowledged its events.
    // Its channel cannot be destroyed until the count is lowered.
    unsafe {
        destroy(cq, |cq| {
            cq.owner.destroy(|node| node.engine().destroy_cq(cq.id))?;
            count_users((*cq.head.as_ptr())._cq.channel, -1);
            Ok(())
        })
    }
}

#[entry_point]
pub(super) unsafe extern "C" fn poll_cq(cq: &Cq, room: c_int, mut next: *mut ibv_wc) -> c_int {
    // SAFETY: the program says how many completions there is room for.
    let deliver = |completion| unsafe {
        next.write_unaligned(completion);
        next = next.add(1);
    };
    cq.poll(room.max(0) as usize, deliver)
        .map_or_else(|error| -error.errno().0, |count| count as c_int)
}

#[entry_point]
pub(super) unsafe extern "C" fn req_notify_cq(cq: &Cq, solicited_only: c_int) -> c_int {
    data_status("ibv_req_notify_cq", || {
        let (node, address) = (cq.check_handle()?.owner.node()?, Address::of(cq));
        attempt(Call::ReqNotifyCq, Some(address), || node.arm_cq(cq.id, solicited_only != 0))?;
        node.notice(Notice::Armed(address));
        Ok(())
    })
}
