//! The links of one process.
//!
//! A link carries everything from one process to another, connection messages and data alike, so
//! nothing overtakes anything. It is a ring in memory that the sender made, and a socket that
//! passed that memory over, wakes a sleeping receiver, and hangs up when either end dies.

mod copy_helper;
mod greeting;
mod inbound;
mod outbound;
mod peer_memory;
mod peers;
mod record;
mod reserved_fds;

pub(crate) use greeting::SOCKET_PREFIX;
pub use greeting::{announce_to, listen};
use inbound::{Inbound, Readers};
pub use record::{CmMessage, Record};
use reserved_fds::ReservedFds;

use crate::poller::{Poller, Source};
use crate::registry::{ProcessId, Registry};
use copy_helper::CopyHelper;
use greeting::Greeting;
use outbound::Outbound;
use peer_memory::{Failure, LANE_WORDS, PeerMemory};
use peers::Peers;

use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};
use softcm_os::descriptors::Hidden;
use softcm_os::mapping::Mapping;
use softcm_os::shareable::Shareable;
use softcm_os::threads::{self, LIVE_THREAD_WORDS, LiveThread};
use softcm_shm::published::{Shape, Table, Withdrawn};
use softcm_shm::ring;
use softcm_sync::Arc;
use softcm_verbs::hot_path::usually;
use softcm_verbs::{Refused, Transfer};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The cells of a new ring, if the process has fewer than this many links. Every pair of processes
/// may have two rings, so only a process's first few can afford the size that streams fastest.
const RING_SIZES: [(usize, usize); 3] = [(5, 4096), (17, 1024), (usize::MAX, 512)];
const LOOPBACK_CELLS: usize = RING_SIZES[0].1;
/// More are lost, as on a network.
const MAX_POSTPONED: usize = 1024;

/// A process's published memory is its presence, a cache line that says whether it has ended direct
/// copies, and then its table.
const COPIES_ENDED: usize = LIVE_THREAD_WORDS;
const TABLE: usize = COPIES_ENDED + 8;
const TABLE_SHAPE: Shape = Shape { keys: 1 << 16, qps: 1 << 18 };
const PUBLISHED_WORDS: usize = TABLE + TABLE_SHAPE.words();

/// A link's memory is the slots for the receiver's copies to and from the sender, then the ring.
const fn link_words(cells: usize) -> usize {
    LANE_WORDS + ring::words_for(cells)
}

/// What a process publishes.
pub struct Published {
    memory: Mapping,
    pub table: Table<Mapping>,
}

impl Published {
    fn new(memory: Mapping) -> Self {
        Self { table: Table::new(memory.starting_at(TABLE), TABLE_SHAPE), memory }
    }

    #[inline]
    pub fn live_thread(&self) -> Option<LiveThread<'_>> {
        self.memory.atomics().first_chunk().map(LiveThread)
    }

    #[inline]
    fn has_ended_copies(&self) -> bool {
        self.memory.atomics()[COPIES_ENDED].load(Relaxed) != 0
    }
}

#[derive(Default)]
struct Peer {
    outbound: Option<Outbound>,
    peer_memory: Option<Arc<PeerMemory>>,
}

/// This end of every link.
struct LocalEnd {
    id: ProcessId,
    pid_namespace: Option<u64>,
    registry: Arc<Registry>,
    poller: Arc<Poller>,
}

pub struct Links {
    local_end: LocalEnd,
    pub own: Arc<Published>,
    own_file: Shareable,
    peers: Peers<Peer>,
    copy_helper: CopyHelper,
    pub readers: Readers,
    /// Something was sent to this process itself, and the caller has yet to receive it.
    pub looped_back: bool,
    /// Peers that could not be reached, which the progress thread will treat as dead.
    pub unreachable: Vec<ProcessId>,
    /// Peers whose link could not be made for lack of descriptors or memory, and the control
    /// records that wait for it. The progress thread tries again.
    postponed: FxHashMap<ProcessId, Vec<(u8, Vec<u8>)>>,
    pub reserved_fds: ReservedFds,
}

impl Links {
    pub fn new(id: ProcessId, registry: Arc<Registry>, poller: Arc<Poller>) -> Result<Self> {
        let local_end = LocalEnd { id, pid_namespace: threads::pid_namespace(), registry, poller };
        let (memory, file) = Shareable::create_for_readers("softcm-keys", PUBLISHED_WORDS)?;
        let (loopback, _) = Shareable::create("softcm-link", link_words(LOOPBACK_CELLS))?;
        let readers = Readers::new(Inbound::new(local_end.id, &loopback, LOOPBACK_CELLS, None));
        let mut peers = Peers::<Peer>::default();
        peers.entry(local_end.id).outbound = Some(Outbound::new(loopback, LOOPBACK_CELLS, None));
        Ok(Self {
            peers,
            copy_helper: CopyHelper::default(),
            own: Arc::new(Published::new(memory)),
            own_file: file,
            readers,
            looped_back: false,
            unreachable: Vec::new(),
            postponed: FxHashMap::default(),
            reserved_fds: ReservedFds::new(),
            local_end,
        })
    }

