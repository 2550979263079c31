//! What every part of a node shares, and can use without the engine's lock.

use crate::lab::Lab;
use crate::link::Letter;
use crate::network::Network;
use crate::registry::{ProcessId, Registry};
use crate::roce::Endpoint;
use crate::sys::descriptors::Hidden;
use crate::sys::threads;
use rustix::event::{EventfdFlags, epoll};
use rustix::fd::AsFd;
use rustix::io::{Errno, Result};
use softcm_abi::Mtu;
use softcm_sync::Mutex;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_sync::atomic::{AtomicBool, AtomicU64};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// What can wake the progress thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Kick,
    /// The listening socket, or a connection that has yet to greet.
    Door,
    Inbound(ProcessId),
    Outbound(ProcessId),
    /// The RoCEv2 socket.
    Socket,
    Gateway,
}

impl Source {
    fn encode(self) -> u64 {
        match self {
            Self::Kick => 0,
            Self::Door => 1 << 32,
            Self::Inbound(peer) => 2 << 32 | u64::from(peer.0),
            Self::Outbound(peer) => 3 << 32 | u64::from(peer.0),
            Self::Socket => 4 << 32,
            Self::Gateway => 5 << 32,
        }
    }

    pub(super) fn decode(word: u64) -> Self {
        match word >> 32 {
            0 => Self::Kick,
            1 => Self::Door,
            2 => Self::Inbound(ProcessId(word as u32)),
            3 => Self::Outbound(ProcessId(word as u32)),
            4 => Self::Socket,
            _ => Self::Gateway,
        }
    }
}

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

pub(crate) struct Base {
    pub registry: Registry,
    pub id: ProcessId,
    pub lab: Option<&'static Lab>,
    pub network: Network,
    /// Present if this process is on the network.
    pub endpoint: Option<Endpoint>,
    pub pid_namespace: Option<u64>,
    pub(super) epoll: Hidden,
    pub(super) kick: Hidden,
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
        let base = Self {
            registry,
            id,
            network,
            endpoint,
            lab: Lab::join(id)?,
            pid_namespace: threads::pid_namespace(),
            epoll: Hidden::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)?,
            kick: Hidden::new(rustix::event::eventfd(
                0,
                EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
            )?)?,
            cm_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            verbs_deadline: Deadline(AtomicU64::new(Deadline::NEVER)),
            planned_wake: AtomicU64::new(0),
            started: Instant::now(),
            mail: Mutex::new(VecDeque::new()),
            has_mail: AtomicBool::new(false),
        };
        base.watch(&base.kick, Source::Kick)?;
        Ok(base)
    }

    #[inline]
    pub(super) fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn watch(&self, descriptor: impl AsFd, source: Source) -> Result<()> {
        // A door that cannot be answered for lack of descriptors must not keep the thread awake.
        let edges = matches!(source, Source::Kick | Source::Door);
        let flags = if edges {
            epoll::EventFlags::IN | epoll::EventFlags::ET
        } else {
            epoll::EventFlags::IN
        };
        let data = epoll::EventData::new_u64(source.encode());
        match epoll::add(&self.epoll, &descriptor, data, flags) {
            Err(Errno::EXIST) => epoll::modify(&self.epoll, &descriptor, data, flags),
            outcome => outcome,
        }
    }

    /// Changes what a descriptor that is already watched will next wake the thread for, once.
    pub(super) fn watch_once(
        &self,
        descriptor: impl AsFd,
        source: Source,
        flags: epoll::EventFlags,
    ) {
        let data = epoll::EventData::new_u64(source.encode());
        let _ = epoll::modify(&self.epoll, descriptor, data, flags | epoll::EventFlags::ONESHOT);
    }

    /// Local links have no MTU of their own.
    #[inline]
    pub(super) fn port_mtu(&self) -> Mtu {
        self.endpoint.map_or(Mtu::B4096, |endpoint| endpoint.mtu)
    }

    /// Wakes the progress thread.
    pub(crate) fn kick(&self) {
        let _ = rustix::io::write(&self.kick, &1u64.to_ne_bytes());
    }

    pub(super) fn wake_at(&self, timers: &Deadline, deadline: Duration) {
        let nanos = u64::try_from(deadline.as_nanos()).unwrap_or(Deadline::NEVER);
        if timers.0.fetch_min(nanos, SeqCst) > nanos && nanos < self.planned_wake.load(SeqCst) {
            self.kick();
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

    pub(super) fn take_mail(&self) -> VecDeque<Mail> {
        let mut queue = self.mail.lock();
        self.has_mail.store(false, SeqCst);
        std::mem::take(&mut queue)
    }
}
