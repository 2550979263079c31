//! What each process has done with its QPs, regions and ids, kept for a while after they are gone.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;

use softcm_abi::QpState;
use softcm_lab::cluster::{HostName, process_name};
use softcm_lab::fault::{Action, Rule, program_name};
use softcm_lab::names::Call;
use softcm_lab::trace::{
    Backtrace, Entry, Layer, Micros, Module, Object, ObjectKind, QpSettings, Reason, Record,
    Region, Topic, TroubleKind, Way,
};
use softcm_wire::cm::{Mad, Message};

use super::cluster::Cluster;
use crate::frames::frames;
use crate::os_names::signal_name;

/// How many destroyed QPs and regions are remembered, in the whole run.
const GONE_KEPT: usize = 16_384;

#[derive(Debug)]
pub(super) struct Process {
    /// Such as `rping (pid 70)`.
    pub(super) name: String,
    pub(super) program: String,
    pub(super) host: Option<HostName>,
    modules: Vec<Module>,
}

/// Where and when a process did something.
#[derive(Clone, Debug)]
pub(super) struct Site {
    pub(super) process: Rc<Process>,
    pub(super) time: Micros,
    pub(super) stack: Vec<u64>,
}

impl Site {
    pub(super) fn backtrace(&self, what: String) -> Backtrace {
        Backtrace { what, frames: frames(&self.process.modules, &self.stack) }
    }

    /// Whether the caller, beyond librdmacm, is a shared library and not the program itself.
    pub(super) fn is_in_library(&self) -> bool {
        let frames = frames(&self.process.modules, &self.stack);
        let mut files = frames.iter().filter_map(|frame| frame.module.rsplit('/').next());
        files.find(|file| !file.starts_with("librdmacm.")).is_some_and(|file| file.contains(".so"))
    }
}

#[derive(Debug)]
pub(super) struct Qp {
    pub(super) pid: u32,
    pub(super) object: Object,
    pub(super) pd: Option<Object>,
    pub(super) srq: Option<Object>,
    pub(super) made: Site,
    pub(super) state: QpState,
    /// The call that put it in that state, unless a failure did.
    pub(super) entered: Option<Site>,
    pub(super) settings: QpSettings,
    /// The calls that gave it its path and peer, its requester's attributes, and its RNR timer.
    pub(super) to_rtr: Option<Site>,
    pub(super) to_rts: Option<Site>,
    pub(super) timer_set: Option<Site>,
    /// Why it last declined a request, and where the receive was posted if it took one.
    pub(super) declined: Option<(Reason, Site)>,
    /// The first error since its last reset, and where that request was posted.
    pub(super) failed: Option<(String, Site)>,
    pub(super) destroyed: Option<Site>,
    /// The last `ibv_modify_qp`, and its thread, until the change of state follows.
    modifying: Option<(u32, Site)>,
}

impl Qp {
    pub(super) fn is_ready(&self) -> bool {
        matches!(self.state, QpState::Rtr | QpState::Rts | QpState::Sqd)
    }

    pub(super) fn state_name(&self) -> &'static str {
        short_name(self.state)
    }

    /// Such as `QP 17 of rping (pid 70)`.
    pub(super) fn full_name(&self) -> String {
        format!("{} of {}", self.object, self.made.process.name)
    }

    fn modify(&mut self, settings: &QpSettings, tid: u32, site: Site) {
        if self.state == QpState::Init || settings.min_rnr_timer != self.settings.min_rnr_timer {
            self.timer_set = Some(site.clone());
        }
        (self.settings, self.modifying) = (settings.clone(), Some((tid, site)));
    }

    fn enter(&mut self, state: QpState, tid: u32) {
        let call = self.modifying.take().filter(|(caller, _)| *caller == tid).map(|(_, site)| site);
        match (self.state, state) {
            (_, QpState::Reset) => (self.failed, self.declined) = (None, None),
            (_, QpState::Rtr) => self.to_rtr.clone_from(&call),
            (QpState::Rtr, QpState::Rts) => self.to_rts.clone_from(&call),
            _ => {}
        }
        (self.state, self.entered) = (state, call);
    }
}

fn short_name(state: QpState) -> &'static str {
    state.c_name().trim_start_matches("IBV_QPS_")
}

#[derive(Debug)]
pub(super) struct Mr {
    pub(super) object: Object,
    pub(super) pd: Option<Object>,
    pub(super) region: Option<Region>,
    pub(super) made: Site,
    pub(super) destroyed: Option<Site>,
}

