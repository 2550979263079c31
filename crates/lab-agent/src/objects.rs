//! Names for what a program holds by pointer or by descriptor.

use crate::Lab;
use crate::ids::channel_object;
use rustix::fd::RawFd;
use softcm_abi::QpState;
use softcm_hooks::{Address, Created};
use softcm_lab::trace::{Entry, Layer, Object, ObjectKind};
use softcm_verbs::Qpn;
use std::collections::HashMap;

#[derive(Default)]
pub(crate) struct Objects {
    /// With the device context that each verbs object belongs to.
    by_address: HashMap<Address, (Object, Option<Address>)>,
    completion_channels: HashMap<RawFd, Object>,
    counts: HashMap<ObjectKind, u64>,
}

pub(crate) fn qp_object(qp: Qpn) -> Object {
    Object { kind: ObjectKind::Qp, number: qp.0.into() }
}

impl Lab {
    pub(crate) fn created(
        &self,
        Created { kind, address, context, device, uses, number, fd }: Created<'_>,
    ) {
        let mut objects = self.objects.lock();
        let count = objects.counts.entry(kind).or_default();
        *count += 1;
        let object = number.map_or(Object { kind, number: *count }, qp_object);
        objects.completion_channels.extend(fd.map(|fd| (fd, object)));
        drop(objects);
        self.remember(address, object, Some(context));
        self.note_device(object, device);
        if kind == ObjectKind::Cq {
            self.begin_counting(address, object);
        }
        let mut uses: Vec<_> = uses.iter().filter_map(|used| self.object_at(*used)).collect();
        uses.dedup();
        let device = Some(device.to_string_lossy().into_owned());
        self.record_call(Entry::Created { object, uses, device, fd, listener: None });
    }

    pub(crate) fn destroyed(&self, address: Address) {
        let Some(object) = self.forget(address) else { return };
        match object.kind {
            ObjectKind::Cq => self.end_counting(address),
            ObjectKind::Mr => self.deregistered(address),
            ObjectKind::Qp => self.troubles.lock().forget(Qpn(object.number as u32)),
            _ => {}
        }
        self.record(Entry::Destroyed { object });
    }

    /// Once a QP or a region has begun to go, a peer's work can fail. The checker needs the place by then.
    pub(crate) fn destroying(&self, address: Address) {
        let can_fail_work = |it: &Object| matches!(it.kind, ObjectKind::Qp | ObjectKind::Mr);
        if let Some(object) = self.object_at(address).filter(can_fail_work) {
            self.tell_checker(Entry::Destroying { object });
        }
    }

    pub(crate) fn remember(&self, address: Address, object: Object, context: Option<Address>) {
        self.objects.lock().by_address.insert(address, (object, context));
    }

    pub(crate) fn object_at(&self, address: Address) -> Option<Object> {
        self.objects.lock().by_address.get(&address).map(|(object, _)| *object)
    }

    /// Call before the structure is freed, since its address may then go to another.
    pub(crate) fn forget(&self, address: Address) -> Option<Object> {
        let mut objects = self.objects.lock();
        let (object, _) = objects.by_address.remove(&address)?;
        self.devices.forget(object);
        if object.kind == ObjectKind::CompChannel {
            objects.completion_channels.retain(|_, channel| *channel != object);
        }
        Some(object)
    }

    pub(crate) fn context_closed(&self, context: Address) {
        let objects = self.objects.lock();
        let held = objects.by_address.iter().filter(|(_, (_, owner))| *owner == Some(context));
        let mut held: Vec<_> = held.map(|(address, (object, _))| (*object, *address)).collect();
        drop(objects);
        held.sort_by_key(|(object, _)| *object);
        held.into_iter().for_each(|(_, address)| self.destroyed(address));
    }

    /// The event channel or completion channel behind a descriptor.
    pub(crate) fn channel_at(&self, fd: RawFd) -> Option<Object> {
        let events = self.node().channel_at(fd).map(|file| channel_object(file.channel().number()));
        events.or_else(|| self.objects.lock().completion_channels.get(&fd).copied())
    }

    pub(crate) fn channel_opened(&self, number: u64, fd: RawFd) {
        let (object, uses) = (channel_object(number), Vec::new());
        self.record_call(Entry::Created {
            object,
            uses,
            device: None,
            fd: Some(fd),
            listener: None,
        });
    }

    pub(crate) fn channel_closed(&self, number: u64) {
        self.record(Entry::Destroyed { object: channel_object(number) });
    }

    pub(crate) fn qp_changed(&self, qp: Qpn, state: QpState) {
        let state = qp_state_name(state).to_owned();
        self.record(Entry::State { object: qp_object(qp), layer: Layer::Qp, state });
    }
}

/// Such as `RTS`.
pub(crate) fn qp_state_name(state: QpState) -> &'static str {
    state.c_name().trim_start_matches("IBV_QPS_")
}
