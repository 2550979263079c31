//! From the points that a clean run reached to the rules worth trying.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use softcm_abi::{Errno, EventKind, WcStatus};
use softcm_lab::cluster::{Change, HostName, Hosts, Probability, Shape};
use softcm_lab::fault::{
    Action, OCCURRENCES_TRIED, Occurrences, Origin, Point, Rule, Scope, Selector, program_name,
};
use softcm_lab::names::{Call, Work};
use softcm_lab::trace::{Entry, Frame, Trace};
use softcm_wire::cm::Kind;

/// How many occurrences are tried on the data path, where each is a turn of the same loop.
const TRANSFERS_TRIED: u64 = 2;

/// How many frames tell one call site from another.
const SITE_FRAMES: usize = 4;
/// Long enough for another thread or process to get ahead, even on a busy machine.
const RACE_WINDOW: Duration = Duration::from_millis(200);
/// The share of packets that a shape loses, and the share that it reorders.
const BAD_PATH: Probability = Probability(20_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Usual,
    /// Races are tried too.
    Deep,
}

/// One fault of a sweep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    /// Its place in the whole plan, from 0.
    pub number: usize,
    pub rule: Rule,
    /// The same for faults whose points the same code reaches.
    pub(super) site: String,
}

/// One occurrence of a point in one process.
struct Visit<'a> {
    leaving: bool,
    site: &'a [Frame],
}

/// One rule for each fault that Linux could cause at each point. They are sorted by process and
/// point, since the order in which points are reached changes from run to run. With `after`, the
/// clean run must have counted from that mark.
pub fn plan(clean: &Trace, depth: Depth, after: Option<&str>) -> Vec<Planned> {
    let mut commands: Vec<&[String]> = Vec::new();
    let (mut origins, mut hosts, mut by_pid) = (Vec::new(), Vec::new(), HashMap::new());
    let mut visits: BTreeMap<(usize, Point), Vec<Visit<'_>>> = BTreeMap::new();
    for record in &clean.records {
        match &record.entry {
            Entry::Process { command, host } => {
                hosts.push(*host);
                by_pid.insert(record.pid, commands.len());
                commands.push(command);
                origins.push(Origin::Parent);
            }
            Entry::Forked => {
                by_pid.get(&record.pid).into_iter().for_each(|&at| origins[at] = Origin::Child)
            }
            Entry::Reached { point, leaving, site } => {
                if let Some(key) = by_pid.get(&record.pid).copied().zip(Point::named(point)) {
                    visits.entry(key).or_default().push(Visit { leaving: *leaving, site });
                }
            }
            _ => {}
        }
    }

    // The side that hangs up first may be gone before it could fetch DISCONNECTED.
    for process in 0..commands.len() {
        let teardowns = visits.get(&(process, Point::Message(Kind::Dreq))).map_or(0, Vec::len);
        let fetches = visits.entry((process, Point::Event(EventKind::Disconnected))).or_default();
        fetches.resize_with(teardowns.max(fetches.len()), || Visit { leaving: false, site: &[] });
    }

    let scope = Scope { after: after.map(str::to_owned), ..Scope::default() };
    let mut plan = Vec::new();
    for ((process, point), visits) in visits {
        // A process is told only from the others on its host.
        let (program, host) = (program_name(commands[process]), hosts[process]);
        let neighbours = || (0..commands.len()).filter(|other| hosts[*other] == host);
        let (commands, origins): (Vec<_>, Vec<_>) =
            neighbours().map(|it| (commands[it], origins[it])).unzip();
        let place = neighbours().filter(|other| *other < process).count();
        let process = Selector::singling_out_by_origin(&commands, &origins, place);
        let mut faults = faults(point, &visits, depth);
        if let Some(first) = visits.first().filter(|_| host.is_some_and(|it| it != HostName::HEAD))
        {
            faults.extend(
                cluster_actions(point).into_iter().map(|it| (Occurrences::only(1), it, first)),
            );
        }
        for (occurrences, action, visit) in faults {
            let (scope, process) = (Scope { host, ..scope.clone() }, Some(process.clone()));
            let rule = Rule { action, point, occurrences, scope, process };
            plan.push(Planned { number: 0, rule, site: site(program, point, visit.site) });
        }
    }
    plan.sort_by_cached_key(|Planned { rule, .. }| {
        (rule.scope.host, rule.process.as_ref().map(Selector::to_string))
    });
    plan.iter_mut().enumerate().for_each(|(number, planned)| planned.number = number);
    plan
}