#[derive(Debug, Default)]
struct Id {
    /// Its latest call that took a port, listened or connected.
    last_call: Option<Site>,
    /// Its port and port space, and the call that took them.
    port: Option<(u16, u16, Site)>,
    comm_id: u32,
}

/// What is forgotten when a process ends.
#[derive(Debug)]
struct Living {
    process: Rc<Process>,
    ids: HashMap<Object, Id>,
    /// Where its CQs and SRQs were made.
    origins: HashMap<Object, Site>,
    /// The rules that have fired at its QPs and SRQs.
    rules: HashMap<Object, Vec<String>>,
    /// The communication id of the last request that came.
    last_request: u32,
}

#[derive(Debug, Default)]
pub(super) struct History {
    living: HashMap<u32, Living>,
    /// How processes ended, such as "exited with status 1".
    ends: HashMap<u32, String>,
    /// By number and then by pid, since runs within a run have fabrics of their own.
    qps: BTreeMap<(u64, u32), Qp>,
    mrs: BTreeMap<(u32, u64), Mr>,
    gone: VecDeque<(u32, Object)>,
    device_rule: Option<String>,
    pub(super) cluster: Cluster,
}

impl History {
    pub(super) fn site(&self, record: &Record) -> Option<Site> {
        let process = self.living.get(&record.pid)?.process.clone();
        Some(Site { process, time: record.time, stack: record.stack.clone() })
    }

    pub(super) fn apply(&mut self, record: &Record) {
        let pid = record.pid;
        self.cluster.apply(record);
        match &record.entry {
            Entry::Process { command, host } => self.begin(pid, program_name(command), *host),
            Entry::Exit { status } => self.end(pid, format!("exited with status {status}")),
            Entry::Crash { signal, .. } => {
                self.end(pid, format!("died of {}", signal_name(*signal)))
            }
            Entry::Gone => self.forget(pid),
            Entry::Fault { rule, .. } if changes_device(rule) => {
                self.device_rule = Some(rule.clone())
            }
            _ => _ = self.apply_to_process(record).or_else(|| self.apply_to_verbs(record)),
        }
    }

    fn begin(&mut self, pid: u32, program: &str, host: Option<HostName>) {
        // The process has called `exec`, or its pid is an earlier one's.
        if self.ends.remove(&pid).is_some() || self.living.contains_key(&pid) {
            self.qps.retain(|(_, owner), _| *owner != pid);
            self.mrs.retain(|(owner, _), _| *owner != pid);
        }
        let (name, program) = (process_name(program, pid, host), program.to_owned());
        let process = Rc::new(Process { name, program, host, modules: Vec::new() });
        let (ids, origins, rules) = Default::default();
        self.living.insert(pid, Living { process, ids, origins, rules, last_request: 0 });
    }

    fn end(&mut self, pid: u32, how: String) {
        self.ends.insert(pid, how);
    }

    fn forget(&mut self, pid: u32) {
        self.living.remove(&pid);
        self.ends.entry(pid).or_insert_with(|| "ended".to_owned());
        let qps = self.live_qps(pid).map(|qp| qp.object);
        let mrs = self.mrs(pid).filter(|mr| mr.destroyed.is_none()).map(|mr| mr.object);
        for object in qps.chain(mrs).collect::<Vec<_>>() {
            self.keep_for_a_while(pid, object);
        }
    }

    fn keep_for_a_while(&mut self, pid: u32, object: Object) {
        self.gone.push_back((pid, object));
        if self.gone.len() > GONE_KEPT
            && let Some((pid, Object { kind, number })) = self.gone.pop_front()
        {
            // A QP's number may be in use again.
            let is_gone = |qp: &Qp| qp.destroyed.is_some() || !self.living.contains_key(&pid);
            match kind {
                ObjectKind::Mr => _ = self.mrs.remove(&(pid, number)),
                _ if self.qps.get(&(number, pid)).is_some_and(is_gone) => {
                    self.qps.remove(&(number, pid));
                }
                _ => {}
            }
        }
    }

