//! What every part of a node shares, and can use without the engine's lock.

use crate::lab::Lab;
use crate::link::Letter;
use crate::network::Network;
use crate::poller::Poller;
use crate::registry::{ProcessId, Registry};
use crate::roce::Endpoint;
use rustix::io::Result;
use softcm_abi::Mtu;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_sync::atomic::{AtomicBool, AtomicU64};
use softcm_sync::{Arc, Mutex};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// News for the connection manager, in the order of the link that it came by.
pub(super) enum Mail {
    Letter(ProcessId, Box<Letter>),
    Died(ProcessId),
}

/// The earliest moment at which someone wants its timers run, in nanoseconds.
pub(super) struct Deadline(AtomicU64);

impl Deadline {
    pub(super) const NEVER: u64 = u64::MAX;

    pub(super) fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    /// If it is due, forgets it: running the timers sets the next one.
    pub(super) fn take_if_due(&self, now: Duration) -> bool {
        let due = u128::from(self.get()) <= now.as_nanos();
        if due {
            self.0.store(Self::NEVER, SeqCst);
        }
        due
    }
}

pub(super) struct Base {
    pub registry: Arc<Registry>,
    pub id: ProcessId,
    pub lab: Option<&'static Lab>,
    pub network: Network,
    /// Present if this process is on the network.
    pub endpoint: Option<Endpoint>,
    pub poller: Arc<Poller>,
    pub(super) cm_deadline: Deadline,
    pub(super) verbs_deadline: Deadline,
    /// When the progress thread will next wake by itself. Zero while it is awake.
    pub(super) planned_wake: AtomicU64,
    started: Instant,
    mail: Mutex<VecDeque<Mail>>,
    has_mail: AtomicBool,
}

impl Base {
    pub(super) fn new(
        registry: Registry,
        id: ProcessId,
        network: Network,
        endpoint: Option<Endpoint>,
    ) -> Result<Self> {
        Ok(Self {
            registry: Arc::new(registry),
            id,
            network,
            endpoint,
            lab: Lab::join(id)?,
            poller: Arc::new(Poller::new()?),
            cm_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            verbs_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            planned_wake: AtomicU64::new(0),
            started: Instant::now(),
            mail: Mutex::new(VecDeque::new()),
            has_mail: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Local links have no MTU of their own.
    #[inline]
    pub(super) fn port_mtu(&self) -> Mtu {
        self.endpoint.map_or(Mtu::B4096, |endpoint| endpoint.mtu)
    }

    pub(super) fn wake_at(&self, timers: &Deadline, deadline: Duration) {
        let nanos = u64::try_from(deadline.as_nanos()).unwrap_or(Deadline::NEVER);
        if timers.0.fetch_min(nanos, SeqCst) > nanos && nanos < self.planned_wake.load(SeqCst) {
            self.poller.kick();
        }
    }

    pub(super) fn post(&self, mail: Mail) {
        let mut queue = self.mail.lock();
        queue.push_back(mail);
        self.has_mail.store(true, SeqCst);
    }

    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.has_mail.load(SeqCst)
    }

    /// Puts what was taken and not delivered back at the front.
    pub(super) fn return_mail(&self, mut rest: VecDeque<Mail>) {
        if !rest.is_empty() {
            let mut queue = self.mail.lock();
            rest.append(&mut queue);
            *queue = rest;
            self.has_mail.store(true, SeqCst);
            self.poller.kick();
        }
    }

    pub(super) fn take_mail(&self) -> VecDeque<Mail> {
        let mut queue = self.mail.lock();
        self.has_mail.store(false, SeqCst);
        std::mem::take(&mut queue)
    }
}