    /// Makes the link to `peer` if there is none. It works at once, even if the peer is stopped.
    #[inline(always)]
    pub fn outbound(&mut self, peer: ProcessId) -> std::result::Result<&mut Outbound, Refused> {
        let position = match self.position_of_open(peer) {
            Some(position) => position,
            None => self.open_for_sending(peer)?,
        };
        self.looped_back |= peer == self.local_end.id;
        usually(self.peers.at_mut(position).outbound.as_mut()).ok_or(Refused::Gone)
    }

    #[inline(always)]
    fn position_of_open(&mut self, peer: ProcessId) -> Option<usize> {
        let position = usually(self.peers.find(peer).ok())?;
        self.peers.at_mut(position).outbound.is_some().then_some(position)
    }

    #[cold]
    fn open_for_sending(&mut self, peer: ProcessId) -> std::result::Result<usize, Refused> {
        match self.open(peer) {
            Ok(()) => self.position_of_open(peer).ok_or(Refused::Gone),
            Err(Errno::CONNREFUSED) => Err(Refused::Gone),
            Err(_postponed) => Err(Refused::Full),
        }
    }

    /// Fails with ECONNREFUSED if the peer is dead.
    #[inline(always)]
    pub fn connect(&mut self, peer: ProcessId) -> Result<()> {
        if self.peers.get(peer).is_some_and(|known| known.outbound.is_some()) {
            Ok(())
        } else {
            self.open(peer)
        }
    }

