//! What has happened in a simulator, and its text as a trace of version 1.
//!
//! The lines are written here by hand, because `softcm-lab` depends on this crate. No string in them
//! comes from the user, so none needs escaping. The tests of `softcm-play` read them back.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Write;
use std::net::IpAddr;
use std::time::Duration;

use super::{Packet, Simulator};
use crate::host::{Command, Observation};
use crate::{CommId, Errno, EventKind, HandshakeState, IdInfo, IdNumber, IdState};

const HEADER: &str = r#"{"format":"softcm-trace","version":1,"start_us":0,"start_unix_us":0}"#;

pub(super) enum Entry {
    Process(IpAddr),
    Created { id: IdNumber, listener: Option<IdNumber> },
    Destroyed(IdNumber),
    Call(IdNumber, Command),
    Failed(IdNumber, Command, Errno),
    Linked(IdNumber, (CommId, CommId)),
    State { id: IdNumber, layer: &'static str, state: &'static str },
    Sent(Box<Packet>),
    Received(Box<Packet>),
    Held(Box<Packet>),
    Released(Box<Packet>),
    Event { id: IdNumber, kind: EventKind, status: i32 },
    DeviceRemoved,
    Gone,
}

pub(super) struct Record {
    time: Duration,
    pub(super) machine: usize,
    pub(super) entry: Entry,
}

/// What the trace has last said of an id.
#[derive(Default)]
struct Known {
    state: Option<IdState>,
    handshake: Option<HandshakeState>,
    comm_ids: Option<(CommId, CommId)>,
    /// Of a listener: the new ids whose requests its handler has yet to get, oldest first.
    requests: VecDeque<IdNumber>,
}

#[derive(Default)]
pub(super) struct Recorder {
    pub(super) records: Vec<Record>,
    /// By machine and number.
    ids: BTreeMap<(usize, IdNumber), Known>,
}

impl Recorder {
    pub(super) fn push(&mut self, time: Duration, machine: usize, entry: Entry) {
        self.records.push(Record { time, machine, entry });
    }

    pub(super) fn observe(&mut self, time: Duration, machine: usize, seen: Observation<'_>) {
        let entries = match seen {
            Observation::Changed(info) => self.changes(machine, info),
            Observation::Spawned { listener, child } => {
                self.ids.entry((machine, listener)).or_default().requests.push_back(child);
                self.ids.insert((machine, child), Known::default());
                vec![Entry::Created { id: child, listener: Some(listener) }]
            }
            Observation::Event { id, kind, status } => {
                let child = (kind == EventKind::ConnectRequest).then(|| self.request(machine, id));
                vec![Entry::Event { id: child.flatten().unwrap_or(id), kind, status }]
            }
            Observation::Destroyed { id } => {
                self.ids.remove(&(machine, id));
                vec![Entry::Destroyed(id)]
            }
            _ => return,
        };
        entries.into_iter().for_each(|entry| self.push(time, machine, entry));
    }

    /// The listener's oldest request whose id still exists.
    fn request(&mut self, machine: usize, listener: IdNumber) -> Option<IdNumber> {
        loop {
            let child = self.ids.get_mut(&(machine, listener))?.requests.pop_front()?;
            if self.ids.contains_key(&(machine, child)) {
                return Some(child);
            }
        }
    }

    fn changes(&mut self, machine: usize, info: &IdInfo) -> Vec<Entry> {
        let (id, mut entries) = (info.number, Vec::new());
        let known = self.ids.entry((machine, id)).or_insert_with(|| {
            entries.push(Entry::Created { id, listener: None });
            Known { state: Some(IdState::Idle), ..Known::default() }
        });
        if let Some(names) = changed(&mut known.comm_ids, info.comm_ids) {
            entries.push(Entry::Linked(id, names));
        }
        if let Some(state) = changed(&mut known.state, Some(info.state)) {
            entries.push(Entry::State { id, layer: "rdma", state: state.name() });
        }
        if let Some(state) = changed(&mut known.handshake, info.handshake) {
            entries.push(Entry::State { id, layer: "cm", state: state.name() });
        }
        entries
    }

    /// The indices of the records of packets that were sent, have not arrived and do not travel.
    fn lost<'a>(&'a self, travelling: impl Iterator<Item = &'a Packet>) -> BTreeSet<usize> {
        let name = |packet: &'a Packet| (packet.sent_at(), packet.bytes());
        let mut missing: BTreeMap<_, VecDeque<usize>> = BTreeMap::new();
        for (index, record) in self.records.iter().enumerate() {
            match &record.entry {
                Entry::Sent(packet) => missing.entry(name(packet)).or_default().push_back(index),
                Entry::Received(packet) => _ = missing.entry(name(packet)).or_default().pop_back(),
                _ => {}
            }
        }
        for packet in travelling {
            missing.entry(name(packet)).or_default().pop_back();
        }
        missing.into_values().flatten().collect()
    }
}

fn changed<T: Copy + PartialEq>(known: &mut Option<T>, now: Option<T>) -> Option<T> {
    now.filter(|_| std::mem::replace(known, now) != now)
}

