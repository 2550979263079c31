//! The links of one process.
//!
//! A link carries everything from one process to another, connection messages and data alike, so
//! nothing overtakes anything. It is a ring in memory that the sender made, and a socket that
//! passed that memory over, rings the receiver's bell, and hangs up when either end dies.

mod greeting;
mod inbound;
mod outbound;
mod peers;
mod porter;
mod reach;
mod record;
mod spares;

pub(crate) use greeting::{announce_to, listen};
pub(crate) use inbound::{Inbound, Readers};
pub(crate) use record::{Letter, Record};

use crate::poller::{Poller, Source};
use crate::registry::{ProcessId, Registry};
use crate::shared::published::{self, Shape, Table, Withdrawn};
use crate::shared::ring;
use crate::sys::descriptors::Hidden;
use crate::sys::mapping::Mapping;
use crate::sys::shareable::Shareable;
use crate::sys::threads::{self, PRESENCE_WORDS, Presence};
use greeting::Greeting;
use outbound::Outbound;
use peers::Peers;
use porter::Porter;
use reach::{Failure, LANE_WORDS, Reach};
use rustc_hash::FxHashMap;
use rustix::io::{Errno, Result};
use softcm_sync::Arc;
use softcm_verbs::{Refused, Transfer};
use spares::Spares;

const RING_CELLS: usize = 4096;
/// More are lost, as on a network.
const MAX_POSTPONED: usize = 1024;
/// A link's memory is the slots for the receiver's copies to and from the sender, then the ring.
const LINK_WORDS: usize = LANE_WORDS + ring::words_for(RING_CELLS);
/// A process's published memory is its presence, then its table.
const TABLE_SHAPE: Shape = Shape { keys: 1 << 16, qps: 1 << 18 };
const PUBLISHED_WORDS: usize = PRESENCE_WORDS + TABLE_SHAPE.words();

/// What a process publishes.
pub(crate) struct Published {
    memory: Mapping,
    pub table: Table<Mapping>,
}

impl Published {
    fn new(memory: Mapping) -> Self {
        Self { table: Table::new(memory.starting_at(PRESENCE_WORDS), TABLE_SHAPE), memory }
    }

    #[inline]
    pub(crate) fn presence(&self) -> Option<Presence<'_>> {
        self.memory.atomics().first_chunk().map(Presence)
    }
}

#[derive(Default)]
struct Peer {
    outbound: Option<Outbound>,
    reach: Option<Arc<Reach>>,
}

/// This end of every link.
struct Home {
    id: ProcessId,
    pid_namespace: Option<u64>,
    registry: Arc<Registry>,
    poller: Arc<Poller>,
}

pub(crate) struct Links {
    home: Home,
    pub own: Arc<Published>,
    own_file: Shareable,
    peers: Peers<Peer>,
    porter: Porter,
    pub readers: Readers,
    /// Something was sent to this process itself, and the caller has yet to receive it.
    pub looped_back: bool,
    /// Peers that could not be reached, for the progress thread to bury.
    pub unreachable: Vec<ProcessId>,
    /// Peers whose link could not be made for lack of descriptors or memory, and the control
    /// records that wait for it. The progress thread tries again.
    postponed: FxHashMap<ProcessId, Vec<(u8, Vec<u8>)>>,
    pub spares: Spares,
}

impl Links {
    pub(crate) fn new(id: ProcessId, registry: Arc<Registry>, poller: Arc<Poller>) -> Result<Self> {
        let home = Home { id, pid_namespace: threads::pid_namespace(), registry, poller };
        let (memory, file) = Shareable::create("softcm-keys", PUBLISHED_WORDS)?;
        let (loopback, _) = Shareable::create("softcm-link", LINK_WORDS)?;
        let readers = Readers::new(Inbound::new(home.id, &loopback, None));
        let mut peers = Peers::<Peer>::default();
        peers.entry(home.id).outbound = Some(Outbound::new(loopback, None));
        Ok(Self {
            peers,
            porter: Porter::default(),
            own: Arc::new(Published::new(memory)),
            own_file: file,
            readers,
            looped_back: false,
            unreachable: Vec::new(),
            postponed: FxHashMap::default(),
            spares: Spares::new(),
            home,
        })
    }

    /// Makes the link to `peer` if there is none. It works at once, even if the peer is stopped.
    #[inline(always)]
    pub(crate) fn outbound(
        &mut self,
        peer: ProcessId,
    ) -> std::result::Result<&mut Outbound, Refused> {
        match self.connect(peer) {
            Ok(()) => {}
            Err(Errno::CONNREFUSED) => return Err(Refused::Gone),
            Err(_postponed) => return Err(Refused::Full),
        }
        self.looped_back |= peer == self.home.id;
        self.peers.get_mut(peer).and_then(|peer| peer.outbound.as_mut()).ok_or(Refused::Gone)
    }

    /// Fails with ECONNREFUSED if the peer is dead.
    #[inline(always)]
    pub(crate) fn connect(&mut self, peer: ProcessId) -> Result<()> {
        if self.peers.get(peer).is_some_and(|known| known.outbound.is_some()) {
            Ok(())
        } else {
            self.open(peer)
        }
    }

