//! One process on a fabric.
//!
//! Locks are taken in this order: the list of devices, a channel's or the connection manager's, the
//! engine's, and last the small ones of the mail, the network view and the gates. Connection
//! messages are therefore read under the engine's lock, but delivered after it has been released.

mod attention;
mod base;
mod channels;
mod cm_host;
mod devices;
mod lab;
mod listing;
mod progress;
mod receive;
mod remote;
mod station;
mod waiting;

pub use channels::ChannelFile;
pub use listing::list;
pub use station::Station;

use crate::network::Network;
use crate::poller::Source;
use crate::roce::Port;
use crate::sys::{last_thread, memory, threads};
use crate::{DeviceEntry, Folder, Registry, link};
use base::{Base, Mail};
use progress::Progress;
use receive::Engine;
use rustc_hash::FxHashMap;
use rustix::fd::RawFd;
use softcm_abi::{QpState, ibv_qp_attr};
use softcm_cm_core::host::PortPolicy;
use softcm_cm_core::{Cm, DeviceId};
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use softcm_sync::{Arc, Mutex};
use softcm_ucma_shim::Ucma;
use softcm_verbs::{Device, Qpn, RegionSpec};
use std::hash::RandomState;

/// All of a process's state. A forked child abandons its parent's and joins afresh.
pub struct Node {
    core: Arc<Core>,
    ucma: Ucma,
    channels: Mutex<FxHashMap<RawFd, Arc<ChannelFile>>>,
    devices: Mutex<Vec<DeviceEntry>>,
    device_epoch: AtomicU64,
    /// One thread at a time delivers the mail, which keeps its order.
    is_delivering: AtomicBool,
    fruitless_polls: AtomicU32,
    polls_per_yield: u32,
    has_one_cpu: bool,
}

/// What lies under the connection manager.
struct Core {
    base: Arc<Base>,
    device: Device<Station>,
    /// The device that the host's addresses belong to.
    serving_device: Mutex<Option<DeviceId>>,
    port_policy: PortPolicy,
    random_keys: RandomState,
    random_draws: AtomicU64,
}

impl Core {
    #[inline(always)]
    fn with_engine<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> T {
        Self::session(&mut self.device.lock(), act)
    }

    /// Does nothing if another thread has or wants the engine.
    #[inline]
    fn try_engine<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.device.lock_if_idle().map(|mut engine| Self::session(&mut engine, act))
    }

    #[inline(always)]
    fn session<T>(engine: &mut Engine, act: impl FnOnce(&mut Engine) -> T) -> T {
        let outcome = act(engine);
        receive::settle(engine);
        outcome
    }
}

impl Node {
    /// Joins the fabric until the process ends, and starts the progress thread.
    pub fn join(folder: &Folder) -> rustix::io::Result<Arc<Self>> {
        let mut registry = Registry::open(folder)?;
        let (id, door) = registry.join(|registry, id| link::listen(registry.folder(), id))?;
        let network = Network::new();
        let port = Port::join(folder, id, &network)?;
        let base =
            Arc::new(Base::new(registry, id, network, port.as_ref().map(|port| port.endpoint))?);
        base.poller.watch(&door, Source::Door)?;
        let core = Arc::new(Core {
            device: Device::new(Station::new(base.clone(), port)?),
            base,
            serving_device: Mutex::new(None),
            port_policy: cm_host::read_port_policy(),
            random_keys: RandomState::new(),
            random_draws: AtomicU64::new(0),
        });
        let has_one_cpu =
            rustix::thread::sched_getaffinity(None).is_ok_and(|cpus| cpus.count() == 1);
        let polls_per_yield = waiting::polls_per_yield(has_one_cpu, core.base.endpoint.is_some());
        let node = Arc::new(Self {
            ucma: Ucma::new(Cm::new(lab::cm_host(&core))),
            core,
            channels: Mutex::new(FxHashMap::default()),
            devices: Mutex::new(Vec::new()),
            device_epoch: AtomicU64::new(0),
            is_delivering: AtomicBool::new(false),
            fruitless_polls: AtomicU32::new(0),
            has_one_cpu,
            polls_per_yield,
        });
        node.lab().map_or(Ok(()), |lab| lab.start(node.clone()))?;
        node.follow_devices();
        let progress = Progress::new(node.clone(), door);
        threads::spawn_deaf(c"softcm/progress", move || progress.run())?;
        last_thread::note_joined();
        Ok(node)
    }

    /// Runs `act` under the engine's lock.
    #[inline(always)]
    pub fn with_engine<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let outcome = self.core.with_engine(act);
        self.deliver_mail();
        outcome
    }

    /// Receives what has arrived, as a card would have by now. Call it before a QP stops, so that
    /// work which succeeded is not flushed.
    pub fn catch_up(&self) {
        self.with_engine(receive::catch_up);
    }

    /// For the calls that wait for the program's acknowledgements.
    pub fn device(&self) -> &Device<Station> {
        &self.core.device
    }

    /// Waits until the program has acknowledged the QP's events.
    pub fn destroy_qp(&self, qp: Qpn) -> softcm_verbs::Result<()> {
        self.catch_up();
        self.core.device.destroy_qp(qp)?;
        self.with_engine(|_| Ok(()))
    }

    /// Checks a region that is about to be registered, and faults its pages in with no lock held.
    pub fn prepare_region(&self, spec: RegionSpec) -> softcm_verbs::Result<()> {
        self.with_engine(|engine| engine.check_region(spec))?;
        memory::pin(spec.span, spec.is_writable()).map_err(station::host_error)
    }

    /// Returns the new state.
    pub fn modify_qp(
        &self,
        qp: Qpn,
        wanted: &ibv_qp_attr,
        mask: u32,
    ) -> softcm_verbs::Result<QpState> {
        self.follow_devices();
        self.with_engine(|engine| {
            if [QpState::Err as u32, QpState::Reset as u32].contains(&wanted.qp_state) {
                receive::catch_up(engine);
            }
            engine.modify_qp(qp, wanted, mask)
        })
    }

    #[inline]
    fn deliver_mail(&self) {
        if self.core.base.has_mail() {
            self.deliver_all_mail();
        }
    }

    fn deliver_all_mail(&self) {
        let (base, cm) = (&self.core.base, self.ucma.cm());
        while base.has_mail() && !self.is_delivering.swap(true, SeqCst) {
            // A panic costs the message that caused it, and no other.
            let mut batch = scopeguard::guard(base.take_mail(), |rest| {
                base.return_mail(rest);
                self.is_delivering.store(false, SeqCst);
            });
            // A message must not overtake the news of its device.
            self.follow_devices();
            while let Some(mail) = batch.pop_front() {
                match mail {
                    Mail::Letter(sender, letter) => {
                        self.receive_message(&letter.envelope(sender.into()), &letter.mad)
                    }
                    Mail::Died(peer) => cm.peer_died(peer.into()),
                }
            }
        }
    }
}
