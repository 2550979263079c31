//! The progress thread: it does what the kernel and the card do while the program is elsewhere.

use super::attention::Rest;
use super::base::{Deadline, Mail};
use super::{Node, receive, remote};
use crate::lab::Subject;
use crate::poller::Source;
use crate::registry::ProcessId;
use crate::sys::descriptors::Hidden;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::SocketFlags;
use softcm_sync::Arc;
use softcm_sync::atomic::Ordering::SeqCst;
use softcm_verbs::Route;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// The longest that a message waits if a polling program suddenly stops polling.
const NAP: Duration = Duration::from_millis(1);
/// How long to keep looking after one-sided work, which tends to come in streams.
const LINGER: Duration = Duration::from_micros(20);
const SHORTAGE_RETRY: Duration = Duration::from_millis(50);
/// A dying process's sockets close a moment before its slot is free.
const DEATH_THROES: Duration = Duration::from_millis(50);
/// Records taken from one link before the program gets a chance at the lock.
const BATCH: usize = 64;
/// A panic usually costs one record. This many mean that the thread cannot go on.
const MAX_PANICS_IN_A_ROW: u32 = 16;

pub(super) struct Progress {
    node: Arc<Node>,
    door: Hidden,
    /// Connections whose greeting has not come, or could not be taken.
    callers: Vec<Hidden>,
    door_is_stuck: bool,
    has_postponed_links: bool,
}

impl Progress {
    pub(super) fn new(node: Arc<Node>, door: Hidden) -> Self {
        Self { node, door, callers: Vec::new(), door_is_stuck: false, has_postponed_links: false }
    }

    pub(super) fn run(mut self) {
        let published = self.node.core.with_engine(|engine| engine.host().links.own.clone());
        if let Some(presence) = published.presence() {
            // SAFETY: this thread keeps the memory, and never returns.
            unsafe { presence.enter() };
        }
        let (mut events, mut panics_in_a_row) = (Vec::with_capacity(64), 0);
        loop {
            match catch_unwind(AssertUnwindSafe(|| self.take_turn(&mut events))) {
                // The program has closed our descriptors by raw system call.
                Ok(Err(Errno::BADF)) => return std::mem::forget((self, published)),
                Ok(_) => panics_in_a_row = 0,
                // Peers take silence for slowness, and would wait for this process for ever.
                Err(_) if panics_in_a_row == MAX_PANICS_IN_A_ROW => std::process::abort(),
                Err(_) => panics_in_a_row += 1,
            }
        }
    }

    fn take_turn(&mut self, events: &mut Vec<epoll::Event>) -> rustix::io::Result<()> {
        self.run_timers();
        let rest = self.work();
        self.node.deliver_mail();
        if self.sleep(rest, events) == Err(Errno::BADF) {
            return Err(Errno::BADF);
        }
        for event in events.drain(..) {
            self.handle(Source::decode(event.data.u64()));
        }
        if self.door_is_stuck {
            self.answer_door();
        }
        self.tend_links();
        Ok(())
    }

    fn tend_links(&mut self) {
        let unreachable;
        (self.has_postponed_links, unreachable) = self.node.core.with_engine(|engine| {
            let (made, are_more) = engine.host().links.retry_postponed();
            made.into_iter().for_each(|peer| engine.resume(Route::Local(peer.0)));
            (are_more, std::mem::take(&mut engine.host().links.unreachable))
        });
        unreachable.into_iter().for_each(|peer| self.bury(peer));
    }

    fn run_timers(&self) {
        let (node, base) = (&self.node, &self.node.core.base);
        let now = base.now();
        let (verbs, cm) = (base.verbs_deadline.take_if_due(now), base.cm_deadline.take_if_due(now));
        if verbs || cm {
            // If this process was stopped, the answers may be here already.
            node.with_engine(receive::catch_up);
        }
        if verbs {
            node.with_engine(|engine| engine.run_timers());
        }
        if cm {
            node.ucma.cm().run_timers();
        }
    }

    /// Receives a little. `None` means that there may be more.
    fn work(&self) -> Option<Rest> {
        let (found, lingers) = self.node.core.with_engine(|engine| {
            engine.host().attention.progress_wakes();
            let found = receive::from_all(engine, BATCH);
            let attention = &mut engine.host().attention;
            let one_sided = found && attention.ended_one_sided;
            if one_sided {
                attention.note_neglect();
            }
            (found && !attention.is_polled(), one_sided && !attention.is_polled())
        });
        if lingers {
            self.linger();
        }
        if found {
            return None;
        }
        self.node.core.with_engine(|engine| match engine.host().attention.progress_rests() {
            Rest::Sleep if receive::from_all(engine, BATCH) => None,
            rest => Some(rest),
        })
    }

