//! The progress thread: it does what the kernel and the card do while the program is elsewhere.

use crate::common::{CmInput, Deadline};
use crate::{Node, receive, remote};
use softcm_hooks::Notice;
use softcm_shm::wake_policy::Rest;

use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::SocketFlags;
use softcm_fabric::ProcessId;
use softcm_fabric::Source;
use softcm_os::descriptors::Hidden;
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
const EXIT_LAG: Duration = Duration::from_millis(50);
/// Records taken from one link before the program gets a chance at the lock.
const BATCH: usize = 64;
/// A panic usually costs one record. This many mean that the thread cannot go on.
const MAX_PANICS_IN_A_ROW: u32 = 16;

pub(crate) struct Progress {
    node: Arc<Node>,
    listener: Hidden,
    answer: fn(&Node, &Hidden),
    /// Connections whose greeting has not come, or could not be taken.
    callers: Vec<Hidden>,
    has_ungreeted: bool,
    has_postponed_links: bool,
}

/// What the thread does after a look at the rings.
enum Next {
    LookAgain,
    Linger,
    Rest(Rest),
}

fn receive_and_plan(engine: &mut receive::Engine) -> Next {
    engine.host().wake_policy.progress_wakes();
    let found = receive::from_all(engine, BATCH);
    receive::settle(engine);
    let wake_policy = &mut engine.host().wake_policy;
    let one_sided = found && wake_policy.ended_one_sided;
    if one_sided {
        wake_policy.note_unpolled_work();
    }
    if found && !wake_policy.is_polled() {
        return if one_sided { Next::Linger } else { Next::LookAgain };
    }
    match wake_policy.progress_rests() {
        Rest::Sleep if receive::from_all(engine, BATCH) => Next::LookAgain,
        rest => Next::Rest(rest),
    }
}

impl Progress {
    pub(crate) fn new(node: Arc<Node>, listener: Hidden, answer: fn(&Node, &Hidden)) -> Self {
        Self {
            node,
            listener,
            answer,
            callers: Vec::new(),
            has_ungreeted: false,
            has_postponed_links: false,
        }
    }

