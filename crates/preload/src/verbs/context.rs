//! Open devices and protection domains.
//!
//! librdmacm keeps one of each for ever, so a forked child must be able to use its parent's. It
//! gets its own behind the same pointer when it first does.

use super::tracking;
use super::{
    Handled, Head, cq, cq_ex, destroy, hand_over, handled, memory, post, qp, query, slot, srq,
};
use crate::boundary::{Errno, Error, Result, flag, pointer, require};
use crate::device::Device;
use crate::process::{self, Owner};
use rustix::fd::{AsRawFd, OwnedFd};
use rustix::io::DupFlags;
use softcm_abi::{ABI_IS_EXTENDED, ibv_context, ibv_context_ops, ibv_pd, verbs_context};
use softcm_entry_point::entry_point;
use softcm_hooks::{Address, Call, Notice};
use softcm_node::{EventNotifier, Node};
use softcm_verbs::{ContextId, PdId};
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{ManuallyDrop, offset_of};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

/// A value for each process that has used it. Only the latest is kept, and the others are leaked.
struct PerProcess<T>(AtomicPtr<(Owner, T)>);

impl<T> PerProcess<T> {
    fn new(node: &'static Node, value: T) -> Self {
        Self(AtomicPtr::new(hand_over((Owner(node), value))))
    }

    fn own(&self) -> Option<(&'static Node, &T)> {
        // SAFETY: a value is freed only when `self` is dropped.
        let (owner, value) = unsafe { &*self.0.load(Acquire) };
        Some((owner.node().ok()?, value))
    }

    fn own_or(&self, make: impl FnOnce(&'static Node) -> Result<T>) -> Result<(&'static Node, &T)> {
        if self.own().is_none() {
            let node = process::node()?;
            let _alone = process::devices();
            if self.own().is_none() {
                self.0.store(hand_over((Owner(node), make(node)?)), Release);
            }
        }
        self.own().ok_or(Error::Host(Errno(libc::EACCES)))
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        if self.own().is_some() {
            // SAFETY: this process made the box, and nothing refers to it now.
            drop(unsafe { Box::from_raw(*self.0.get_mut()) });
        }
    }
}

pub(super) struct Opening {
    pub id: ContextId,
    pub notifier: Arc<EventNotifier>,
}

impl Opening {
    fn new(node: &Node, device: &Device) -> Result<(Self, OwnedFd)> {
        let (notifier, descriptor) = EventNotifier::new()?;
        Ok((Self { id: node.open_device(device.plug, notifier.clone())?, notifier }, descriptor))
    }
}

/// The program's pointer is to the end of the head, where `ibv_context` lies.
#[repr(C)]
pub(super) struct Context {
    head: Head<verbs_context>,
    pub device: Arc<Device>,
    opening: PerProcess<Opening>,
    async_descriptor: UnsafeCell<OwnedFd>,
}

/// A `struct ibv_context *` that [`ibv_open_device`] gave. Only an entry point's caller makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct ContextPtr(*mut ibv_context);

impl ContextPtr {
    pub(super) fn as_ptr(self) -> *mut ibv_context {
        self.0
    }

    fn whole(self) -> *mut Context {
        self.0.wrapping_byte_sub(offset_of!(verbs_context, context)).cast()
    }
}

impl std::ops::Deref for ContextPtr {
    type Target = Context;

    fn deref(&self) -> &Context {
        // SAFETY: the program keeps the context open while it uses it or its objects.
        unsafe { &*self.whole() }
    }
}

impl Context {
    pub(super) fn opening(&self) -> Result<(&'static Node, &Opening)> {
        let (node, opening) = self.opening.own_or(|node| {
            let (opening, descriptor) = Opening::new(node, &self.device)?;
            // SAFETY: `own_or` lets one thread in, and the descriptor's number does not change.
            let known_to_program = unsafe { &mut *self.async_descriptor.get() };
            rustix::io::dup3(descriptor, known_to_program, DupFlags::CLOEXEC)?;
            Ok(opening)
        })?;
        node.follow_devices();
        Ok((node, opening))
    }

    /// Fails once the device has been removed.
    pub(super) fn live(&self) -> Result<(&'static Node, ContextId)> {
        let (node, opening) = self.opening()?;
        node.with_engine(|engine| engine.device_of(opening.id))?;
        Ok((node, opening.id))
    }

