//! One process on a fabric: it hosts the connection manager and the verbs engine, and decides who
//! waits and who wakes. This crate is internal to softcm.
//!
//! A [`Node`] is split by lock. `Common` needs none. [`VerbsHost`] lies under the engine's lock, and
//! `CmHost` serves the connection manager, under that one's.
//!
//! Locks are taken in this order: the list of devices, a channel's or the connection manager's, the
//! engine's, and last the small ones of the manager's input, the network view and the notifiers.
//! Connection messages are therefore read under the engine's lock, but given to the manager after it
//! has been released.

mod card;
mod channels;
mod cm_host;
mod common;
mod devices;
mod notifier;
mod port;
mod posting;
mod progress;
mod receive;
mod remote;
mod system;
#[cfg(test)]
mod tests;
mod verbs_host;
mod waiting;

pub use card::inherited_card;
pub use channels::ChannelFile;
pub use notifier::{EventNotifier, Sleeper};
pub use posting::Poster;
pub use verbs_host::VerbsHost;

use cm_host::CmHost;
use common::{CmInput, Common, Transport};
use progress::Progress;
use receive::Engine;
use rustc_hash::FxHashMap;
use rustix::fd::RawFd;
use softcm_abi::{QpState, ibv_qp_attr};
use softcm_cm_core::Cm;
use softcm_cm_core::host::Envelope;
use softcm_fabric::{Folder, Network, ProcessId, Registry, Source, registered};
use softcm_hooks::{Direction, Hooks, Notice};
use softcm_os::descriptors::Hidden;
use softcm_os::{last_thread, threads};
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use softcm_sync::{Arc, Mutex};
use softcm_ucma_shim::Ucma;
use softcm_verbs::{Card, Qpn, RegionSpec, SharedEngine};
use softcm_wire::cm::MadBytes;

/// All of a process's state. A forked child abandons its parent's and joins afresh.
pub struct Node {
    cm_host: Arc<CmHost>,
    /// The same as in `Common`, kept here to save each post two loads.
    hooks: Option<&'static dyn Hooks>,
    ucma: Ucma,
    channels: Mutex<FxHashMap<RawFd, Arc<ChannelFile>>>,
    devices: Mutex<devices::Known>,
    device_epoch: AtomicU64,
    /// One thread at a time delivers the connection manager's input, which keeps its order.
    is_delivering: AtomicBool,
    fruitless_polls: AtomicU32,
    polls_per_yield: u32,
    has_one_cpu: bool,
}

/// A node whose progress thread has yet to start.
pub struct Joining {
    pub node: Arc<Node>,
    listener: Hidden,
}

impl Joining {
    /// `answer` gets each connection by which another process has announced something, and may reply.
    pub fn start(self, answer: fn(&Node, &Hidden)) -> rustix::io::Result<Arc<Node>> {
        self.node.follow_devices();
        let progress = Progress::new(self.node.clone(), self.listener, answer);
        threads::spawn_internal(c"softcm/progress", move || progress.run())?;
        last_thread::note_joined();
        Ok(self.node)
    }
}

impl Node {
    /// Joins the fabric until the process ends. `hooks` is told the process's id there.
    pub fn join(
        folder: &Folder,
        hooks: impl FnOnce(ProcessId) -> rustix::io::Result<Option<&'static dyn Hooks>>,
    ) -> rustix::io::Result<Joining> {
        let mut registry = Registry::open(folder)?;
        let (id, listener) =
            registry.join(|registry, id| softcm_fabric::listen(registry.folder(), id))?;
        let network = Network::of_fabric(&registry);
        let roce = softcm_roce::Port::join(&registry, id, &network)?;
        let endpoint = roce.as_ref().map(|port| port.endpoint);
        let common = Arc::new(Common::new(registry, id, network, endpoint, hooks(id)?)?);
        common.poller.watch(&listener, Source::Listener)?;
        common.network.report_to(&common.poller)?;
        if let Some(news) = &common.device_news {
            common.poller.watch(&news.lock().0, Source::Devices)?;
        }
        if common.registry.mirrors_system() {
            // Without it, the process has the devices that others have seen.
            let _ = common.registry.mirror_system();
        }
        if let Some(address) = endpoint.and_then(|endpoint| endpoint.only_address()) {
            common.use_address(address, 0);
        }
        let cm_host = Arc::new(CmHost::new(VerbsHost::new(common, roce)?));
        let has_one_cpu =
            rustix::thread::sched_getaffinity(None).is_ok_and(|cpus| cpus.count() == 1);
        let polls_per_yield =
            waiting::polls_per_yield(has_one_cpu, cm_host.common.endpoint.is_some());
        let node = Arc::new(Self {
            ucma: Ucma::new(Cm::new(cm_host.clone())),
            hooks: cm_host.common.hooks,
            cm_host,
            channels: Mutex::new(FxHashMap::default()),
            devices: Mutex::new(devices::Known::new()),
            device_epoch: AtomicU64::new(0),
            is_delivering: AtomicBool::new(false),
            fruitless_polls: AtomicU32::new(0),
            has_one_cpu,
            polls_per_yield,
        });
        Ok(Joining { node, listener })
    }

