//! From the points that a clean run reached to the rules worth trying.

use std::collections::HashMap;
use std::time::Duration;

use softcm_abi::{Errno, WcStatus};
use softcm_lab::fault::{Action, OCCURRENCES_TRIED, Occurrences, Point, Rule, Selector};
use softcm_lab::names::{Call, Work};
use softcm_lab::trace::{Entry, Trace};
use softcm_wire::cm::Kind;

/// How many occurrences are tried on the data path, where each is a turn of the same loop.
const TRANSFERS_TRIED: u64 = 2;

/// One rule for each fault that Linux could cause at each point, in the order reached.
pub fn plan(clean: &Trace) -> Vec<Rule> {
    let mut commands: Vec<&[String]> = Vec::new();
    let mut by_pid = HashMap::new();
    let mut counts: HashMap<(usize, Point), u64> = HashMap::new();
    let mut reached = Vec::new();
    for record in &clean.records {
        match &record.entry {
            Entry::Process { command } => {
                by_pid.insert(record.pid, commands.len());
                commands.push(command);
            }
            Entry::Reached { point, leaving } => {
                let Some(key) = by_pid.get(&record.pid).copied().zip(Point::named(point)) else {
                    continue;
                };
                let count = counts.entry(key).or_default();
                *count += 1;
                reached.push((key, *count, *leaving));
            }
            _ => {}
        }
    }

    let mut rules = Vec::new();
    reached.retain(|&((_, point), nth, _)| nth <= tried(point));
    for ((process, point), nth, leaving) in reached {
        let process = Selector::singling_out(&commands, process);
        let rule = |action, occurrences| Rule {
            action,
            point,
            occurrences,
            process: Some(process.clone()),
        };
        // The other faults of a message are tried at its receiver.
        if leaving {
            rules.push(rule(Action::Kill, Occurrences::only(nth)));
            continue;
        }
        rules.extend(actions(point).into_iter().map(|action| rule(action, Occurrences::only(nth))));
        // One loss is mended by a retransmission. Losing them all reaches the time-out.
        if nth == 1 && matches!(point, Point::Message(_)) {
            rules.push(rule(Action::Drop, Occurrences::EVERY));
        }
    }
    rules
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

/// `None` for calls that fail only when they are misused.
fn likely_error(call: Call) -> Option<i32> {
    use Call::*;
    match call {
        CreateEventChannel | CreateCompChannel | OpenDevice => Some(libc::EMFILE),
        BindAddr | Listen => Some(libc::EADDRINUSE),
        ResolveAddr => Some(libc::ENETUNREACH),
        // It fails when the verbs behind it do, and they are tried.
        CreateIdQp => None,
        Reject | Disconnect | Notify | SetOption | InitQpAttr | MigrateId | ReqNotifyCq => None,
        _ => Some(libc::ENOMEM),
    }
}