    pub(super) fn async_fd(&self) -> c_int {
        // SAFETY: nobody writes this field after the device is opened.
        unsafe { (*self.head.as_ptr()).context.async_fd }
    }
}

fn head(node: &Node, device: &Arc<Device>, async_fd: c_int) -> verbs_context {
    let ops = ibv_context_ops {
        alloc_mw: slot!(memory::alloc_mw(_, _)),
        bind_mw: slot!(post::bind_mw(_, _, _)),
        dealloc_mw: slot!(memory::dealloc_mw(_)),
        poll_cq: slot!(cq::poll_cq(_, _, _)),
        req_notify_cq: slot!(cq::req_notify_cq(_, _)),
        post_srq_recv: slot!(srq::post_srq_recv(_, _, _)),
        post_send: slot!(post::post_send(_, _, _)),
        post_recv: slot!(post::post_recv(_, _, _)),
        ..ibv_context_ops::default()
    };
    verbs_context {
        query_port: slot!(query::query_port(_, _, _, _)),
        create_cq_ex: slot!(cq_ex::create_cq_ex(_, _)),
        query_device_ex: slot!(query::query_device_ex(_, _, _, _)),
        create_qp_ex: slot!(qp::create_qp_ex(_, _)),
        sz: size_of::<verbs_context>(),
        context: ibv_context {
            device: Arc::as_ptr(device).cast_mut().cast(),
            ops,
            cmd_fd: -1,
            async_fd,
            num_comp_vectors: node.card().completion_vectors as c_int,
            abi_compat: ABI_IS_EXTENDED,
            ..ibv_context::default()
        },
        ..verbs_context::default()
    }
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_open_device(device: *const Device) -> *mut ibv_context {
    pointer("ibv_open_device", || {
        require(!device.is_null(), Error::Host(Errno(libc::ENODEV)))?;
        require(process::privileges::has_device_files(), Error::Host(Errno::ENOENT))?;
        // SAFETY: the device came from a list, and the count that is borrowed here is not dropped.
        let device = Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(device) }));
        let node = process::node()?;
        let (opening, descriptor) =
            process::attempt_on_device(Call::OpenDevice, &device, || Opening::new(node, &device))?;
        let context = hand_over(Context {
            head: Head::new(head(node, &device, descriptor.as_raw_fd())),
            device,
            opening: PerProcess::new(node, opening),
            async_descriptor: UnsafeCell::new(descriptor),
        });
        Ok(context.wrapping_byte_add(offset_of!(verbs_context, context)).cast())
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_close_device(context: ContextPtr) -> c_int {
    flag("ibv_close_device", || {
        if let Some((node, opening)) = context.opening.own() {
            node.catch_up();
            node.with_engine(|engine| engine.close(opening.id))?;
            node.notice(Notice::ContextClosed(Address::of(context.0)));
        }
        // SAFETY: the program has finished with the context.
        let context = unsafe { Box::from_raw(context.whole()) };
        super::events::close_program_descriptor(context.async_descriptor.into_inner());
        Ok(())
    })
}

#[repr(C)]
pub(super) struct Pd {
    head: Head<ibv_pd>,
    pub context: ContextPtr,
    id: PerProcess<PdId>,
    /// As the head was given it, which a forked child's `id` need not match.
    handle: u32,
}

handled!(Pd: handle == |pd| pd.handle);

impl Pd {
    pub(super) fn id(&self) -> Result<(&'static Node, PdId)> {
        let context = self.check_handle()?.context.opening()?.1.id;
        let (node, id) =
            self.id.own_or(|node| node.with_engine(|engine| engine.alloc_pd(context)))?;
        Ok((node, *id))
    }

    pub(super) fn as_ptr(&self) -> *mut ibv_pd {
        self.head.as_ptr()
    }
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_alloc_pd(context: ContextPtr) -> *mut Pd {
    tracking::make(context, || {
        let (node, opening) = context.opening()?;
        let id = node.with_engine(|engine| engine.alloc_pd(opening.id))?;
        let head = Head::new(ibv_pd { context: context.0, handle: id.0 });
        Ok(Box::new(Pd { head, context, id: PerProcess::new(node, id), handle: id.0 }))
    })
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    let release = |pd: &Pd| match pd.id.own() {
        Some((node, id)) => Ok(node.with_engine(|engine| engine.dealloc_pd(*id))?),
        None => Ok(()),
    };
    // SAFETY: the program has finished with it.
    unsafe { destroy(pd, release) }
}
