//! The failure lab inside a process: it applies fault rules and writes the journal.
//!
//! A node has a [`Lab`] only under a `softcm run` with one of the lab's flags. The checker and the
//! trace are in that command, which reads the journal.

mod faults;
mod ids;
mod journal;
mod listing;
mod messages;
mod objects;
mod session;

pub use ids::Wrapped;
pub use journal::{Waiting, ask_for_backtrace, now};
pub(crate) use listing::answer_if_asked;
pub use listing::list;
pub use session::{SESSION_VARIABLE, Session, Settings, inherited_session};

use crate::Node;
use crate::registry::ProcessId;
use rustix::thread::{NanosleepRelativeResult, Timespec, nanosleep};
use softcm_cm_core::IdNumber;
use softcm_lab::fault::{MAX_RULES, Point, Rule, Schedule};
use softcm_lab::trace::Entry;
use softcm_sync::{Arc, Mutex};
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, mpsc};
use std::time::Duration;
use std::{fs, io};

thread_local!(static IS_OVERLOOKED: Cell<bool> = const { Cell::new(false) });

/// While a thread is overlooked it reaches no fault point and writes no record.
pub fn overlook_thread(is_overlooked: bool) {
    IS_OVERLOOKED.set(is_overlooked);
}

pub struct Lab {
    session: &'static Session,
    schedule: Schedule<'static>,
    process: ProcessId,
    pid: u32,
    node: OnceLock<Arc<Node>>,
    /// To the thread that holds messages back, if a rule needs one.
    held: OnceLock<mpsc::Sender<messages::Held>>,
    /// How many files had been loaded when they were last listed.
    loads_listed: AtomicU64,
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
        let command = command_line("self");
        let schedule = Schedule::join(rules.leak(), session.counters(), &command);
        session.enrol(process, schedule.positions());
        let lab: &Self = Box::leak(Box::new(Self {
            session,
            schedule,
            process,
            pid: std::process::id(),
            node: OnceLock::new(),
            held: OnceLock::new(),
            loads_listed: AtomicU64::new(0),
            neighbour_changes: AtomicU64::new(session.neighbour_changes().load(SeqCst)),
            occurrences: Mutex::new(HashMap::new()),
            ids: Mutex::new(HashMap::new()),
            objects: Mutex::new(objects::Objects::default()),
        }));
        lab.record(Entry::Process { command });
        Ok(Some(lab))
    }

    /// Call it before the node is used.
    pub(crate) fn start(&'static self, node: &Arc<Node>) -> rustix::io::Result<()> {
        self.node.get_or_init(|| node.clone());
        self.start_holding_messages()?;
        if self.session.settings.records {
            self.watch_for_the_end();
        }
        Ok(())
    }

    fn node(&self) -> &Node {
        self.node.get().expect("a node starts its lab before it does anything else")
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

/// `process` is a folder of `/proc`.
fn command_line(process: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

/// Unlike the C library's, this is no cancellation point.
fn sleep(time: Duration) {
    let mut left = Timespec::try_from(time).unwrap_or_default();
    while let NanosleepRelativeResult::Interrupted(rest) = nanosleep(&left) {
        left = rest;
    }
}
