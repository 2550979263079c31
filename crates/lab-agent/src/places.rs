//! The device and the ports that a fault point concerns, for rules that name one.

use crate::Lab;
use softcm_cm_core::{DeviceId, IdInfo, IdNumber};
use softcm_lab::fault::Scope;
use softcm_lab::trace::{Object, ObjectKind};
use softcm_sync::Mutex;
use softcm_verbs::Plug;
use softcm_wire::cm::{CommId, Message};
use std::collections::HashMap;
use std::ffi::CStr;

/// What a point is reached with.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Object(Option<Object>),
    Device(Plug),
    /// With this process's name for the connection, and its device.
    Message(&'a Message, CommId, DeviceId),
}

impl Subject<'_> {
    pub(crate) fn object(self) -> Option<Object> {
        if let Self::Object(object) = self { object } else { None }
    }
}

/// Where an id is. A device goes by its GUID, which outlasts its removal.
#[derive(Clone, Copy, Default)]
pub(crate) struct IdPlace {
    device: Option<u64>,
    ports: [Option<u16>; 2],
    comm_id: Option<CommId>,
    qp: Option<u32>,
}

impl IdPlace {
    pub(crate) fn of(info: &IdInfo) -> Self {
        Self {
            device: info.device.map(|device| device.guid),
            ports: [info.source, info.destination].map(|end| Some(end?.port())),
            comm_id: info.comm_ids.map(|(local, _)| local),
            qp: info.qp_nums.map(|(own, _)| own),
        }
    }
}

/// The GUID of each verbs object's device.
#[derive(Default)]
pub(crate) struct Devices(Mutex<HashMap<Object, u64>>);

impl Devices {
    pub(crate) fn forget(&self, object: Object) {
        self.0.lock().remove(&object);
    }
}

impl Lab {
    pub(crate) fn note_device(&self, object: Object, device: &CStr) {
        let guid = self.guid_named(&device.to_string_lossy());
        self.devices.0.lock().extend(guid.map(|guid| (object, guid)));
    }

    pub(crate) fn is_within(&self, subject: Subject<'_>, scope: &Scope) -> bool {
        let is_on = |name: &String| {
            self.device_of(subject).is_some_and(|guid| Some(guid) == self.guid_named(name))
        };
        scope.device.as_ref().is_none_or(is_on)
            && scope.port.is_none_or(|port| self.ports_of(subject).contains(&Some(port)))
    }

    fn guid_named(&self, name: &str) -> Option<u64> {
        Some(self.node().registry().devices().find(|device| device.name == name)?.guid)
    }

    fn device_of(&self, subject: Subject<'_>) -> Option<u64> {
        let registry = self.node().registry();
        match subject {
            Subject::Object(Some(Object { kind: ObjectKind::Id, number })) => {
                self.place_of(IdNumber(number)).device
            }
            Subject::Object(object) => self.devices.0.lock().get(&object?).copied(),
            Subject::Device(plug) => registry.guid_of(plug),
            Subject::Message(.., device) => registry.guid_of(Plug(device.0)),
        }
    }

    fn ports_of(&self, subject: Subject<'_>) -> [Option<u16>; 2] {
        let search = |is_wanted: &dyn Fn(&IdPlace) -> bool| {
            self.ids.lock().values().map(|id| id.place).find(is_wanted).unwrap_or_default().ports
        };
        match subject {
            Subject::Object(Some(Object { kind: ObjectKind::Id, number })) => {
                self.place_of(IdNumber(number)).ports
            }
            Subject::Object(Some(Object { kind: ObjectKind::Qp, number })) => {
                search(&|id| id.qp.map(u64::from) == Some(number))
            }
            Subject::Message(Message::Req(request), ..) => [Some(request.service_id.port()), None],
            Subject::Message(Message::SidrReq(request), ..) => {
                [Some(request.service_id.port()), None]
            }
            Subject::Message(Message::SidrRep(reply), ..) => [Some(reply.service_id.port()), None],
            Subject::Message(_, own, _) => search(&|id| id.comm_id == Some(own)),
            Subject::Object(_) | Subject::Device(_) => [None; 2],
        }
    }

    fn place_of(&self, id: IdNumber) -> IdPlace {
        self.ids.lock().get(&id).map(|known| known.place).unwrap_or_default()
    }
}
