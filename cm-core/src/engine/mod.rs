//! All the state of one connection manager. Whoever has `&mut Engine` holds the manager's lock.
//!
//! Nothing here blocks or runs a handler. Each event for the program is queued on its id as
//! [`Work`], and `cm.rs` runs the id's handler with the lock released.

mod bind;
mod connect;
mod exchange;
mod lifecycle;
pub(crate) mod listener_wait;
mod multicast;
mod query;
mod receive;
mod resolve;
mod timers;
mod work;

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use softcm_sync::{Arc, ThreadToken};
use softcm_wire::cm::{CommId, ServiceId};

use self::timers::Timers;
use self::work::Work;
use crate::handshake::Handshake;
use crate::host::{Attempt, Checked, ClaimId, Envelope, Host, Interface, Observation, Refusal};
use crate::{
    Address, Device, Event, Flow, IdNumber, IdRef, IdState, PathRecord, PortSpace, QpType,
};

slotmap::new_key_type! {
    /// An id's place in the engine. It finds nothing once the id is destroyed.
    pub(crate) struct Key;
}

pub(crate) type Handler = Box<dyn FnMut(&IdRef, Event) -> Flow + Send>;

/// The only partition that RoCE has.
const PKEY: u16 = 0xffff;
const DEFAULT_QKEY: u32 = 0x0123_4567;
/// QP numbers and sequence numbers have 24 bits.
const LOW_24: u32 = 0xff_ffff;

pub(crate) struct Engine {
    host: Arc<dyn Host>,
    observing: bool,
    devices: Vec<Device>,
    ids: SlotMap<Key, Box<IdRecord>>,
    listeners: FxHashMap<ServiceId, Vec<Key>>,
    /// A tree and not a hash table, for cache locality: ids made together are used together.
    by_local_id: BTreeMap<CommId, Key>,
    /// A tree, because peers choose these keys and could make them collide in a hash table.
    by_remote: BTreeMap<RemoteName, Key>,
    timers: Timers,
    /// Ids that have work, a handler and no callback running, each once.
    ready: VecDeque<Key>,
    last_number: u64,
    last_membership: u64,
    last_port: Option<u16>,
    /// How many threads wait for some id to be destroyed.
    pub(crate) waiters: usize,
}

/// An identifier that a peer chose, by which its messages find an unfinished exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum RemoteName {
    /// Finds duplicates of a request.
    Connection { guid: u64, id: CommId },
    /// Finds stale connections.
    Qp { guid: u64, number: u32 },
    /// Finds duplicates of a service lookup.
    Lookup { source: IpAddr, id: CommId },
}

/// One id.
struct IdRecord {
    number: IdNumber,
    space: PortSpace,
    qp_type: QpType,
    state: IdState,
    options: Options,
    source: Option<Address>,
    destination: Option<Address>,
    device: Option<Device>,
    /// `None` with a device only for `AF_IB`, which has no network interface.
    interface: Option<Interface>,
    port: Option<HeldPort>,
    path: Option<PathRecord>,
    qkey: u32,
    exchange: Option<Exchange>,
    deadline: Option<Duration>,
    neighbour_wait: Option<Box<resolve::NeighbourWait>>,
    /// Each with what the host keeps for it.
    memberships: Vec<(crate::Membership, Option<Box<dyn Send + Sync>>)>,
    work: VecDeque<Work>,
    /// `None` before one is set, and while it runs.
    handler: Option<Handler>,
    callback: CallbackState,
}

#[derive(Default)]
struct Options {
    reuse_address: bool,
    /// `None` until set or bound.
    family_only: Option<bool>,
    type_of_service: u8,
    ack_timeout: Option<u8>,
}

#[derive(Clone, Copy)]
struct HeldPort {
    /// An `AF_IB` address may select another space than the id's.
    space: PortSpace,
    claim: ClaimId,
}

/// An id's handshake with its peer, and where the messages go.
struct Exchange {
    handshake: Handshake,
    /// For the messages that we send.
    envelope: Envelope,
    /// The envelope's peer has just been looked up, for the request that is about to be sent.
    is_addressed: bool,
    /// Our entries in `by_remote`.
    remote_names: [Option<RemoteName>; 2],
    /// The peer discarded our latest request, so it has no id that would reject it on dying.
    was_ignored: bool,
    held: Option<Box<listener_wait::HeldRequest>>,
}

/// Whether a callback of the id may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CallbackState {
    Idle,
    /// It is in `ready`.
    Queued,
    /// If `destroy_after`, the id is destroyed when the callback returns.
    Running {
        thread: ThreadToken,
        destroy_after: bool,
    },
}

impl IdRecord {
    fn require(&self, needed: &'static [IdState]) -> Checked<()> {
        if needed.contains(&self.state) {
            Ok(())
        } else {
            Err(Refusal::WrongState { found: self.state, needed })
        }
    }

    fn require_qp_type(&self, needed: &'static [QpType]) -> Checked<()> {
        let found = self.qp_type;
        if needed.contains(&found) { Ok(()) } else { Err(Refusal::WrongQpType { found, needed }) }
    }

    fn gid_index(&self) -> u8 {
        self.interface.map_or(0, |interface| interface.gid_index)
    }
}

impl Engine {
    pub(crate) fn new(host: Arc<dyn Host>, observing: bool) -> Self {
        Self {
            host,
            observing,
            devices: Vec::new(),
            ids: SlotMap::with_key(),
            listeners: FxHashMap::default(),
            by_local_id: BTreeMap::new(),
            by_remote: BTreeMap::new(),
            timers: Timers::default(),
            ready: VecDeque::new(),
            last_number: 0,
            last_membership: 0,
            last_port: None,
            waiters: 0,
        }
    }

    pub(crate) fn contains(&self, key: Key) -> bool {
        self.ids.contains_key(key)
    }

    fn device(&self, id: crate::DeviceId) -> Option<Device> {
        self.devices.iter().copied().find(|device| device.id == id)
    }

    fn set_state(&mut self, key: Key, state: IdState) {
        self.ids[key].state = state;
        self.report_change(key);
    }

    fn report_change(&self, key: Key) {
        if self.observing {
            self.host.observe(Observation::Changed(&self.info(key)));
        }
    }

    fn admits(&self, attempt: Attempt<'_>) -> bool {
        !self.observing || self.host.admit(attempt).is_ok()
    }

    fn observe(&self, observation: Observation<'_>) {
        if self.observing {
            self.host.observe(observation);
        }
    }
}
