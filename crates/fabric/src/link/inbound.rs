//! The receiving ends of a process's links, and the order in which a poller looks at them.

use super::peer_memory::LANE_WORDS;
use super::{Record, greeting};
use crate::registry::ProcessId;
use softcm_os::descriptors::Hidden;
use softcm_os::mapping::Mapping;
use softcm_shm::ring::{Consumer, Corrupt};
use std::time::Duration;

/// How many of the links that last had something a poller looks at every time.
const BUSY_LINKS: usize = 4;
const READ_AHEAD: u64 = 6;

pub struct Inbound {
    pub peer: ProcessId,
    ring: Consumer<Mapping>,
    /// Absent on the link from a process to itself.
    socket: Option<Hidden>,
    is_broken: bool,
    /// A poller that has caught up with a stream stays away until then. Otherwise it would take each
    /// cache line from the sender just before the sender writes it.
    pub rests_until: Option<Duration>,
}

impl Inbound {
    pub(super) fn new(
        peer: ProcessId,
        memory: &Mapping,
        cells: usize,
        socket: Option<Hidden>,
    ) -> Box<Self> {
        Box::new(Self {
            peer,
            ring: Consumer::new(memory.starting_at(LANE_WORDS), cells),
            socket,
            is_broken: false,
            rests_until: None,
        })
    }

    #[inline]
    fn has_record(&self) -> bool {
        self.ring.has_record() && !self.is_broken
    }

    /// After garbage, the link gives nothing more.
    #[inline(always)]
    pub fn take(&mut self) -> Result<Option<Record<'_>>, Corrupt> {
        if self.is_broken {
            return Ok(None);
        }
        let record = match self.ring.take() {
            Ok(None) => return Ok(None),
            Ok(Some((kind, body))) => {
                // SAFETY: the ring gives a body to its consumer until that releases it.
                let bytes = unsafe { self.ring.words().bytes(body.offset, body.length) };
                Record::parse(kind, bytes)
            }
            Err(Corrupt) => None,
        };
        self.is_broken = record.is_none();
        record.map(Some).ok_or(Corrupt)
    }

    /// Starts to fetch a later record of a stream.
    #[inline(always)]
    pub fn read_ahead(&self) {
        self.ring.words().prefetch(self.ring.word_ahead(READ_AHEAD));
    }

    /// Frees what was taken. Returns true if the sender is this process, and waits for room.
    #[inline]
    pub fn release(&mut self) -> bool {
        let sender_waits = self.ring.release();
        match &self.socket {
            Some(socket) if sender_waits => greeting::ring_doorbell(socket),
            _ => return sender_waits,
        }
        false
    }
}

/// The favourites come first. A link is lent out while it is read, since reading needs the engine
/// that holds this.
pub struct Readers {
    links: Vec<Option<Box<Inbound>>>,
    /// Goes round the other links, one for each poll, so that idle ones cost a poller nothing.
    turn: usize,
    /// Goes round the favourites, to pick the one to replace.
    victim: usize,
}

impl Readers {
    pub(super) fn new(loopback: Box<Inbound>) -> Self {
        Self { links: vec![Some(loopback)], turn: 0, victim: 0 }
    }

    pub(super) fn add(&mut self, link: Box<Inbound>) {
        self.links.push(Some(link));
    }

    pub fn position(&self, peer: ProcessId) -> Option<usize> {
        self.links.iter().position(|link| link.as_ref().is_some_and(|link| link.peer == peer))
    }

    pub(super) fn has(&self, peer: ProcessId) -> bool {
        self.position(peer).is_some()
    }

    /// Returns the link's socket.
    pub(super) fn remove(&mut self, peer: ProcessId) -> Option<Hidden> {
        let position = self.position(peer)?;
        self.links.swap_remove(position)?.socket
    }

    /// Reads the wake-up bytes that the peer has sent. Returns false if it has hung up.
    pub fn drain_doorbell(&self, peer: ProcessId) -> bool {
        let link = self.position(peer).and_then(|position| self.links[position].as_ref());
        link.and_then(|link| link.socket.as_ref()).is_none_or(greeting::drain_doorbell)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.links.len()
    }

    #[inline]
    pub fn has_record(&self, position: usize) -> bool {
        self.links[position].as_ref().is_some_and(|link| link.has_record())
    }

    /// As [`has_record`](Self::has_record), for a poller.
    #[inline(always)]
    pub fn is_due(&mut self, position: usize, now: impl FnOnce() -> Duration) -> bool {
        let Some(link) = &mut self.links[position] else { return false };
        link.rests_until.take_if(|end| *end <= now());
        link.rests_until.is_none() && link.has_record()
    }

    /// The positions that a poller should look at now.
    #[inline]
    pub fn busy_links(&mut self) -> std::ops::Range<usize> {
        if self.links.len() > BUSY_LINKS {
            self.turn = if (BUSY_LINKS..self.links.len() - 1).contains(&self.turn) {
                self.turn + 1
            } else {
                BUSY_LINKS
            };
            if self.has_record(self.turn) {
                self.victim = (self.victim + 1) % BUSY_LINKS;
                self.links.swap(self.victim, self.turn);
            }
        }
        0..self.links.len().min(BUSY_LINKS)
    }

    #[inline]
    pub fn lend(&mut self, position: usize) -> Option<Box<Inbound>> {
        self.links[position].take()
    }

    #[inline]
    pub fn give_back(&mut self, position: usize, link: Box<Inbound>) {
        self.links[position] = Some(link);
    }
}
