//! The process that serves port 4791 for a fabric. It waits for nobody, and ends with its last caller.

mod exchanges;
mod hold;
mod sockets;
mod traffic;

pub use hold::Hold;

use super::control::{self, MAX_NOTE, Note};
use super::receive_batch::ReceiveBatch;
use super::send_batch::SendBatch;
use super::shaper::Shaper;
use super::{Counter, Counters, Endpoint, RoceError};
use exchanges::Exchanges;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketFlags};
use rustix::process::{Resource, Rlimit};
use sockets::Sockets;
use softcm_fabric::Network;
use softcm_fabric::{Folder, ProcessId, Registry};
use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Instant;

/// Packets kept for a process that is not reading. More are lost, as on a network.
const MAX_WAITING: usize = 8192;
const NOTES_PER_TURN: usize = 64;
const HELD_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
const ORPHAN_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };
/// A process shows no environment for a moment while it calls `exec`.
const ORPHAN_MISSES: u8 = 2;

type CallerId = u64;

struct Caller {
    connection: OwnedFd,
    /// The process and the socket lent to it. A command that only holds the gateway has neither.
    member: Option<(ProcessId, u32)>,
    /// Notes that found the connection full.
    waiting: VecDeque<Vec<u8>>,
}

struct Gateway {
    endpoint: Endpoint,
    registry: Registry,
    network: Network,
    counters: Counters,
    sockets: Sockets,
    listener: OwnedFd,
    send_batch: SendBatch,
    shaper: Option<Shaper>,
    callers: BTreeMap<CallerId, Caller>,
    next_caller: CallerId,
    /// Commands that wait for us to hang up. Declared after the sockets, so that they close first.
    leaving: Vec<Caller>,
    exchanges: Exchanges<ProcessId>,
    held: Vec<traffic::Held>,
    next_psn: u32,
    started: Instant,
    /// How many more times to look for orphans in vain.
    orphan_checks: u8,
}

/// The body of the command that [`Hold::take`] starts, which passes the bound socket as standard
/// input and the listening one as standard output.
pub fn serve(folder: &Folder, address: IpAddr) -> Result<(), RoceError> {
    let take = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned();
    let (socket, listener) = (take(&std::io::stdin())?, take(&std::io::stdout())?);
    let null = std::fs::File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null).and(rustix::stdio::dup2_stdout(&null))?;
    let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });

    let (registry, network) = (Registry::open(folder)?, Network::new());
    let endpoint = match address == Endpoint::ATTACHED.address && !registry.mirrors_system() {
        true => Endpoint::ATTACHED,
        false => Endpoint::of_fabric(address, &registry, &network.view())?,
    };
    let mut gateway = Gateway {
        registry,
        network,
        counters: Counters::open(folder, address)?,
        send_batch: SendBatch::new(endpoint, &socket),
        shaper: Shaper::of_fabric(folder),
        sockets: Sockets::new(endpoint, socket),
        callers: BTreeMap::new(),
        next_caller: 0,
        leaving: Vec::new(),
        exchanges: Exchanges::new(),
        held: Vec::new(),
        next_psn: 0,
        started: Instant::now(),
        orphan_checks: 0,
        endpoint,
        listener,
    };
    Ok(gateway.run()?)
}

impl Gateway {
    fn run(&mut self) -> Result<(), Errno> {
        let mut receive_batch = ReceiveBatch::new(self.endpoint);
        self.accept_links();
        while !self.callers.is_empty() || self.expects_orphans() || !self.send_batch.is_empty() {
            self.leaving.clear();
            let has_delayed = self.shaper.as_ref().is_some_and(|it| it.next_due().is_some());
            let patience = match self.held.is_empty() && !has_delayed {
                true => self.callers.is_empty().then_some(&ORPHAN_CHECK),
                false => Some(&HELD_CHECK),
            };
            self.turn(&mut receive_batch, patience)?;
            if !self.leaving.is_empty() {
                // A command's processes died before it spoke, but perhaps after we last looked.
                self.turn(&mut receive_batch, Some(&Timespec::default()))?;
            }
        }
        Ok(())
    }

    fn expects_orphans(&mut self) -> bool {
        if self.orphan_checks > 0 {
            let is_expected = hold::is_expected(self.registry.folder(), self.endpoint);
            self.orphan_checks = if is_expected { ORPHAN_MISSES } else { self.orphan_checks - 1 };
        }
        self.orphan_checks > 0
    }