    pub(crate) fn run(mut self) {
        let published = self.node.cm_host.with_engine(|engine| engine.host().links.own.clone());
        if let Some(live_thread) = published.live_thread() {
            // SAFETY: this thread keeps the memory, and never returns.
            unsafe { live_thread.enter() };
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
        self.node.follow_devices();
        let rest = self.work();
        self.node.deliver_cm_input();
        if self.sleep(rest, events) == Err(Errno::BADF) {
            return Err(Errno::BADF);
        }
        for event in events.drain(..) {
            self.handle(Source::decode(event.data.u64()));
        }
        if self.has_ungreeted {
            self.accept_links();
        }
        Ok(())
    }

    fn run_timers(&self) {
        let (node, common) = (&self.node, &self.node.cm_host.common);
        let now = common.now();
        if common.outage_deadline.take_if_due(now) {
            node.end_due_outages();
        }
        let (verbs, cm) =
            (common.verbs_deadline.take_if_due(now), common.cm_deadline.take_if_due(now));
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

    /// Retries links and receives a little. `None` means that there may be more.
    ///
    /// It takes the engine's lock only once, since each time costs a polling thread microseconds.
    fn work(&mut self) -> Option<Rest> {
        let (unreachable, next) = self.node.cm_host.with_engine(|engine| {
            let (made, are_more) = engine.host().links.retry_postponed();
            self.has_postponed_links = are_more;
            made.into_iter().for_each(|peer| engine.resume(Route::Local(peer.0)));
            (std::mem::take(&mut engine.host().links.unreachable), receive_and_plan(engine))
        });
        unreachable.iter().for_each(|peer| self.handle_death(*peer));
        match next {
            // A death can bring links that have not been looked at.
            _ if !unreachable.is_empty() => {}
            Next::Rest(rest) => return Some(rest),
            Next::Linger => self.linger(),
            Next::LookAgain => {}
        }
        None
    }

    /// Serves a stream of one-sided work for one polling interval at most, without being woken.
    fn linger(&self) {
        let cm_host = &self.node.cm_host;
        let (began, mut last_work) = (cm_host.common.now(), cm_host.common.now());
        while !self.node.has_one_cpu && !cm_host.common.has_cm_input() {
            let found = cm_host.try_engine(|engine| receive::from_all(engine, BATCH)) == Some(true);
            let now = cm_host.common.now();
            last_work = if found { now } else { last_work };
            if now - last_work > LINGER || now - began > NAP {
                return;
            }
        }
    }

    fn sleep(&self, rest: Option<Rest>, events: &mut Vec<epoll::Event>) -> rustix::io::Result<()> {
        let common = &self.node.cm_host.common;
        let now = common.now();
        let limit = match rest {
            None => Some(Duration::ZERO),
            Some(Rest::Nap) => Some(NAP),
            Some(Rest::Sleep) => {
                (self.has_ungreeted || self.has_postponed_links).then_some(SHORTAGE_RETRY)
            }
        };
        let limit = limit.map_or(Deadline::NEVER, |limit| (now + limit).as_nanos() as u64);
        let deadlines = [&common.cm_deadline, &common.verbs_deadline, &common.outage_deadline];
        let earliest = || deadlines.map(Deadline::get).into_iter().fold(limit, u64::min);
        // Whoever sets an earlier deadline sees this plan and kicks, or is seen by the second look.
        common.planned_wake.store(earliest(), SeqCst);
        let timeout = Some(earliest()).filter(|wake| *wake != Deadline::NEVER).map(|wake| {
            let wait =
                Duration::from_nanos(wake).saturating_sub(now).min(Duration::from_secs(3600));
            Timespec::try_from(wait).unwrap_or_default()
        });
        let outcome = common.poller.wait(events, timeout.as_ref());
        common.planned_wake.store(0, SeqCst);
        outcome
    }

    fn handle(&mut self, source: Source) {
        let cm_host = &self.node.cm_host;
        match source {
            Source::Kick => {}
            Source::Network => drop(cm_host.common.network.view()),
            Source::Devices => self.node.follow_system(),
            Source::Listener => self.accept_links(),
            Source::Socket => cm_host.with_engine(remote::take_socket_event),
            Source::Gateway => cm_host.with_engine(remote::from_gateway),
            Source::Inbound(peer)
                if cm_host
                    .with_engine(|engine| engine.host().links.readers.drain_doorbell(peer)) => {}
            Source::Outbound(peer)
                if cm_host.with_engine(|engine| receive::take_room(engine, peer)) => {}
            Source::Inbound(peer) | Source::Outbound(peer) => self.handle_death(peer),
        }
    }

    fn accept_links(&mut self) {
        self.accept_and_greet();
        if self.has_ungreeted {
            self.node.cm_host.with_engine(|engine| engine.host().links.reserved_fds.release());
            self.accept_and_greet();
            self.node.cm_host.with_engine(|engine| engine.host().links.reserved_fds.refill());
        }
    }

    fn accept_and_greet(&mut self) {
        let common = &self.node.cm_host.common;
        let refusal = loop {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            match Hidden::open(|| rustix::net::accept_with(&self.listener, flags)) {
                Ok(caller) => self.callers.push(caller),
                Err(error) => break error,
            }
        };
        for caller in std::mem::take(&mut self.callers) {
            match self.node.cm_host.with_engine(|engine| engine.host().links.admit(caller)) {
                // The announcer is waiting for us to hang up.
                Ok(Some(announcement)) => {
                    self.node.follow_devices();
                    self.node.notice(Notice::Announced);
                    (self.answer)(&self.node, &announcement);
                }
                Ok(None) => {}
                Err(caller) => {
                    let _ = common.poller.watch(&caller, Source::Listener);
                    self.callers.push(caller);
                }
            }
        }
        self.has_ungreeted = refusal != Errno::AGAIN || !self.callers.is_empty();
    }

    /// Reports a peer's end, after everything that it sent and after its ports are free.
    fn handle_death(&mut self, peer: ProcessId) {
        let node = self.node.clone();
        let common = &node.cm_host.common;
        let patience = common.now() + EXIT_LAG;
        while common.registry.is_alive(peer) && common.now() < patience {
            let _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec: 20_000 });
        }
        self.accept_links();
        node.cm_host.with_engine(|engine| {
            receive::from_peer(engine, peer);
            engine.host().links.forget(peer);
            engine.peer_died(Route::Local(peer.0));
            common.queue_for_cm(CmInput::Died(peer));
        });
    }
}