    /// `None` if the record is not about ids, rules or queues other than QPs.
    fn apply_to_process(&mut self, record: &Record) -> Option<()> {
        use ObjectKind::{Cq, Id, Srq};
        let site = self.site(record)?;
        let living = self.living.get_mut(&record.pid)?;
        match &record.entry {
            Entry::Modules { modules } => {
                let (name, program) = (site.process.name.clone(), site.process.program.clone());
                living.process = Rc::new(Process {
                    name,
                    program,
                    host: site.process.host,
                    modules: modules.clone(),
                });
            }
            Entry::Created { object, .. } if matches!(object.kind, Cq | Srq) => {
                living.origins.insert(*object, site);
            }
            Entry::Destroyed { object } if matches!(object.kind, Cq | Id | Srq) => {
                living.origins.remove(object);
                living.ids.remove(object);
            }
            Entry::Command { call, object }
                if *call != Call::DestroyId && !site.stack.is_empty() =>
            {
                living.ids.entry(*object).or_default().last_call = Some(site);
            }
            Entry::Bound { id, port, space } => {
                let id = living.ids.get_mut(id)?;
                id.port = Some((*port, *space, id.last_call.clone()?));
            }
            Entry::Linked { id, local, .. } => living.ids.get_mut(id)?.comm_id = *local,
            Entry::Message { way: Way::Received, bytes, .. } => {
                if let Ok(Mad { message: Message::Req(request), .. }) = Mad::parse(bytes) {
                    living.last_request = request.local_id.0;
                }
            }
            Entry::Fault { rule, object: Some(object), .. } => {
                let rules = living.rules.entry(*object).or_default();
                rules.retain(|earlier| earlier != rule);
                rules.push(rule.clone());
            }
            _ => return None,
        }
        Some(())
    }

    fn apply_to_verbs(&mut self, record: &Record) -> Option<()> {
        let (pid, site) = (record.pid, self.site(record)?);
        match &record.entry {
            Entry::Created { object, uses, .. } => self.create(pid, *object, uses, site),
            Entry::Registered { mr, region } => {
                self.mrs.get_mut(&(pid, mr.number))?.region = Some(*region);
            }
            Entry::Destroying { object } => *self.end_of_object(pid, *object)? = Some(site),
            Entry::Failed { call, object: Some(object), .. } if call.releases() => {
                *self.end_of_object(pid, *object)? = None;
            }
            Entry::Destroyed { object } => {
                self.end_of_object(pid, *object)?.get_or_insert(site);
                self.living.get_mut(&pid)?.rules.remove(object);
                self.keep_for_a_while(pid, *object);
            }
            Entry::Modified { qp, settings } => {
                self.qp_mut(pid, *qp)?.modify(settings, record.tid, site)
            }
            Entry::State { object, layer: Layer::Qp, state } => {
                let state = QpState::ALL.iter().find(|known| short_name(**known) == state)?;
                self.qp_mut(pid, *object)?.enter(*state, record.tid);
            }
            Entry::Declined { qp, reason } => {
                self.qp_mut(pid, *qp)?.declined = Some((reason.clone(), site));
            }
            Entry::Trouble { trouble }
                if trouble.kind == TroubleKind::Note(Topic::ErrorCompletion) =>
            {
                let qp = self.qp_mut(pid, trouble.object?)?;
                qp.failed.get_or_insert((trouble.reason.cause.clone(), site));
                qp.modifying = None;
            }
            _ => {}
        }
        Some(())
    }

    fn create(&mut self, pid: u32, object: Object, uses: &[Object], made: Site) {
        let used = |kind| uses.iter().copied().find(|used| used.kind == kind);
        let pd = used(ObjectKind::Pd);
        match object.kind {
            ObjectKind::Mr => {
                let mr = Mr { object, pd, region: None, made, destroyed: None };
                self.mrs.insert((pid, object.number), mr);
            }
            ObjectKind::Qp => {
                let qp = Qp {
                    pid,
                    object,
                    pd,
                    srq: used(ObjectKind::Srq),
                    made,
                    state: QpState::Reset,
                    entered: None,
                    settings: QpSettings::default(),
                    to_rtr: None,
                    to_rts: None,
                    timer_set: None,
                    declined: None,
                    failed: None,
                    destroyed: None,
                    modifying: None,
                };
                self.qps.insert((object.number, pid), qp);
            }
            _ => {}
        }
    }

    fn end_of_object(&mut self, pid: u32, object: Object) -> Option<&mut Option<Site>> {
        Some(match object.kind {
            ObjectKind::Mr => &mut self.mrs.get_mut(&(pid, object.number))?.destroyed,
            _ => &mut self.qp_mut(pid, object)?.destroyed,
        })
    }