fn faults<'a>(
    point: Point,
    visits: &'a [Visit<'a>],
    depth: Depth,
) -> Vec<(Occurrences, Action, &'a Visit<'a>)> {
    let mut faults = Vec::new();
    for (nth, visit) in (1..=tried(point)).zip(visits) {
        // The other faults of a message are tried at its receiver.
        let mut actions = if visit.leaving { vec![Action::Kill] } else { actions(point) };
        actions.extend(deep_actions(point).into_iter().filter(|_| depth == Depth::Deep));
        faults.extend(actions.into_iter().map(|action| (Occurrences::only(nth), action, visit)));
    }
    // One loss is mended by a retransmission. Losing them all reaches the time-out.
    let arrival = visits.first().filter(|it| matches!(point, Point::Message(_)) && !it.leaving);
    faults.extend(arrival.map(|visit| (Occurrences::EVERY, Action::Drop, visit)));
    faults
}

fn site(program: &str, point: Point, frames: &[Frame]) -> String {
    let own = frames.iter().filter(|frame| !frame.file_name().starts_with("librdmacm."));
    let own: Vec<_> = own.take(SITE_FRAMES).map(Frame::to_string).collect();
    format!("{point} in {}", if own.is_empty() { program.to_owned() } else { own.join(" ") })
}

fn tried(point: Point) -> u64 {
    if point.is_posting() { TRANSFERS_TRIED } else { OCCURRENCES_TRIED }
}

fn actions(point: Point) -> Vec<Action> {
    use Action::*;
    match point {
        Point::Message(kind) => {
            let reasons: &[u16] = match kind {
                Kind::Req => &[8, 10, 28],
                Kind::Rep => &[28],
                Kind::SidrReq => &[1, 2],
                _ => &[],
            };
            let usual = [Drop, Duplicate, Delay(Duration::from_millis(100)), Kill];
            usual.into_iter().chain(reasons.iter().copied().map(Reject)).collect()
        }
        Point::Event(_) => vec![Kill, RemoveDevice, AddrChange, Unreachable],
        Point::Step(_) => vec![Fail(Errno(libc::ETIMEDOUT))],
        Point::Call(call) => Vec::from_iter(likely_error(call).map(Errno).map(Fail)),
        Point::Work(Work::Recv) => vec![Completion(WcStatus::LocLenErr)],
        Point::Work(Work::Send) => vec![Completion(WcStatus::RetryExcErr), Kill],
        Point::Work(_) => {
            vec![Completion(WcStatus::RetryExcErr), Completion(WcStatus::RemAccessErr), Kill]
        }
    }
}

fn deep_actions(point: Point) -> Vec<Action> {
    use Action::*;
    let (delay, flap) = (Delay(RACE_WINDOW), PortFlap(RACE_WINDOW));
    match point {
        Point::Event(EventKind::ConnectRequest | EventKind::Established) => vec![delay, flap],
        Point::Call(Call::ResizeCq) => vec![delay, Fail(Errno(libc::EOPNOTSUPP))],
        Point::Call(call) if call.releases() => vec![delay, Kill],
        // Each of these is delayed as its work, or as its call.
        Point::Call(Call::PostSend | Call::PostRecv | Call::PostSrqRecv) | Point::Step(_) => vec![],
        Point::Message(_) => vec![],
        Point::Event(_) | Point::Call(_) | Point::Work(Work::Recv) => vec![delay],
        Point::Work(_) => vec![delay, flap, Late(RACE_WINDOW), Lose, LateAck(RACE_WINDOW)],
    }
}

/// What can befall the host of the process that reaches `point`.
fn cluster_actions(point: Point) -> Vec<Action> {
    use EventKind::{ConnectRequest, Disconnected, Established};
    let is_phase = matches!(point, Point::Event(ConnectRequest | Established | Disconnected));
    if !(is_phase
        || matches!(point, Point::Call(Call::Connect))
        || matches!(point, Point::Work(work) if work != Work::Recv))
    {
        return Vec::new();
    }
    let (hosts, brief) = (Hosts::default(), Some(RACE_WINDOW));
    let partition = |is_one_way, time| Change::Partition { hosts, is_one_way, rail: None, time };
    let shape = Shape { loss: BAD_PATH, reorder: BAD_PATH, ..Shape::default() };
    let changes = [
        partition(false, None),
        partition(true, None),
        partition(false, brief),
        Change::Shape { hosts, shape },
        Change::HostPause { host: None, time: brief },
        Change::HostKill { host: None },
    ];
    changes.into_iter().map(Action::Cluster).chain([Action::PortDown]).collect()
}

/// `None` for calls that fail only when they are misused.
fn likely_error(call: Call) -> Option<i32> {
    use Call::*;
    match call {
        CreateEventChannel | CreateCompChannel | OpenDevice => Some(libc::EMFILE),
        BindAddr | Listen => Some(libc::EADDRINUSE),
        ResolveAddr => Some(libc::ENETUNREACH),
        // It fails when the verbs behind it do, and they are tried.
        CreateIdQp => None,
        _ if call.releases() || call == ResizeCq => None,
        Reject | Disconnect | Notify | SetOption | InitQpAttr | MigrateId | ReqNotifyCq => None,
        _ => Some(libc::ENOMEM),
    }
}
