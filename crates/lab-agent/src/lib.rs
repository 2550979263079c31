//! The failure lab inside a process: it applies fault rules and writes the journal. This crate is
//! internal to softcm.
//!
//! A process has a `Lab` only under a `softcm run` with one of the lab's flags, and its node knows
//! that only as [`Hooks`](softcm_hooks::Hooks). The checker and the trace are in that command, which
//! reads the journal.

mod call_sites;
mod connection;
mod control;
mod cq_events;
mod faults;
mod hooks;
mod ids;
mod journal;
mod listing;
mod messages;
mod modules;
mod objects;
pub mod pages;
mod places;
mod pytest;
pub mod resources;
mod rules;
mod session;
mod survey;
mod trouble;

pub use connection::{Listener, Message, ToProcess};
pub use control::Control;
pub use journal::{ask_for_backtrace, note_reaped, now};
pub use listing::list;
pub use session::{SESSION_VARIABLE, Session, Settings, inherited_session, pid_namespace};

use connection::ToSupervisor;
use rustix::thread::{NanosleepRelativeResult, Timespec, nanosleep};
use softcm_cm_core::IdNumber;
use softcm_fabric::{Folder, ProcessId};
use softcm_lab::cluster::{HostName, HostNumber};
use softcm_lab::fault::Origin;
use softcm_lab::trace::Entry;
use softcm_node::Node;
use softcm_os::known_stacks::KnownStacks;
use softcm_os::{command, guest, threads};
use softcm_sync::{Arc, Mutex};
use std::cell::Cell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

thread_local! {
    /// librdmacm is testing what the kernel supports. That reaches no fault point and writes no record.
    static IS_PROBING: Cell<bool> = const { Cell::new(false) };
}

/// A node that has joined its fabric, and whether its run has the checker.
pub struct Joined {
    pub node: Arc<Node>,
    pub is_checked: bool,
}

/// Joins a fabric, with a lab if this process was started in one.
pub fn join(folder: &Folder) -> rustix::io::Result<Joined> {
    let mut lab = None;
    let joining = Node::join(folder, |process| {
        lab = Lab::join(process, folder)?;
        Ok(lab.map(|lab| lab as _))
    })?;
    lab.map_or(Ok(()), |lab| lab.start(joining.node.clone()))?;
    let node = joining.start(listing::answer_if_asked)?;
    Ok(Joined { node, is_checked: lab.is_some_and(Lab::checks) })
}

struct Lab {
    session: &'static Session,
    rules: rules::Rules,
    origin: Origin,
    process: ProcessId,
    /// `None` outside a cluster.
    host: Option<(HostNumber, HostName)>,
    pid: u32,
    node: OnceLock<Arc<Node>>,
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
    survey: Mutex<survey::Survey>,
    devices: places::Devices,
    test: pytest::CurrentTest,
    ids: Mutex<HashMap<IdNumber, ids::Known>>,
    objects: Mutex<objects::Objects>,
    stacks: Mutex<KnownStacks>,
    cq_events: Mutex<cq_events::CqEvents>,
    troubles: Mutex<trouble::Troubles>,
    regions: Mutex<trouble::Regions>,
}

impl Lab {
    /// `None` outside a session, or once it is over. Like its node, a lab is never freed.
    fn join(process: ProcessId, fabric: &Folder) -> rustix::io::Result<Option<&'static Self>> {
        let session: &Session = match inherited_session().map(Session::open) {
            None => return Ok(None),
            Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Some(Err(error)) => {
                let errno = rustix::io::Errno::from_io_error(&error);
                return Err(errno.unwrap_or(rustix::io::Errno::PROTO));
            }
            Some(Ok(session)) => Box::leak(Box::new(session)),
        };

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

        let lab: &Self = Box::leak(Box::new(Self {
            session,
            rules: rules::Rules::default(),
            origin: rules::origin(),
            process,
            host: softcm_cluster::Member::of(fabric).map(|member| (member.number, member.name)),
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
            survey: Mutex::default(),
            devices: places::Devices::default(),
            test: pytest::CurrentTest::default(),
            ids: Mutex::new(HashMap::new()),
            objects: Mutex::new(objects::Objects::default()),
            stacks: Mutex::new(KnownStacks::default()),
            cq_events: Mutex::new(cq_events::CqEvents::default()),
            troubles: Mutex::new(trouble::Troubles::default()),
            regions: Mutex::new(trouble::Regions::default()),
        }));
        lab.record(Entry::Process { command, host: lab.host_name() });
        if lab.origin == Origin::Child {
            lab.record(Entry::Forked);
        }
        lab.follow_test();
        Ok(Some(lab))
    }

    /// Call it before the node is used.
    fn start(&'static self, node: Arc<Node>) -> rustix::io::Result<()> {
        self.node.get_or_init(|| node);
        if self.session.settings.watches_memory {
            self.node().end_direct_copies();
        }
        self.follow_rules()?;
        if self.session.settings.records {
            self.watch_for_the_end();
        }
        match self.supervisor.as_ref().filter(|_| self.checks()) {
            Some(supervisor) => threads::spawn_internal(c"softcm/lab", || {
                supervisor.answer_questions(|| self.answer())
            }),
            None => Ok(()),
        }
    }

    fn node(&self) -> &Node {
        self.node.get().expect("a node starts its lab before it does anything else")
    }

    fn host_name(&self) -> Option<HostName> {
        self.host.map(|(_, name)| name)
    }

    fn host_number(&self) -> HostNumber {
        self.host.map_or(HostNumber::HEAD, |(number, _)| number)
    }

    /// Whether the checker is on.
    fn checks(&self) -> bool {
        self.session.settings.checks
    }
}

/// Unlike the C library's, this is no cancellation point.
fn sleep(time: Duration) {
    let mut left = Timespec::try_from(time).unwrap_or_default();
    while let NanosleepRelativeResult::Interrupted(rest) = guest::interruptibly(|| nanosleep(&left))
    {
        left = rest;
    }
}