    /// Serves a stream of one-sided work for a nap's length at most, without any bell.
    fn linger(&self) {
        let core = &self.node.core;
        let (began, mut last_work) = (core.base.now(), core.base.now());
        while !self.node.has_one_cpu && !core.base.has_mail() {
            let found = core.try_engine(|engine| receive::from_all(engine, BATCH)) == Some(true);
            let now = core.base.now();
            last_work = if found { now } else { last_work };
            if now - last_work > LINGER || now - began > NAP {
                return;
            }
        }
    }

    fn sleep(&self, rest: Option<Rest>, events: &mut Vec<epoll::Event>) -> rustix::io::Result<()> {
        let base = &self.node.core.base;
        let now = base.now();
        let limit = match rest {
            None => Some(Duration::ZERO),
            Some(Rest::Nap) => Some(NAP),
            Some(Rest::Sleep) => {
                (self.door_is_stuck || self.has_postponed_links).then_some(SHORTAGE_RETRY)
            }
        };
        let limit = limit.map_or(Deadline::NEVER, |limit| (now + limit).as_nanos() as u64);
        let earliest = || limit.min(base.cm_deadline.get()).min(base.verbs_deadline.get());
        // Whoever sets an earlier deadline sees this plan and kicks, or is seen by the second look.
        base.planned_wake.store(earliest(), SeqCst);
        let timeout = Some(earliest()).filter(|wake| *wake != Deadline::NEVER).map(|wake| {
            let wait =
                Duration::from_nanos(wake).saturating_sub(now).min(Duration::from_secs(3600));
            Timespec::try_from(wait).unwrap_or_default()
        });
        let outcome = base.poller.wait(events, timeout.as_ref());
        base.planned_wake.store(0, SeqCst);
        outcome
    }

    fn handle(&mut self, source: Source) {
        let core = &self.node.core;
        match source {
            Source::Kick => {}
            Source::Door => self.answer_door(),
            Source::Socket => core.with_engine(remote::take_socket_event),
            Source::Gateway => core.with_engine(remote::from_gateway),
            Source::Inbound(peer)
                if core.with_engine(|engine| engine.host().links.readers.answer(peer)) => {}
            Source::Outbound(peer)
                if core.with_engine(|engine| receive::take_room(engine, peer)) => {}
            Source::Inbound(peer) | Source::Outbound(peer) => self.bury(peer),
        }
    }

    fn answer_door(&mut self) {
        self.admit_callers();
        if self.door_is_stuck {
            self.node.core.with_engine(|engine| engine.host().links.spares.release());
            self.admit_callers();
            self.node.core.with_engine(|engine| engine.host().links.spares.refill());
        }
    }

    fn admit_callers(&mut self) {
        let base = &self.node.core.base;
        let refusal = loop {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            match Hidden::open(|| rustix::net::accept_with(&self.door, flags)) {
                Ok(caller) => self.callers.push(caller),
                Err(error) => break error,
            }
        };
        for caller in std::mem::take(&mut self.callers) {
            match self.node.core.with_engine(|engine| engine.host().links.admit(caller)) {
                // The announcer is waiting for us to hang up.
                Ok(Some(announcement)) => {
                    self.node.follow_news();
                    super::listing::answer_if_asked(&self.node, &announcement);
                }
                Ok(None) => {}
                Err(caller) => {
                    let _ = base.poller.watch(&caller, Source::Door);
                    self.callers.push(caller);
                }
            }
        }
        self.door_is_stuck = refusal != Errno::AGAIN || !self.callers.is_empty();
    }

    /// Reports a peer's end, after everything that it sent and after its ports are free.
    fn bury(&mut self, peer: ProcessId) {
        let node = self.node.clone();
        let base = &node.core.base;
        let patience = base.now() + DEATH_THROES;
        while base.registry.is_alive(peer) && base.now() < patience {
            let _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec: 20_000 });
        }
        self.answer_door();
        node.core.with_engine(|engine| {
            receive::from_peer(engine, peer);
            engine.host().links.forget(peer);
            engine.peer_died(Route::Local(peer.0));
            base.post(Mail::Died(peer));
        });
    }
}
