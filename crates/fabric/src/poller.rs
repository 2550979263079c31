//! What the progress thread sleeps on.

use crate::registry::ProcessId;
use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use rustix::fd::AsFd;
use rustix::io::{Errno, Result};
use softcm_os::descriptors::Hidden;

/// What can wake the progress thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Kick,
    /// The listening socket, or a connection that has yet to greet.
    Listener,
    Inbound(ProcessId),
    Outbound(ProcessId),
    /// The RoCEv2 socket.
    Socket,
    Gateway,
    /// The kernel's news of addresses and links.
    Network,
    /// The same of devices.
    Devices,
}

impl Source {
    fn encode(self) -> u64 {
        match self {
            Self::Kick => 0,
            Self::Listener => 1 << 32,
            Self::Inbound(peer) => 2 << 32 | u64::from(peer.0),
            Self::Outbound(peer) => 3 << 32 | u64::from(peer.0),
            Self::Socket => 4 << 32,
            Self::Gateway => 5 << 32,
            Self::Network => 6 << 32,
            Self::Devices => 7 << 32,
        }
    }

    pub fn decode(word: u64) -> Self {
        match word >> 32 {
            0 => Self::Kick,
            1 => Self::Listener,
            2 => Self::Inbound(ProcessId(word as u32)),
            3 => Self::Outbound(ProcessId(word as u32)),
            4 => Self::Socket,
            5 => Self::Gateway,
            6 => Self::Network,
            _ => Self::Devices,
        }
    }
}

pub struct Poller {
    epoll: Hidden,
    kick: Hidden,
}

impl Poller {
    pub fn new() -> Result<Self> {
        let poller = Self {
            epoll: Hidden::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))?,
            kick: Hidden::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?,
        };
        poller.watch(&poller.kick, Source::Kick)?;
        Ok(poller)
    }

    pub fn watch(&self, descriptor: impl AsFd, source: Source) -> Result<()> {
        // A connection that cannot be accepted for lack of descriptors must not keep the thread awake.
        let edges = matches!(source, Source::Kick | Source::Listener);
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
    pub fn watch_once(&self, descriptor: impl AsFd, source: Source, flags: epoll::EventFlags) {
        let data = epoll::EventData::new_u64(source.encode());
        let _ = epoll::modify(&self.epoll, descriptor, data, flags | epoll::EventFlags::ONESHOT);
    }

    /// Says whether a descriptor that is already watched also wakes the thread when it is writable.
    pub fn watch_for_room(&self, descriptor: impl AsFd, source: Source, wants_room: bool) {
        let mut flags = epoll::EventFlags::IN;
        flags.set(epoll::EventFlags::OUT, wants_room);
        let _ = epoll::modify(
            &self.epoll,
            descriptor,
            epoll::EventData::new_u64(source.encode()),
            flags,
        );
    }

    /// Closing is not enough while a child process has a copy of the descriptor.
    pub fn unwatch(&self, descriptor: impl AsFd) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }

    /// Wakes the progress thread.
    pub fn kick(&self) {
        let _ = rustix::io::write(&self.kick, &1u64.to_ne_bytes());
    }

    /// Adds to `events`, as far as its capacity goes.
    pub fn wait(&self, events: &mut Vec<epoll::Event>, timeout: Option<&Timespec>) -> Result<()> {
        epoll::wait(&self.epoll, spare_capacity(events), timeout).map(drop)
    }
}
