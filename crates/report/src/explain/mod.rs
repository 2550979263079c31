//! Explains errors from both ends of a connection.
//!
//! A process records what went wrong and what it knows of the reason. The [`Explainer`] has the
//! records of every process, so it adds what the peer did, and where.

mod cluster;
mod history;
mod keys;
mod peers;
mod repeats;

use softcm_lab::trace::{
    Backtrace, Bug, Clue, Entry, Finding, Note, Object, ObjectKind, Reason, Record, Repeated,
    Topic, Trouble, TroubleKind,
};

use history::{History, Site};
use repeats::Repeats;

/// Something to tell the user about the process with this pid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Note(u32, Note),
    Finding(u32, Finding),
}

/// Follows every process of one run.
#[derive(Debug, Default)]
pub struct Explainer {
    /// Whether an overrun is a finding, and not a note.
    is_strictest: bool,
    history: History,
    repeats: Repeats,
    /// Refusals that a library may have provoked on purpose. They are shown if their process fails.
    withheld: Vec<(u32, Note)>,
}

/// A cause and its fix, with the places that it speaks of.
struct Story {
    cause: String,
    fix: String,
    backtraces: Vec<Backtrace>,
}

impl Story {
    fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into(), backtraces: Vec::new() }
    }

    fn of(reason: &Reason) -> Self {
        Self::new(&reason.cause, &reason.fix)
    }

    fn at<'a>(mut self, what: impl Into<String>, site: impl Into<Option<&'a Site>>) -> Self {
        self.backtraces.extend(site.into().map(|site| site.backtrace(what.into())));
        self
    }

    fn adding(mut self, clause: &str) -> Self {
        self.cause = format!("{}, {clause}", self.cause);
        self
    }
}

impl Explainer {
    pub fn new(is_strictest: bool) -> Self {
        Self { is_strictest, ..Self::default() }
    }

    /// Takes the run's next record, and returns what is new to report.
    pub fn feed(&mut self, record: &Record) -> Vec<Report> {
        self.history.apply(record);
        let pid = record.pid;
        match &record.entry {
            Entry::Trouble { trouble } => Vec::from_iter(self.explain(record, trouble)),
            Entry::Exit { status: 0 } => {
                self.take_withheld(pid);
                Vec::new()
            }
            Entry::Exit { .. } | Entry::Crash { .. } => self.take_withheld(pid),
            _ => Vec::new(),
        }
    }

    /// Whether every connected QP of a process has its peer in this run.
    pub fn has_only_inner_peers(&self, pid: u32) -> bool {
        self.history.live_qps(pid).all(|qp| self.history.peer_of(qp).is_some() || !qp.is_ready())
    }

    /// The notes that applied more than once. `counted` reads one of the run's counters.
    pub fn repeated(&self, counted: impl Fn(u32) -> u64) -> Vec<Repeated> {
        self.repeats.totals(counted)
    }

    fn take_withheld(&mut self, pid: u32) -> Vec<Report> {
        let own = self.withheld.extract_if(.., |(owner, _)| *owner == pid);
        own.map(|(pid, note)| Report::Note(pid, note)).collect()
    }

    fn explain(&mut self, record: &Record, trouble: &Trouble) -> Option<Report> {
        let site = self.history.site(record)?;
        let Story { cause, fix, mut backtraces } =
            self.story(record.pid, trouble.object, &trouble.reason);
        backtraces.insert(0, site.backtrace(trouble.site.clone()));
        let (process, object) = (site.process.name.clone(), trouble.object);
        let (summary, cause) = (trouble.summary.clone(), sentence(&cause));
        let bug = match trouble.kind {
            TroubleKind::Finding(bug) => bug,
            TroubleKind::Note(Topic::CqOverrun) if self.is_strictest => Bug::CqOverrun,
            TroubleKind::Note(topic) => {
                let note = Note { topic, process, object, summary, cause, backtraces, fix };
                if trouble.reason.clue == Clue::BeyondCard && site.is_in_library() {
                    self.withheld.push((record.pid, note));
                    return None;
                }
                let is_new = self.repeats.add(&site.process.program, &note, trouble.counter);
                return is_new.then_some(Report::Note(record.pid, note));
            }
        };
        let (summary, object) = (format!("{summary} {cause}"), object?);
        let (hang, blocked_thread, test) = (false, None, None);
        let finding =
            Finding { bug, process, object, summary, backtraces, fix, hang, blocked_thread, test };
        Some(Report::Finding(record.pid, finding))
    }