    #[cold]
    fn open(&mut self, peer: ProcessId) -> Result<()> {
        let outcome = if self.home.registry.is_alive(peer) {
            self.spares.backing(|| Self::greet(&self.home, &self.own_file, peer))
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
                    self.home.poller.kick();
                    Vec::new()
                });
                return Err(error);
            }
        }
        Ok(())
    }

    /// Returns the peers whose postponed link now exists, and whether any is still postponed.
    pub(crate) fn retry_postponed(&mut self) -> (Vec<ProcessId>, bool) {
        let mut peers: Vec<_> = self.postponed.keys().copied().collect();
        peers.retain(|peer| self.connect(*peer).is_ok() && self.postponed.remove(peer).is_some());
        (peers, !self.postponed.is_empty())
    }

    fn greet(home: &Home, own_file: &Shareable, peer: ProcessId) -> Result<Outbound> {
        let (memory, file) = Shareable::create("softcm-link", LINK_WORDS)?;
        let greeting = Greeting {
            from: home.id.0,
            to: peer.0,
            pid_namespace: home.pid_namespace.unwrap_or(0),
            ring: file.parts().1,
            table: own_file.parts().1,
        };
        let socket = greeting.send(home.registry.folder(), file.parts().0, own_file.parts().0)?;
        home.poller.watch(&socket, Source::Outbound(peer))?;
        Ok(Outbound::new(memory, Some((socket, home.registry.alarm_of(peer)))))
    }

    /// Takes a new connection if its greeting has come. Gives it back if not, or if there is no
    /// descriptor to spare. `Ok(Some(_))` is a connection that only asks for attention.
    pub(crate) fn admit(&mut self, socket: Hidden) -> std::result::Result<Option<Hidden>, Hidden> {
        let (greeting, [ring_file, table_file]) = match Greeting::receive(&socket) {
            Ok(Some(received)) => received,
            Ok(None) => return Ok(Some(socket)),
            Err(Errno::AGAIN | Errno::MFILE | Errno::NOMEM) => return Err(socket),
            Err(_) => return Ok(None),
        };
        let (home, peer) = (&self.home, ProcessId(greeting.from));
        let Ok(memory) = Shareable::map((ring_file, greeting.ring), LINK_WORDS) else {
            return Ok(None);
        };
        if greeting.to != home.id.0
            || self.readers.has(peer)
            || home.poller.watch(&socket, Source::Inbound(peer)).is_err()
        {
            return Ok(None);
        }
        self.readers.add(Inbound::new(peer, &memory, Some(socket)));
        let table = Shareable::map((table_file, greeting.table), PUBLISHED_WORDS)
            .ok()
            .filter(|_| home.pid_namespace == Some(greeting.pid_namespace));
        self.peers.entry(peer).reach =
            table.map(|table| Arc::new(Reach::new(Published::new(table), &memory)));
        Ok(None)
    }

    /// The peer is dead or its link is broken.
    #[cold]
    pub(crate) fn give_up_on(&mut self, peer: ProcessId) {
        if !self.unreachable.contains(&peer) {
            self.unreachable.push(peer);
            self.home.poller.kick();
        }
    }

    /// Call once the peer's ring has been drained.
    pub(crate) fn forget(&mut self, peer: ProcessId) {
        if peer != self.home.id {
            let outbound = self.peers.remove(peer).and_then(|peer| peer.outbound?.into_socket());
            for socket in outbound.into_iter().chain(self.readers.remove(peer)) {
                self.home.poller.unwatch(socket);
            }
            self.postponed.remove(&peer);
            self.spares.refill();
        }
    }

    /// Sends a small record, or keeps it until there is room.
    #[inline(always)]
    pub(crate) fn send_control(&mut self, to: ProcessId, kind: u8, header: &[u8], payload: &[u8]) {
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
    pub(crate) fn take_answer(&mut self, peer: ProcessId) {
        if let Some(outbound) = self.peers.get_mut(peer).and_then(|peer| peer.outbound.as_mut()) {
            outbound.take_answer();
        }
    }

    /// The peer has made room. Returns false if its socket has hung up instead.
    pub(crate) fn take_room(&mut self, peer: ProcessId) -> bool {
        self.looped_back |= peer == self.home.id;
        self.peers
            .get_mut(peer)
            .and_then(|peer| peer.outbound.as_mut())
            .is_none_or(Outbound::take_room)
    }

    #[inline]
    pub(crate) fn can_reach(&self, peer: ProcessId) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.reach.is_some())
    }

    /// Whether the peer has dealt with everything sent to it.
    pub(crate) fn is_drained(&self, peer: ProcessId) -> bool {
        self.peers
            .get(peer)
            .and_then(|peer| peer.outbound.as_ref())
            .is_none_or(Outbound::is_drained)
    }

    /// Copies to or from the peer, if what it has published allows that.
    pub(crate) fn transfer(&mut self, peer: ProcessId, transfer: &Transfer<'_>) -> bool {
        let Some(peer) = self.peers.get_mut(peer) else { return false };
        let Some(reach) = &peer.reach else { return false };
        let outcome = self.porter.copy(reach, threads::current_id(self.home.id.0), transfer);
        if outcome == Err(Failure::Forbidden) {
            peer.reach = None;
        }
        outcome.is_ok()
    }

    /// When this returns, no peer is using `what`, or will.
    pub(crate) fn withdraw(&mut self, what: Withdrawn) {
        if self.own.table.withdraw(what) {
            for outbound in self.peers.values().filter_map(|peer| peer.outbound.as_ref()) {
                for slot in outbound.slots() {
                    let mut attempts = 0;
                    published::revoke(slot, what, |thread| {
                        softcm_sync::back_off(&mut attempts);
                        threads::may_be_in_a_copy(thread)
                    });
                }
            }
        }
    }
}