    #[cold]
    fn open(&mut self, peer: ProcessId) -> Result<()> {
        let outcome = if self.local_end.registry.is_alive(peer) {
            let links = self.peers.values().filter(|peer| peer.outbound.is_some()).count();
            let cells = RING_SIZES[RING_SIZES.partition_point(|(limit, _)| *limit <= links)].1;
            self.reserved_fds.backing(|| Self::greet(&self.local_end, &self.own_file, peer, cells))
        } else {
            Err(Errno::CONNREFUSED)
        };
        match outcome {
            Ok(mut outbound) => {
                let waiting = self.postponed.get_mut(&peer).map(std::mem::take);
                for (kind, record) in waiting.into_iter().flatten() {
                    outbound.send_control(kind, &record, &[]);
                }
                self.peers.entry(peer).outbound = Some(outbound);
            }
            Err(Errno::CONNREFUSED | Errno::NOENT | Errno::PIPE | Errno::CONNRESET) => {
                self.postponed.remove(&peer);
                self.give_up_on(peer);
                return Err(Errno::CONNREFUSED);
            }
            Err(error) => {
                self.postponed.entry(peer).or_insert_with(|| {
                    self.local_end.poller.kick();
                    Vec::new()
                });
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the peers whose postponed link now exists, and whether any is still postponed.
    pub fn retry_postponed(&mut self) -> (Vec<ProcessId>, bool) {
        let mut peers: Vec<_> = self.postponed.keys().copied().collect();
        peers.retain(|peer| self.connect(*peer).is_ok() && self.postponed.remove(peer).is_some());
        (peers, !self.postponed.is_empty())
    }

    fn greet(
        local_end: &LocalEnd,
        own_file: &Shareable,
        peer: ProcessId,
        cells: usize,
    ) -> Result<Outbound> {
        let (memory, file) = Shareable::create("softcm-link", link_words(cells))?;
        let greeting = Greeting {
            from: local_end.id.0,
            to: peer.0,
            pid_namespace: local_end.pid_namespace.unwrap_or(0),
            cells: cells as u64,
            ring: file.parts().1,
            table: own_file.parts().1,
        };
        let socket =
            greeting.send(local_end.registry.folder(), file.parts().0, own_file.parts().0)?;
        local_end.poller.watch(&socket, Source::Outbound(peer))?;
        Ok(Outbound::new(memory, cells, Some((socket, local_end.registry.alarm_of(peer)))))
    }

    /// Takes a new connection if its greeting has come. Gives it back if not, or if there is no
    /// descriptor to spare. `Ok(Some(_))` is a connection that only wakes this process.
    pub fn admit(&mut self, socket: Hidden) -> std::result::Result<Option<Hidden>, Hidden> {
        let (greeting, [ring_file, table_file]) = match Greeting::receive(&socket) {
            Ok(Some(received)) => received,
            Ok(None) => return Ok(Some(socket)),
            Err(Errno::AGAIN | Errno::MFILE | Errno::NOMEM) => return Err(socket),
            Err(_) => return Ok(None),
        };
        let (local_end, peer) = (&self.local_end, ProcessId(greeting.from));
        let Some(&(_, cells)) = RING_SIZES.iter().find(|size| size.1 as u64 == greeting.cells)
        else {
            return Ok(None);
        };
        let Ok(memory) = Shareable::map((ring_file, greeting.ring), link_words(cells)) else {
            return Ok(None);
        };
        if greeting.to != local_end.id.0
            || self.readers.has(peer)
            || local_end.poller.watch(&socket, Source::Inbound(peer)).is_err()
        {
            return Ok(None);
        }
        // A peer names the target of a direct copy, so it must have no fewer rights than we do.
        let may_copy = local_end.pid_namespace == Some(greeting.pid_namespace)
            && !self.own.has_ended_copies()
            && greeting::is_same_user(&socket);
        self.readers.add(Inbound::new(peer, &memory, cells, Some(socket)));
        let map = || Shareable::map_to_read((table_file, greeting.table), PUBLISHED_WORDS).ok();
        let table = may_copy.then(map).flatten();
        self.peers.entry(peer).peer_memory =
            table.map(|table| Arc::new(PeerMemory::new(Published::new(table), &memory)));
        Ok(None)
    }

    /// The peer is dead or its link is broken.
    #[cold]
    pub fn give_up_on(&mut self, peer: ProcessId) {
        if !self.unreachable.contains(&peer) {
            self.unreachable.push(peer);
            self.local_end.poller.kick();
        }
    }

    /// Call once the peer's ring has been drained.
    pub fn forget(&mut self, peer: ProcessId) {
        if peer != self.local_end.id {
            let outbound = self.peers.remove(peer).and_then(|peer| peer.outbound?.into_socket());
            for socket in outbound.into_iter().chain(self.readers.remove(peer)) {
                self.local_end.poller.unwatch(socket);
            }
            self.postponed.remove(&peer);
            self.reserved_fds.refill();
        }
    }

    /// Sends a small record, or keeps it until there is room.
    #[inline(always)]
    pub fn send_control(&mut self, to: ProcessId, kind: u8, header: &[u8], payload: &[u8]) {
        if let Ok(outbound) = self.outbound(to) {
            outbound.send_control(kind, header, payload);
        } else if let Some(waiting) = self.postponed.get_mut(&to)
            && waiting.len() < MAX_POSTPONED
        {
            waiting.push((kind, [header, payload].concat()));
        }
    }

    /// Call when records have come from the peer.
    #[inline]
    pub fn note_answer(&mut self, peer: ProcessId) {
        if let Some(outbound) = self.peers.get_mut(peer).and_then(|peer| peer.outbound.as_mut()) {
            outbound.note_answer();
        }
    }

    /// The peer has made room. Returns false if its socket has hung up instead.
    pub fn take_room(&mut self, peer: ProcessId) -> bool {
        self.looped_back |= peer == self.local_end.id;
        self.peers
            .get_mut(peer)
            .and_then(|peer| peer.outbound.as_mut())
            .is_none_or(Outbound::take_room)
    }

    #[inline]
    pub fn can_copy_with(&self, peer: ProcessId) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.peer_memory.is_some())
    }

    /// What the peer has published, if copies with it are possible.
    pub fn published_by(&self, peer: ProcessId) -> Option<&Published> {
        Some(self.peers.get(peer)?.peer_memory.as_ref()?.published())
    }

    /// Whether the peer has dealt with everything sent to it.
    pub fn is_drained(&self, peer: ProcessId) -> bool {
        self.peers
            .get(peer)
            .and_then(|peer| peer.outbound.as_ref())
            .is_none_or(Outbound::is_drained)
    }

    /// Copies to or from the peer, if what it has published allows that.
    #[inline(always)]
    pub fn transfer(&mut self, peer: ProcessId, transfer: &Transfer<'_>) -> bool {
        let Some(peer) = self.peers.get_mut(peer) else { return false };
        let Some(peer_memory) = &peer.peer_memory else { return false };
        let outcome =
            self.copy_helper.copy(peer_memory, threads::current_id(self.local_end.id.0), transfer);
        if outcome == Err(Failure::Forbidden) {
            peer.peer_memory = None;
        }
        outcome.is_ok()
    }

    /// Leaves only the rings, in both directions. Call it before the process changes its user: it
    /// then gives up the means to change what it has published, and so cannot take this back.
    pub fn end_direct_copies(&mut self) {
        if self.own.memory.atomics()[COPIES_ENDED].swap(1, SeqCst) == 0 {
            std::sync::atomic::fence(SeqCst);
            self.peers.values_mut().for_each(|peer| peer.peer_memory = None);
            // SAFETY: they were created together, and only the holder of `self` writes the table.
            let _ = unsafe { self.own_file.unshare(&self.own.memory) };
        }
    }

    /// When this returns, no peer is using `what`, or will.
    pub fn withdraw(&mut self, what: Withdrawn) {
        let outbounds = self.peers.values().filter_map(|peer| peer.outbound.as_ref());
        let slots = outbounds.flat_map(Outbound::slots);
        self.own.table.take_back(what, slots, threads::may_be_in_a_copy);
    }
}
