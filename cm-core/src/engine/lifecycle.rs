//! Creating and destroying ids, and adding and removing devices.

use std::collections::VecDeque;
use std::net::IpAddr;

use super::work::Work;
use super::{CallbackState, Engine, Handler, IdRecord, Key, Options};
use crate::handshake::Handshake;
use crate::host::Observation;
use crate::{Device, DeviceId, Event, IdNumber, IdState, PortSpace, QpType};

impl Engine {
    pub(crate) fn create(&mut self, space: PortSpace, qp_type: QpType) -> (Key, IdNumber) {
        let key = self.insert(space, space.qp_type(qp_type));
        self.report_change(key);
        (key, self.ids[key].number)
    }

    pub(super) fn insert(&mut self, space: PortSpace, qp_type: QpType) -> Key {
        self.last_number += 1;
        self.ids.insert(Box::new(IdRecord {
            number: IdNumber(self.last_number),
            space,
            qp_type,
            state: IdState::Idle,
            options: Options::default(),
            source: None,
            destination: None,
            device: None,
            interface: None,
            port: None,
            path: None,
            qkey: 0,
            exchange: None,
            deadline: None,
            neighbour_wait: None,
            memberships: Vec::new(),
            // Seldom does more than one wait, and the first push would make room for four.
            work: VecDeque::with_capacity(1),
            handler: None,
            callback: CallbackState::Idle,
        }))
    }

    /// No callback of the id may be running. Gives back its handler, to be dropped without the lock.
    #[must_use]
    pub(crate) fn destroy(&mut self, key: Key) -> Option<Handler> {
        self.release_port(key);
        self.drive(key, None, |handshake| handshake.abandon());
        self.stop_timer(key);
        self.cancel_work(key);
        let id = self.ids.remove(key)?;
        if let Some(exchange) = &id.exchange {
            self.by_local_id.remove(&exchange.handshake.terms().local_id);
        }
        self.observe(Observation::Destroyed { id: id.number });
        id.handler
    }

    /// Sends what destroying each id would send, as the kernel does for a process that has died.
    pub(crate) fn abandon_handshakes(&mut self) {
        for key in self.all_keys() {
            self.drive(key, None, Handshake::abandon);
        }
    }

    /// Oldest first.
    pub(crate) fn all_keys(&self) -> Vec<Key> {
        self.keys_where(|_| true)
    }

    /// Requests that the listener's handler has not seen are rejected.
    fn cancel_work(&mut self, key: Key) {
        while let Some(work) = self.ids[key].work.pop_front() {
            if let Work::Notice(Event::ConnectRequest { child, .. }) = work
                && self.contains(child)
            {
                self.destroy_unclaimed(child);
            }
        }
    }

    fn destroy_unclaimed(&mut self, key: Key) {
        let handler = self.destroy(key);
        debug_assert!(handler.is_none());
    }

    pub(crate) fn add_device(&mut self, device: Device) {
        if self.device(device.id).is_none() {
            self.devices.push(device);
        }
    }

    /// Gives the ids that are still on the device. Each is destroyed after its last callback.
    pub(crate) fn remove_device(&mut self, device: DeviceId) -> Vec<Key> {
        self.devices.retain(|plugged| plugged.id != device);
        let mut keys = self.keys_where(|id| id.device.is_some_and(|own| own.id == device));
        for &key in &keys {
            let Some(id) = self.ids.get(key) else { continue };
            if id.handler.is_none() && id.callback == CallbackState::Idle {
                self.destroy_unclaimed(key);
            } else if id.state != IdState::DeviceRemoval {
                self.cancel_work(key);
                self.release_port(key);
                self.set_state(key, IdState::DeviceRemoval);
                self.queue(key, Work::Notice(Event::DeviceRemoval));
            }
        }
        keys.retain(|&key| self.contains(key));
        keys
    }

    pub(crate) fn address_changed(&mut self, device: DeviceId) {
        let on_device = |id: &IdRecord| id.interface.is_some_and(|own| own.device == device);
        self.notify_once(Event::AddrChange, on_device);
    }

    pub(crate) fn neighbour_changed(&mut self, neighbour: IpAddr) {
        self.notify_once(Event::Unreachable, |id| {
            let is_active = id.port.is_some();
            is_active && id.path.is_some_and(|path| path.destination == neighbour.into())
        });
    }

    /// Queues `event` on the ids that it concerns, except where the same event is still queued.
    fn notify_once(&mut self, event: Event<Key>, concerns: impl Fn(&IdRecord) -> bool) {
        let is_told = |work: &Work| matches!(work, Work::Notice(queued) if *queued == event);
        for key in self.keys_where(|id| {
            concerns(id) && id.state != IdState::DeviceRemoval && !id.work.iter().any(is_told)
        }) {
            self.queue(key, Work::Notice(event.clone()));
        }
    }

    /// Oldest first.
    pub(super) fn keys_where(&self, wanted: impl Fn(&IdRecord) -> bool) -> Vec<Key> {
        let mut keys: Vec<Key> =
            self.ids.iter().filter(|(_, id)| wanted(id)).map(|(key, _)| key).collect();
        keys.sort_by_key(|&key| self.ids[key].number);
        keys
    }
}
