//! The failure lab inside a process: it applies fault rules and writes the journal.
//!
//! A node has a [`Lab`] only under a `softcm run` with one of the lab's flags. The checker and the
//! trace are in that command, which reads the journal.

mod connection;
mod faults;
mod ids;
mod journal;
mod messages;
mod objects;
mod session;

pub use connection::{Listener, Message, ToProcess};
pub use ids::Wrapped;
pub use journal::{Waiting, ask_for_backtrace, note_reaped, now};
pub use session::{SESSION_VARIABLE, Session, Settings, inherited_session, pid_namespace};

use crate::registry::{ProcessId, Registry};
use crate::sys::{command, guest, threads};
use connection::ToSupervisor;
use rustix::fd::RawFd;
use rustix::thread::{NanosleepRelativeResult, Timespec, nanosleep};
use softcm_cm_core::IdNumber;
use softcm_cm_core::host::Envelope;
use softcm_lab::fault::{MAX_RULES, Point, Rule, Schedule};
use softcm_lab::trace::Entry;
use softcm_sync::{Arc, Mutex};
use softcm_wire::cm::MadBytes;
use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

thread_local!(static IS_OVERLOOKED: Cell<bool> = const { Cell::new(false) });

/// While a thread is overlooked it reaches no fault point and writes no record.
pub fn overlook_thread(is_overlooked: bool) {
    IS_OVERLOOKED.set(is_overlooked);
}

/// What a lab needs of the node that it watches.
pub(crate) trait Subject: Send + Sync {
    fn registry(&self) -> &Registry;
    fn send_past_lab(&self, envelope: &Envelope, mad: &MadBytes);
    fn receive_past_lab(&self, envelope: &Envelope, mad: &MadBytes);
    /// Acts on what has been announced. Hold none of the node's locks.
    fn follow_news(&self);
    /// Runs `act`, and then the work that it gave rise to.
    fn act_and_settle(&self, act: &dyn Fn());
    fn event_channel_number(&self, fd: RawFd) -> Option<u64>;
}

pub struct Lab {
    session: &'static Session,
    schedule: Schedule<'static>,
    process: ProcessId,
    pid: u32,
    node: OnceLock<Arc<dyn Subject>>,
    /// To the thread that holds messages back, if a rule needs one.
    held: OnceLock<mpsc::Sender<messages::Held>>,
    /// Of pids, as [`Record::namespace`](softcm_lab::trace::Record::namespace) has it.
    namespace: u64,
    /// `None` if the run records nothing, or is over.
    supervisor: Option<ToSupervisor>,
    avoids_files: AtomicBool,
    /// Where there was code when the process's files were last listed.
    listed_code: Mutex<Vec<Range<u64>>>,
    has_loaded: AtomicBool,
    /// How many faults the program's handlers have had, and the last one's signal if it was traced.
    faults: AtomicU64,
    traced_fault: AtomicI32,
    neighbour_changes: AtomicU64,
    occurrences: Mutex<HashMap<Point, u64>>,
    ids: Mutex<HashMap<IdNumber, ids::Known>>,
    objects: Mutex<objects::Objects>,
}

impl Lab {
    /// `None` outside a session, or once it is over. Like its node, a lab is never freed.
    pub(crate) fn join(process: ProcessId) -> rustix::io::Result<Option<&'static Self>> {
        let session: &Session = match inherited_session().map(Session::open) {
            None => return Ok(None),
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Some(Err(error)) => {
                let errno = rustix::io::Errno::from_io_error(&error);
                return Err(errno.unwrap_or(rustix::io::Errno::PROTO));
            }
            Some(Ok(session)) => Box::leak(Box::new(session)),
        };
        let rules = session.settings.rules.iter().take(MAX_RULES).map(|rule| rule.parse());
        let rules: Vec<Rule> = rules.collect::<Result<_, _>>().or(Err(rustix::io::Errno::PROTO))?;
        let command = command::line().to_vec();
        let namespace = Some(session::pid_namespace())
            .filter(|own| *own != session.settings.namespace)
            .unwrap_or(0);
        let supervisor =
            match session.settings.records.then(|| ToSupervisor::greet(&session.folder, namespace))
            {
                None | Some(Err(rustix::io::Errno::CONNREFUSED | rustix::io::Errno::NOENT)) => None,
                Some(greeted) => Some(greeted?),
            };
        let schedule = Schedule::join(rules.leak(), session.counters(), &command);
        session.enrol(process, schedule.positions());
        let lab: &Self = Box::leak(Box::new(Self {
            session,
            schedule,
            process,
            pid: std::process::id(),
            node: OnceLock::new(),
            held: OnceLock::new(),
            namespace,
            supervisor,
            avoids_files: AtomicBool::new(false),
            listed_code: Mutex::new(Vec::new()),
            has_loaded: AtomicBool::new(false),
            faults: AtomicU64::new(0),
            traced_fault: AtomicI32::new(0),
            neighbour_changes: AtomicU64::new(session.neighbour_changes().load(SeqCst)),
            occurrences: Mutex::new(HashMap::new()),
            ids: Mutex::new(HashMap::new()),
            objects: Mutex::new(objects::Objects::default()),
        }));
        lab.record(Entry::Process { command });
        Ok(Some(lab))
    }

    /// Call it before the node is used.
    pub(crate) fn start(&'static self, node: Arc<dyn Subject>) -> rustix::io::Result<()> {
        self.node.get_or_init(|| node);
        self.start_holding_messages()?;
        if self.session.settings.records {
            self.watch_for_the_end();
        }
        match self.supervisor.as_ref().filter(|_| self.checks()) {
            Some(supervisor) => {
                threads::spawn_deaf(c"softcm/lab", || supervisor.answer_questions())
            }
            None => Ok(()),
        }
    }

    fn node(&self) -> &dyn Subject {
        &**self.node.get().expect("a node starts its lab before it does anything else")
    }

    pub(crate) fn time_scale(&self) -> u32 {
        self.session.settings.time_scale.max(1)
    }

    /// Whether the checker is on.
    pub fn checks(&self) -> bool {
        self.session.settings.checks
    }

    /// Whether posting has to be watched.
    pub fn watches_posts(&self) -> bool {
        self.session.settings.surveys || self.schedule.points().any(Point::is_posting)
    }
}

/// As in C, such as `RTS`.
pub(crate) fn name(constant: impl std::fmt::Debug) -> String {
    format!("{constant:?}").to_uppercase()
}

/// Unlike the C library's, this is no cancellation point.
fn sleep(time: Duration) {
    let mut left = Timespec::try_from(time).unwrap_or_default();
    while let NanosleepRelativeResult::Interrupted(rest) = guest::interruptibly(|| nanosleep(&left))
    {
        left = rest;
    }
}
