//! What every part of a node shares, and can use without the engine's lock.

use rustix::io::Result;
use softcm_cm_core::host::Peer;
use softcm_fabric::CmMessage;
use softcm_fabric::Network;
use softcm_fabric::Poller;
use softcm_fabric::system::DeviceNews;
use softcm_fabric::{ProcessId, Registry};
use softcm_hooks::{Hooks, Notice};
use softcm_roce::Endpoint;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_sync::atomic::{AtomicBool, AtomicU64};
use softcm_sync::{Arc, Mutex};
use softcm_verbs::{Card, Plug, Port};
use std::collections::BTreeMap;
use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::{Duration, Instant};

/// The queue of input keeps room for this many when it empties.
const KEPT_CM_INPUT_ROOM: usize = 128;

/// What carries the connection messages to and from a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    /// The link with a process of this fabric, which may be this one.
    Link(ProcessId),
    /// The network, whichever host is at the other end.
    Roce,
}

impl From<Transport> for Peer {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Link(process) => Self(process.0.into()),
            Transport::Roce => Self(u64::MAX),
        }
    }
}

impl From<Peer> for Transport {
    fn from(peer: Peer) -> Self {
        u32::try_from(peer.0).map_or(Self::Roce, |process| Self::Link(ProcessId(process)))
    }
}

/// News for the connection manager, in the order of the link that it came by.
#[expect(clippy::large_enum_variant, reason = "nearly all are messages, and a box would allocate")]
pub(crate) enum CmInput {
    Message(Transport, CmMessage),
    StaleQp { guid: u64, qp_num: u32 },
    RequestIgnored(softcm_cm_core::CommId),
    Died(ProcessId),
}

/// The earliest moment at which someone wants its timers run, in nanoseconds.
pub(crate) struct Deadline(AtomicU64);

impl Deadline {
    pub(crate) const NEVER: u64 = u64::MAX;

    pub(crate) fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    /// If it is due, forgets it: running the timers sets the next one.
    pub(crate) fn take_if_due(&self, now: Duration) -> bool {
        let due = u128::from(self.get()) <= now.as_nanos();
        if due {
            self.0.store(Self::NEVER, SeqCst);
        }
        due
    }
}

pub(crate) struct Common {
    pub registry: Arc<Registry>,
    pub id: ProcessId,
    pub hooks: Option<&'static dyn Hooks>,
    pub card: Card,
    pub network: Network,
    /// Present if this process is on the network.
    pub endpoint: Option<Endpoint>,
    /// Present if the devices are the machine's own.
    pub device_news: Option<Mutex<DeviceNews>>,
    /// The machine's device and GID index that each address last had.
    pub(crate) system_entries: Mutex<BTreeMap<IpAddr, (Plug, u8)>>,
    pub poller: Arc<Poller>,
    pub(crate) cm_deadline: Deadline,
    pub(crate) verbs_deadline: Deadline,
    /// When a port that is down for a time comes back.
    pub(crate) outage_deadline: Deadline,
    /// When the progress thread will next wake by itself. Zero while it is awake.
    pub(crate) planned_wake: AtomicU64,
    started: Instant,
    cm_input: Mutex<VecDeque<CmInput>>,
    has_cm_input: AtomicBool,
}

impl Common {
    pub(crate) fn new(
        registry: Registry,
        id: ProcessId,
        network: Network,
        endpoint: Option<Endpoint>,
        hooks: Option<&'static dyn Hooks>,
    ) -> Result<Self> {
        Ok(Self {
            system_entries: Mutex::new(BTreeMap::new()),
            device_news: registry
                .mirrors_system()
                .then(DeviceNews::watch)
                .flatten()
                .map(Mutex::new),
            registry: Arc::new(registry),
            id,
            network,
            endpoint,
            hooks,
            card: *crate::inherited_card().ok_or(rustix::io::Errno::INVAL)?,
            poller: Arc::new(Poller::new()?),
            cm_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            verbs_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            outage_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            planned_wake: AtomicU64::new(0),
            started: Instant::now(),
            cm_input: Mutex::new(VecDeque::new()),
            has_cm_input: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(crate) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// A port while it is up. Local links have no MTU of their own.
    #[inline]
    pub(crate) fn port(&self, device: Option<Plug>) -> Port {
        let attachment = device.and_then(|device| self.registry.attachment_of(device));
        let on_network = attachment.map(|it| it.mtu).or(self.endpoint.map(|endpoint| endpoint.mtu));
        let smaller = on_network.filter(|mtu| mtu.bytes() < self.card.mtu.bytes());
        Port::active(smaller.unwrap_or(self.card.mtu))
    }

    #[inline(always)]
    pub(crate) fn notice(&self, notice: Notice<'_>) {
        if let Some(hooks) = self.hooks {
            hooks.notice(notice);
        }
    }

    pub(crate) fn time_scale(&self) -> u32 {
        self.hooks.map_or(1, Hooks::time_scale)
    }

    pub(crate) fn wake_at(&self, timers: &Deadline, deadline: Duration) {
        let nanos = u64::try_from(deadline.as_nanos()).unwrap_or(Deadline::NEVER);
        if timers.0.fetch_min(nanos, SeqCst) > nanos && nanos < self.planned_wake.load(SeqCst) {
            self.poller.kick();
        }
    }

    pub(crate) fn queue_for_cm(&self, cm_input: CmInput) {
        let mut queue = self.cm_input.lock();
        queue.push_back(cm_input);
        if queue.len() == 1 {
            self.has_cm_input.store(true, SeqCst);
        }
    }

    #[inline]
    pub(crate) fn has_cm_input(&self) -> bool {
        self.has_cm_input.load(SeqCst)
    }

    pub(crate) fn next_cm_input(&self) -> Option<CmInput> {
        let mut queue = self.cm_input.lock();
        let input = queue.pop_front();
        if queue.is_empty() {
            self.has_cm_input.store(false, SeqCst);
            queue.shrink_to(KEPT_CM_INPUT_ROOM);
        }
        input
    }
}