    fn turn(
        &mut self,
        receive_batch: &mut ReceiveBatch,
        patience: Option<&Timespec>,
    ) -> Result<(), Errno> {
        let interest = |has_output| match has_output {
            true => PollFlags::IN | PollFlags::OUT,
            false => PollFlags::IN,
        };
        let mut watched = vec![
            PollFd::new(&self.listener, PollFlags::IN),
            PollFd::from_borrowed_fd(self.sockets.own(), interest(!self.send_batch.is_empty())),
        ];
        let watch = |caller: &'_ Caller| interest(!caller.waiting.is_empty());
        watched.extend(self.callers.values().map(|it| PollFd::new(&it.connection, watch(it))));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, patience))?;
        let events: Vec<_> = watched.iter().map(PollFd::revents).collect();

        let callers = self.callers.keys().copied().zip(&events[2..]);
        for (id, events) in callers.filter(|(_, events)| !events.is_empty()).collect::<Vec<_>>() {
            self.attend(id, events.contains(PollFlags::HUP));
        }
        if !events[0].is_empty() {
            self.accept_links();
        }
        self.review_held();
        if !events[1].is_empty() {
            self.receive(receive_batch);
        }
        self.send_batch.flush(self.sockets.own(), &self.counters);
        Ok(())
    }

    fn accept_links(&mut self) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        while let Ok(connection) = rustix::net::accept_with(&self.listener, flags) {
            let caller = Caller { connection, member: None, waiting: VecDeque::new() };
            self.callers.insert(self.next_caller, caller);
            self.next_caller += 1;
        }
    }

    /// Reads a caller's notes: all of them if it `has_gone`.
    fn attend(&mut self, id: CallerId, has_gone: bool) {
        let mut bytes = [0; MAX_NOTE];
        for _ in 0..if has_gone { usize::MAX } else { NOTES_PER_TURN } {
            let Some(caller) = self.callers.get_mut(&id) else { return };
            caller.pass_waiting();
            let note = match control::receive(&caller.connection, &mut bytes) {
                Ok(None) => return,
                Ok(Some(length)) => Note::parse(&bytes[..length]),
                Err(_) => None,
            };
            if note.and_then(|note| self.obey(id, note)).is_none() {
                return self.handle_death(id);
            }
        }
    }

    /// `None` ends the connection.
    fn obey(&mut self, id: CallerId, note: Note<'_>) -> Option<()> {
        let caller = self.callers.get_mut(&id)?;
        match (note, caller.member) {
            (Note::Hold, None) => control::welcome(&caller.connection, None).ok()?,
            (Note::Release { leaves_orphans }, None) => {
                self.orphan_checks =
                    if leaves_orphans { ORPHAN_MISSES } else { self.orphan_checks };
                self.leaving.extend(self.callers.remove(&id));
            }
            (Note::Join { process }, None) => {
                let (number, socket) = self.sockets.lend().ok()?;
                caller.member = Some((ProcessId(process), number));
                control::welcome(&caller.connection, Some(socket)).ok()?;
            }
            (Note::Own { first }, Some((_, number))) => self.sockets.assign(first, number),
            (Note::Send { ends, mad }, Some((process, _))) => self.send_for(process, ends, mad),
            (Note::Packet(packet), Some(_)) => self.dispatch(packet),
            _ => return None,
        }
        Some(())
    }

    fn handle_death(&mut self, id: CallerId) {
        if let Some((process, number)) = self.callers.remove(&id).and_then(|caller| caller.member) {
            self.sockets.take_back(number);
            for (host, mad) in self.exchanges.farewells(process) {
                self.send(host, &mad.to_bytes());
            }
        }
    }

    fn caller_of(
        callers: &mut BTreeMap<CallerId, Caller>,
        process: ProcessId,
    ) -> Option<&mut Caller> {
        callers.values_mut().find(|caller| caller.member.is_some_and(|(id, _)| id == process))
    }

    fn pass_on(&mut self, to: Option<ProcessId>, note: Note<'_>) {
        match to.and_then(|process| Self::caller_of(&mut self.callers, process)) {
            None => self.counters.add(Counter::Undeliverable, 1),
            Some(caller) if caller.waiting.len() >= MAX_WAITING => {
                self.counters.add(Counter::Overflow, 1);
            }
            Some(caller) => {
                caller.waiting.push_back(note.to_bytes());
                caller.pass_waiting();
            }
        }
    }
}

impl Caller {
    fn pass_waiting(&mut self) {
        while let Some(note) = self.waiting.front()
            && rustix::net::send(&self.connection, note, SendFlags::NOSIGNAL) != Err(Errno::AGAIN)
        {
            self.waiting.pop_front();
        }
    }
}
