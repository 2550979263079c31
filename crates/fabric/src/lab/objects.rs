//! Numbers for what a program holds by pointer or by descriptor.

use super::Lab;
use super::ids::channel_object;
use rustix::fd::RawFd;
use softcm_abi::QpState;
use softcm_lab::trace::{Entry, Layer, Object, ObjectKind};
use softcm_verbs::Qpn;
use std::collections::HashMap;

#[derive(Default)]
pub(super) struct Objects {
    /// With the address of the device context that each belongs to, or zero.
    by_address: HashMap<usize, (Object, usize)>,
    completion_channels: HashMap<RawFd, Object>,
    counts: HashMap<ObjectKind, u64>,
}

impl Lab {
    /// The next name for an object of this kind.
    pub fn new_object(&self, kind: ObjectKind) -> Object {
        let mut objects = self.objects.lock();
        let count = objects.counts.entry(kind).or_default();
        *count += 1;
        Object { kind, number: *count }
    }

    pub fn remember(&self, address: usize, object: Object, context: usize, fd: Option<RawFd>) {
        let mut objects = self.objects.lock();
        objects.by_address.insert(address, (object, context));
        objects.completion_channels.extend(fd.map(|fd| (fd, object)));
    }

    pub fn object_at(&self, address: usize) -> Option<Object> {
        self.objects.lock().by_address.get(&address).map(|(object, _)| *object)
    }

    /// Forgets `object`, unless its address has gone to another since it was freed.
    pub fn forget(&self, address: usize, object: Object) {
        let mut objects = self.objects.lock();
        if objects.by_address.get(&address).is_some_and(|(known, _)| *known == object) {
            objects.by_address.remove(&address);
        }
        if object.kind == ObjectKind::CompChannel {
            objects.completion_channels.retain(|_, channel| *channel != object);
        }
    }

    /// Closing a device context has destroyed all that it held.
    pub fn context_closed(&self, context: usize) {
        let objects = self.objects.lock();
        let held = objects.by_address.iter().filter(|(_, (_, owner))| *owner == context);
        let mut held: Vec<_> = held.map(|(address, (object, _))| (*object, *address)).collect();
        drop(objects);
        held.sort();
        for (object, address) in held {
            self.forget(address, object);
            self.record(Entry::Destroyed { object });
        }
    }

    /// The event channel or completion channel behind a descriptor.
    pub fn channel_at(&self, fd: RawFd) -> Option<Object> {
        let events = self.node().event_channel_number(fd).map(channel_object);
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

    pub(crate) fn device_removed(&self, name: &str) {
        self.record(Entry::DeviceRemoved { device: name.to_owned() });
    }

    #[cold]
    pub(crate) fn qp_changed(&self, qp: Qpn, state: QpState) {
        let object = Object { kind: ObjectKind::Qp, number: qp.0.into() };
        self.record(Entry::State { object, layer: Layer::Qp, state: super::name(state) });
    }
}