    /// What the whole run knows of a reason that the process `pid` gave.
    fn story(&self, pid: u32, object: Option<Object>, reason: &Reason) -> Story {
        let (history, own) = (&self.history, Story::of(reason));
        let qp = object.and_then(|object| history.qp(pid, object));
        let found = match (&reason.clue, qp) {
            (Clue::None | Clue::BeyondCard, _) => None,
            (Clue::Key(used), _) => Some(keys::story(history, pid, qp, used, reason)),
            (Clue::PagesGone { key, stack }, _) => {
                Some(keys::pages_gone(history, pid, *key, stack, reason))
            }
            (Clue::PeerDeclined, Some(qp)) => {
                Some(peers::declined(history, qp, reason, |peer, reason| {
                    self.story(peer.pid, Some(peer.object), reason)
                }))
            }
            (Clue::NoAnswer, Some(qp)) => Some(peers::no_answer(history, qp)),
            (Clue::NoReceive, Some(qp)) => peers::no_receive(history, qp, reason),
            (Clue::PathMtu, Some(qp)) => peers::path_mtu(history, qp, reason),
            (Clue::ReadDepth, Some(qp)) => peers::read_depth(history, qp, reason),
            (Clue::QpSettings, Some(qp)) => Some(peers::with_state(Story::of(reason), qp)),
            (Clue::InjectedAtPeer, Some(qp)) => {
                history.peer_of(qp).and_then(|peer| self.injected(peer.pid, Some(peer.object), ""))
            }
            (Clue::Injected(status), _) => self.injected(pid, object, status),
            (Clue::Origin, _) => object.map(|object| {
                Story::of(reason).at(format!("{object} was made"), history.origin(pid, object))
            }),
            (Clue::Device, _) => history.device_rule().map(by_rule),
            (Clue::PortHeld { port, space }, _) => {
                Some(self.port_holder(pid, *port, *space, reason))
            }
            (Clue::Backlog, _) => object.map(|listener| self.backlog(pid, listener, reason)),
            (Clue::DestroyedQp(number), _) => {
                let object = Object { kind: ObjectKind::Qp, number: u64::from(*number) };
                let end = history.qp(pid, object).and_then(|qp| qp.destroyed.as_ref());
                Some(Story::of(reason).at(format!("{object} was destroyed"), end))
            }
            (_, None) => None,
        };
        found.unwrap_or(own)
    }

    fn injected(&self, pid: u32, queue: Option<Object>, status: &str) -> Option<Story> {
        self.history.rule_for(pid, queue?, status).map(by_rule)
    }

    fn port_holder(&self, pid: u32, port: u16, space: u16, reason: &Reason) -> Story {
        match self.history.holder_of(pid, port, space) {
            Some((id, site)) => {
                let holder = format!("and it is {id} of {}", site.process.name);
                Story::of(reason).adding(&holder).at(format!("{id} took the port"), site)
            }
            None => Story::of(reason).adding("in a process outside this run: see `softcm ls`"),
        }
    }

    fn backlog(&self, pid: u32, listener: Object, reason: &Reason) -> Story {
        let story =
            Story::of(reason).at("rdma_listen was called", self.history.last_call(pid, listener));
        match self.history.last_requester(pid) {
            Some(site) => story.at(format!("{} called rdma_connect", site.process.name), site),
            None => story,
        }
    }
}

fn by_rule(rule: &str) -> Story {
    let fix = "nothing, if the program handles the error. The fault was asked for.";
    Story::new(format!("the fault rule '{rule}' caused it"), fix)
}

/// Names from C, such as `max_inline_data`, keep their case.
fn sentence(clause: &str) -> String {
    let first_word = clause.split([' ', ',']).next().unwrap_or_default();
    let is_plain = !first_word.contains(['_', '.', '(']) && !["cqe", "iova"].contains(&first_word);
    let mut letters = clause.chars();
    let first =
        letters.next().map(|first| if is_plain { first.to_ascii_uppercase() } else { first });
    first.into_iter().chain(letters).chain(['.']).collect()
}
