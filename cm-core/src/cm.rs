//! The connection manager: one lock around the engine, and the loop that runs handlers outside it.

use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use softcm_sync::{Arc, Condvar, Mutex, MutexGuard, ThreadToken};
use softcm_wire::cm::{Mad, MadBytes};

use crate::engine::{Engine, Key};
use crate::host::{Envelope, Host, Peer};
use crate::{Device, DeviceId, Event, Flow, Id, IdInfo, IdRef, PortSpace, QpType};

struct Shared {
    engine: Mutex<Engine>,
    /// Signalled when an id is destroyed and `Engine::waiters` is not zero.
    destroyed: Condvar,
    observer: Option<Arc<dyn Host>>,
}

/// One process's connection manager. Clones share it, and any thread may use it.
#[derive(Clone)]
pub struct Cm(Arc<Shared>);

type Locked<'a> = MutexGuard<'a, Engine>;

impl Cm {
    /// Makes an idle id with no handler. `qp_type` counts only in [`PortSpace::Ib`].
    pub fn create_id(&self, space: PortSpace, qp_type: QpType) -> Id {
        let (key, number) = self.lock().create(space, qp_type);
        Id::new(IdRef::new(self.clone(), key, number))
    }

    /// Every live id, oldest first.
    pub fn snapshot(&self) -> Vec<IdInfo> {
        self.lock().snapshot()
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        self.0.engine.lock()
    }

    pub(crate) fn destroy(&self, key: Key) {
        let mut engine = self.lock();
        if !engine.contains(key) {
            return;
        }
        match engine.defer_destroy(key) {
            None => {
                let handler = engine.destroy(key);
                self.wake_waiters(&engine);
                drop(engine);
                drop(handler);
            }
            Some(runner) if runner == ThreadToken::current() => {}
            Some(_) => drop(self.wait_until_gone(engine, key)),
        }
    }

    fn wake_waiters(&self, engine: &Engine) {
        if engine.waiters > 0 {
            self.0.destroyed.notify_all();
        }
    }

    fn wait_until_gone<'a>(&'a self, mut engine: Locked<'a>, key: Key) -> Locked<'a> {
        while !engine.is_gone_or_ours(key) {
            engine.waiters += 1;
            engine = self.0.destroyed.wait(engine);
            engine.waiters -= 1;
        }
        engine
    }

    /// Runs callbacks until none is ready. If another thread is in an id's handler, that thread
    /// also runs the id's later callbacks.
    fn dispatch<'a>(&'a self, mut engine: Locked<'a>) -> Locked<'a> {
        while let Some(mut callback) = engine.begin_callback() {
            drop(engine);
            let id = IdRef::new(self.clone(), callback.key, callback.number);
            let is_last = matches!(callback.event, Event::DeviceRemoval);
            let event = callback
                .event
                .map_child(|(key, number)| Id::new(IdRef::new(self.clone(), key, number)));
            // A handler that panics loses its id, so that nobody waits for it for ever.
            let outcome = catch_unwind(AssertUnwindSafe(|| (callback.handler)(&id, event)));
            let flow = match outcome {
                Ok(flow) if !is_last => flow,
                _ => Flow::Destroy,
            };

            engine = self.lock();
            let retired = engine.end_callback(callback.key, callback.handler, flow);
            if retired.iter().any(Option::is_some) {
                self.wake_waiters(&engine);
                // A handler may own ids, and dropping those takes the lock.
                drop(engine);
                drop(retired);
                if let Err(panic) = outcome {
                    resume_unwind(panic);
                }
                engine = self.lock();
            }
        }
        engine
    }

    fn run(&self, input: impl FnOnce(&mut Engine)) {
        let mut engine = self.lock();
        input(&mut engine);
        drop(self.dispatch(engine));
    }
}

/// The host's side. All but `new`, `add_device` and the accessors run handlers on the calling
/// thread, and so may call the host: hold none of its locks.
#[doc(hidden)]
impl Cm {
    pub fn new(host: Arc<dyn Host>) -> Self {
        let observer = host.observing().then(|| host.clone());
        let engine = Mutex::new(Engine::new(host, observer.is_some()));
        Self(Arc::new(Shared { engine, destroyed: Condvar::new(), observer }))
    }

    /// The host, if it is observing.
    pub fn observer(&self) -> Option<&dyn Host> {
        self.0.observer.as_deref()
    }

    /// How many ids and table entries there are: zero once every id is destroyed.
    pub fn footprint(&self) -> usize {
        self.lock().footprint()
    }

    /// Delivers the events that calls on ids have left waiting.
    pub fn run_pending(&self) {
        self.run(|_| {});
    }

    /// Harmless if early.
    pub fn run_timers(&self) {
        self.run(Engine::expire_timers);
    }

    /// Bytes that are no connection message, or that arrive on an unknown device, are dropped.
    pub fn receive(&self, envelope: &Envelope, bytes: &MadBytes) {
        if let Ok(mad) = Mad::parse(bytes) {
            self.run(|engine| engine.receive(envelope, &mad));
        }
    }

    /// Acts on what Linux would have sent for a dead process. Call it after `receive` has had the
    /// peer's last message. It visits every id.
    pub fn peer_died(&self, peer: Peer) {
        self.run(|engine| engine.peer_died(peer));
    }

    /// Disconnects from a QP that has since been offered to another manager of the same host.
    pub fn end_stale_connection(&self, guid: u64, qp_num: u32) {
        self.run(|engine| _ = engine.end_stale_connection(guid, qp_num));
    }

    /// The peer has discarded this request. If it dies now, only a retransmission is answered.
    pub fn request_ignored(&self, request: crate::CommId) {
        self.lock().request_ignored(request);
    }

    /// Must come before the host names the device anywhere else. A second call does nothing.
    pub fn add_device(&self, device: Device) {
        self.lock().add_device(device);
    }

    /// Tells each id on the device, then destroys it. Waits for callbacks on other threads; after
    /// that nothing more is sent from the device.
    pub fn remove_device(&self, device: DeviceId) {
        let mut engine = self.lock();
        let keys = engine.remove_device(device);
        self.wake_waiters(&engine);
        engine = self.dispatch(engine);
        for key in keys {
            engine = self.wait_until_gone(engine, key);
        }
    }

    /// Raises ADDR_CHANGE on the device's ids, as a bond's failover does.
    pub fn address_changed(&self, device: DeviceId) {
        self.run(|engine| engine.address_changed(device));
    }

    /// Raises UNREACHABLE on ids that resolved a route to `neighbour`, as a new MAC address does.
    pub fn neighbour_changed(&self, neighbour: IpAddr) {
        self.run(|engine| engine.neighbour_changed(neighbour));
    }
}