    fn qp_mut(&mut self, pid: u32, qp: Object) -> Option<&mut Qp> {
        self.qps.get_mut(&(qp.number, pid)).filter(|found| found.object == qp)
    }

    pub(super) fn qp(&self, pid: u32, qp: Object) -> Option<&Qp> {
        self.qps.get(&(qp.number, pid)).filter(|found| found.object == qp)
    }

    pub(super) fn live_qps(&self, pid: u32) -> impl Iterator<Item = &Qp> {
        self.qps.values().filter(move |qp| qp.pid == pid && qp.destroyed.is_none())
    }

    /// The QP that this one names, if a process of the run made it.
    pub(super) fn peer_of(&self, qp: &Qp) -> Option<&Qp> {
        let number = u64::from(qp.settings.dest_qp_num);
        let names_it = |peer: &Qp| u64::from(peer.settings.dest_qp_num) == qp.object.number;
        (self.qps.range((number, 0)..=(number, u32::MAX)).map(|(_, peer)| peer))
            .filter(|peer| match self.cluster.peer_host(qp) {
                // Each host numbers its own QPs.
                Some(host) => peer.made.process.host == Some(host),
                None => !qp.settings.leaves_host || peer.settings.leaves_host && names_it(peer),
            })
            .max_by_key(|peer| (names_it(peer), peer.made.time))
    }

    /// Oldest first, with those that were deregistered.
    pub(super) fn mrs(&self, pid: u32) -> impl DoubleEndedIterator<Item = &Mr> {
        self.mrs.range((pid, 0)..=(pid, u64::MAX)).map(|(_, mr)| mr)
    }

    /// `earlier`, with the files that the process has loaded since.
    pub(super) fn latest_site(&self, pid: u32, earlier: &Site) -> Site {
        let process = self.living.get(&pid).map_or(&earlier.process, |living| &living.process);
        Site { process: process.clone(), ..earlier.clone() }
    }

    pub(super) fn end_of(&self, pid: u32) -> Option<&str> {
        self.ends.get(&pid).map(String::as_str)
    }

    pub(super) fn origin(&self, pid: u32, object: Object) -> Option<&Site> {
        let of_qp = self.qp(pid, object).map(|qp| &qp.made);
        of_qp.or_else(|| self.living.get(&pid)?.origins.get(&object))
    }

    /// The rule that fired last at a QP or its SRQ, preferring one whose text has `word`.
    pub(super) fn rule_for(&self, pid: u32, queue: Object, word: &str) -> Option<&str> {
        let rules = &self.living.get(&pid)?.rules;
        let queues = [self.qp(pid, queue).and_then(|qp| qp.srq), Some(queue)];
        let fired = queues.into_iter().filter_map(|queue| rules.get(&queue?)).flatten();
        fired.max_by_key(|rule| rule.contains(word)).map(String::as_str)
    }

    /// The last rule that removed a device or took its port down.
    pub(super) fn device_rule(&self) -> Option<&str> {
        self.device_rule.as_deref()
    }

    pub(super) fn last_call(&self, pid: u32, id: Object) -> Option<&Site> {
        self.living.get(&pid)?.ids.get(&id)?.last_call.as_ref()
    }

    fn ids(&self) -> impl Iterator<Item = (&Object, &Id)> {
        self.living.values().flat_map(|living| &living.ids)
    }

    /// Who has a port on the host of the process `pid`.
    pub(super) fn holder_of(&self, pid: u32, port: u16, space: u16) -> Option<(Object, &Site)> {
        let host = self.living.get(&pid)?.process.host;
        let held = self.ids().filter_map(|(object, id)| Some((*object, id.port.as_ref()?)));
        held.filter(|(_, held)| (held.0, held.1, held.2.process.host) == (port, space, host))
            .map(|(object, (.., site))| (object, site))
            .min_by_key(|(_, site)| site.time)
    }

    /// Where the last connection request that came to a process was made.
    pub(super) fn last_requester(&self, pid: u32) -> Option<&Site> {
        let comm_id = Some(self.living.get(&pid)?.last_request).filter(|id| *id != 0)?;
        self.ids().find(|(_, id)| id.comm_id == comm_id)?.1.last_call.as_ref()
    }
}

fn changes_device(rule: &str) -> bool {
    let action = rule.parse::<Rule>().map(|rule| rule.action);
    matches!(action, Ok(Action::RemoveDevice | Action::PortDown | Action::PortFlap(_)))
}