/// The function of librdmacm that sends the command.
pub(super) fn call_name(command: Command) -> &'static str {
    match command {
        Command::Bind => "rdma_bind_addr",
        Command::Listen => "rdma_listen",
        Command::ResolveAddr => "rdma_resolve_addr",
        Command::ResolveRoute => "rdma_resolve_route",
        Command::Connect => "rdma_connect",
        Command::Accept => "rdma_accept",
        Command::Establish => "rdma_establish",
        Command::Reject => "rdma_reject",
        Command::Disconnect => "rdma_disconnect",
        Command::Notify => "rdma_notify",
        Command::JoinMcast => "rdma_join_multicast",
        Command::LeaveMcast => "rdma_leave_multicast",
        _ => unreachable!("an id reports no other call"),
    }
}

fn message(way: &str, packet: &Packet) -> String {
    let mut hex = String::new();
    packet.bytes().iter().for_each(|byte| _ = write!(hex, "{byte:02x}"));
    format!(r#""message","way":"{way}","kind":"{}","bytes":"{hex}""#, packet.kind())
}

fn fault(action: &str, packet: &Packet, ends: [Option<CommId>; 2]) -> String {
    let [local, remote] = ends.map(|end| end.unwrap_or_default().0);
    format!(r#""fault","rule":"{action}:{}","local":{local},"remote":{remote}"#, packet.kind())
}

impl Entry {
    /// The record's type, and then its fields.
    fn json(&self) -> String {
        let name = |id: &IdNumber| format!(r#""id:{}""#, id.0);
        match self {
            Self::Process(address) => format!(r#""process","command":["{address}"]"#),
            Self::Created { id, listener: None } => format!(r#""created","object":{}"#, name(id)),
            Self::Created { id, listener: Some(listener) } => {
                format!(r#""created","object":{},"listener":{}"#, name(id), name(listener))
            }
            Self::Destroyed(id) => format!(r#""destroyed","object":{}"#, name(id)),
            Self::Call(id, command) => {
                format!(r#""command","call":"{}","object":{}"#, call_name(*command), name(id))
            }
            Self::Failed(id, command, Errno(errno)) => {
                let call = call_name(*command);
                format!(r#""failed","call":"{call}","object":{},"errno":{errno}"#, name(id))
            }
            Self::Linked(id, (CommId(local), CommId(remote))) => {
                format!(r#""linked","id":{},"local":{local},"remote":{remote}"#, name(id))
            }
            Self::State { id, layer, state } => {
                format!(r#""state","object":{},"layer":"{layer}","state":"{state}""#, name(id))
            }
            Self::Sent(packet) => message("sent", packet),
            Self::Received(packet) => message("received", packet),
            Self::Held(packet) => fault("hold", packet, [packet.sender_id(), packet.receiver_id()]),
            Self::Released(packet) => {
                fault("release", packet, [packet.receiver_id(), packet.sender_id()])
            }
            Self::Event { id, kind, status } => {
                format!(r#""event","id":{},"event":"{kind}","status":{status}"#, name(id))
            }
            Self::DeviceRemoved => r#""device-removed","device":"softcm0""#.to_owned(),
            Self::Gone => r#""gone""#.to_owned(),
        }
    }
}

impl Simulator {
    /// An empty network that records what happens, for [`trace`](Self::trace).
    pub fn traced() -> Self {
        let simulator = Self::new();
        simulator.0.network.lock().recorder = Some(Recorder::default());
        simulator
    }

    /// All that has happened so far, as the text of a file for `softcm trace`.
    ///
    /// Each node is a process, named by its address. An event is recorded when its id's handler gets
    /// it. A packet that has not arrived and is not on its way is recorded as dropped.
    ///
    /// # Panics
    /// Unless the simulator was made by [`traced`](Self::traced).
    pub fn trace(&self) -> String {
        let network = self.0.network.lock();
        let recorder = network.recorder.as_ref().expect("only Simulator::traced keeps a trace");
        let delayed = network.delayed.values().map(|packet| &**packet);
        let lost = recorder.lost(network.sent.iter().chain(delayed));
        let mut text = format!("{HEADER}\n");
        for (index, Record { time, machine, entry }) in recorder.records.iter().enumerate() {
            let dropped = match entry {
                Entry::Sent(packet) if lost.contains(&index) => Some(message("dropped", packet)),
                _ => None,
            };
            let (time, pid) = (u64::try_from(time.as_micros()).unwrap_or(u64::MAX), machine + 1);
            for json in [entry.json()].into_iter().chain(dropped) {
                let _ =
                    writeln!(text, r#"{{"time_us":{time},"pid":{pid},"tid":{pid},"type":{json}}}"#);
            }
        }
        text
    }

    /// Shows in the trace that a packet is kept back.
    #[doc(hidden)]
    pub fn note_hold(&self, packet: &Packet) {
        self.record_at(packet.from(), || Entry::Held(Box::new(packet.clone())));
    }

    /// Delivers a packet that was kept back, and shows that in the trace.
    #[doc(hidden)]
    pub fn release(&self, packet: &Packet) {
        self.record_at(packet.to(), || Entry::Released(Box::new(packet.clone())));
        self.deliver(packet);
    }

    fn record_at(&self, address: IpAddr, entry: impl FnOnce() -> Entry) {
        let mut network = self.0.network.lock();
        if let Some(machine) = network.find(address) {
            network.record(machine, entry);
        }
    }
}