    #[inline(always)]
    pub fn hooks(&self) -> Option<&'static dyn Hooks> {
        self.hooks
    }

    /// Tells the hooks, if there are any.
    #[inline(always)]
    pub fn notice(&self, notice: Notice<'_>) {
        self.cm_host.common.notice(notice);
    }

    pub fn card(&self) -> &Card {
        &self.cm_host.common.card
    }

    pub fn registry(&self) -> &Registry {
        &self.cm_host.common.registry
    }

    pub fn ucma(&self) -> &Ucma {
        &self.ucma
    }

    /// Sends a message on its way without [showing it to the hooks](Hooks::carry).
    pub fn pass_on(&self, direction: Direction, envelope: &Envelope, mad: &MadBytes) {
        match direction {
            Direction::Leaving => self.cm_host.transmit(envelope, mad),
            Direction::Arriving => {
                // The hooks may just have removed the device, or taken its port down.
                self.follow_devices();
                if self.cm_host.common.carries(envelope) {
                    self.ucma.cm().receive(envelope, mad);
                }
            }
        }
    }

    /// Runs `act` under the engine's lock.
    #[inline(always)]
    pub fn with_engine<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> T {
        let outcome = self.cm_host.with_engine(act);
        self.deliver_cm_input();
        outcome
    }

    /// Receives what has arrived, as a card would have by now. Call it before a QP stops, so that
    /// work which succeeded is not flushed.
    pub fn catch_up(&self) {
        self.with_engine(receive::catch_up);
    }

    /// For the calls that wait for the program's acknowledgements.
    pub fn engine(&self) -> &SharedEngine<VerbsHost> {
        &self.cm_host.engine
    }

    /// Waits until the program has acknowledged the QP's events.
    pub fn destroy_qp(&self, qp: Qpn) -> softcm_verbs::Result<()> {
        self.catch_up();
        self.cm_host.engine.destroy_qp(qp)?;
        self.with_engine(|_| Ok(()))
    }

    /// Checks a region that is about to be registered, and faults its pages in with no lock held.
    pub fn prepare_region(&self, spec: RegionSpec) -> softcm_verbs::Result<()> {
        self.with_engine(|engine| engine.check_region(spec))?;
        Ok(registered::pin(spec.span, spec.is_writable())?)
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
            match engine.modify_qp(qp, wanted, mask) {
                // The last acknowledgement may have arrived.
                Err(softcm_verbs::Error::StillDraining) => {
                    receive::catch_up(engine);
                    engine.modify_qp(qp, wanted, mask)
                }
                outcome => outcome,
            }
        })
    }

    #[inline]
    fn deliver_cm_input(&self) {
        if self.cm_host.common.has_cm_input() {
            self.deliver_all_cm_input();
        }
    }

    fn deliver_all_cm_input(&self) {
        let common = &self.cm_host.common;
        while common.has_cm_input() && !self.is_delivering.swap(true, SeqCst) {
            // A panic costs the message that caused it, and no other.
            scopeguard::defer_on_unwind!(common.poller.kick());
            scopeguard::defer!(self.is_delivering.store(false, SeqCst));
            while let Some(input) = common.has_cm_input().then(|| common.next_cm_input()).flatten()
            {
                // A message must not overtake the news of its device.
                self.follow_devices();
                self.deliver(&input);
            }
        }
    }

    fn deliver(&self, input: &CmInput) {
        let (common, cm) = (&self.cm_host.common, self.ucma.cm());
        match *input {
            CmInput::Message(sender, ref message) => {
                let envelope = common.on_receiving_device(message.envelope(sender.into()));
                match common.hooks {
                    _ if !common.carries(&envelope) => {}
                    Some(hooks) => hooks.carry(Direction::Arriving, &envelope, &message.mad),
                    None => cm.receive(&envelope, &message.mad),
                }
            }
            CmInput::StaleQp { guid, qp_num } => cm.end_stale_connection(guid, qp_num),
            CmInput::RequestIgnored(request) => cm.request_ignored(request),
            CmInput::Died(peer) => cm.peer_died(Transport::Link(peer).into()),
        }
    }
}
