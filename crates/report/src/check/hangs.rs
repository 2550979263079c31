//! Finds hangs: mistakes that show only when a process stays blocked, or fails to act in time.

use std::collections::{HashMap, HashSet};

use softcm_cm_core::HandshakeState;
use softcm_lab::names::Call;
use softcm_lab::text::counted;
use softcm_lab::trace::{Bug, Entry, Finding, Micros, Object, ObjectKind, Queue, Record, Way};
use softcm_wire::cm::{Mad, Message};

use super::ledger::{BlockingCall, Ledger, TrackedObject, listed};
use super::misuse::COUNT_EVENTS;
use super::{Thread, Wait, wakeups};

/// How long a process that could still put things right is given to do so.
pub(super) const GRACE: Micros = 3_000_000;
/// The same for an acknowledgement, which a busy thread may hold.
const ACK_GRACE: Micros = 4_000_000;
/// A process that exits this long after a device's removal, still holding its objects, ignored it.
const EXIT_GRACE: Micros = 1_000_000;

/// Tracks which communication ids have a peer that waits for a DREP. A peer waits if it called
/// `rdma_disconnect` or has resent its DREQ. One that destroyed its id, or died, also sends a DREQ,
/// but only once, and does not wait.
#[derive(Debug, Default)]
pub(super) struct DisconnectRequests {
    seen: HashSet<u32>,
    awaited: HashSet<u32>,
}

impl DisconnectRequests {
    pub(super) fn note(&mut self, ledger: &Ledger, record: &Record) {
        match &record.entry {
            Entry::Message { way, bytes, .. } => {
                let Ok(Mad { message: Message::Dreq(dreq), .. }) = Mad::parse(bytes) else {
                    return;
                };
                let command = ledger.commands.get(&record.tid);
                let awaited = match way {
                    Way::Received => !self.seen.insert(dreq.remote_id.0),
                    _ => command.is_some_and(|(call, id)| {
                        let sender = ledger.items.get(id).filter(|item| !item.being_destroyed);
                        *call == Call::Disconnect
                            && sender
                                .is_some_and(|item| item.history.local_comm_id == dreq.local_id.0)
                    }),
                };
                if awaited {
                    self.awaited.insert(dreq.remote_id.0);
                }
            }
            Entry::Destroyed { object } => {
                if let Some(item) = ledger.items.get(object) {
                    self.seen.remove(&item.history.local_comm_id);
                    self.awaited.remove(&item.history.local_comm_id);
                }
            }
            _ => {}
        }
    }
}

/// `is_final` says that nothing more will happen in the whole run, so grace periods are skipped.
pub(super) fn find(
    ledger: &Ledger,
    requests: &DisconnectRequests,
    now: Micros,
    is_final: bool,
) -> Option<Finding> {
    let threads = &ledger.watch.threads;
    let is_still = is_final || ledger.watch.is_still(now);
    let stuck = is_still && threads.iter().all(|thread| is_stuck(ledger, thread));
    let overdue = |since, grace| stuck || is_final || ledger.watch.age(since, now) >= grace;

    let finding = (ledger.blocking.values())
        .filter(|blocking| overdue(blocking.site.time, ACK_GRACE))
        .find_map(|blocking| unacked(ledger, blocking))
        .or_else(|| removal_ignored(ledger, |since| overdue(since, GRACE)))
        .or_else(|| unanswered(ledger, requests, |since| overdue(since, GRACE)))
        .or_else(|| stuck.then(|| wakeups::lost(ledger)).flatten())
        .or_else(|| threads.iter().filter(|_| stuck).find_map(|t| cannot_come(ledger, t)))?;
    Some(Finding { hang: true, ..finding })
}

pub(super) fn at_end(ledger: &Ledger, now: Micros) -> Option<Finding> {
    // On a busy machine, the end of a process is noticed long after its call of `exit`.
    let end = ledger.exited.unwrap_or(now);
    removal_ignored(ledger, |since| ledger.watch.age(since, end) >= EXIT_GRACE)
}

/// The channels that a blocked thread waits on, if it waits for nothing else.
pub(super) fn channels(ledger: &Ledger, thread: &Thread) -> Option<Vec<Object>> {
    if let Some(blocking) = ledger.blocking.get(&thread.tid).filter(|inside| inside.call.fetches())
    {
        return Some(vec![blocking.object]);
    }
    let Wait::Input(fds) = &thread.wait else { return None };
    let with_fd = ledger.living().filter_map(|(object, item)| Some((item.fd?, object)));
    let by_fd: HashMap<_, _> = with_fd.collect();
    let channels: Option<Vec<_>> = fds.iter().map(|fd| by_fd.get(fd).copied()).collect();
    channels.filter(|channels| !channels.is_empty())
}

/// Whether only another thread of its process could wake it.
fn is_stuck(ledger: &Ledger, thread: &Thread) -> bool {
    match channels(ledger, thread) {
        Some(channels) => {
            let channels = HashSet::<Object>::from_iter(channels);
            (ledger.living())
                .filter(|(_, item)| item.uses.iter().any(|used| channels.contains(used)))
                .all(|(user, item)| why_silent(ledger, user, item).is_some())
        }
        None => thread.wait == Wait::Sibling,
    }
}

/// Why no event can come on a channel, or `None` if one can.
fn why_no_event(ledger: &Ledger, channel: Object) -> Option<String> {
    let reason = |(user, item)| why_silent(ledger, user, item);
    let reasons: Vec<String> = ledger.users(channel).map(reason).collect::<Option<_>>()?;
    Some(match reasons.as_slice() {
        [] => "nothing uses the channel".to_owned(),
        [only] => only.clone(),
        [first, others @ ..] => format!("{first}, and {} likewise", counted(others.len(), "other")),
    })
}

fn why_silent(ledger: &Ledger, user: Object, item: &TrackedObject) -> Option<String> {
    match user.kind {
        ObjectKind::Id => why_finished(user, item),
        _ => why_no_completion(ledger, user, item),
    }
}

fn why_finished(id: Object, item: &TrackedObject) -> Option<String> {
    Some(match item.history.end.as_ref().filter(|_| item.is_finished())? {
        (None, _) => format!("{id} was rejected by this program"),
        _ if item.is_in(HandshakeState::DreqRcvd) => {
            format!("{id} has had DISCONNECTED and has not answered")
        }
        (Some(event), _) => format!("{id} has had its last event, {event}"),
    })
}

fn why_no_completion(ledger: &Ledger, cq: Object, item: &TrackedObject) -> Option<String> {
    let fetched = item.event_counts.get(&Queue::Completion).map_or(0, |counts| counts.fetched);
    if fetched >= item.arms {
        return Some(format!("{cq} is not armed"));
    }
    if ledger.polling.is_spent(cq) {
        return Some(format!("{cq} has no request left to complete"));
    }
    let works = |(_, qp): (Object, &TrackedObject)| qp.state.can_complete_work();
    (!ledger.users(cq).any(works)).then(|| format!("{cq} has no QP that can complete any work"))
}

fn unacked(ledger: &Ledger, blocking: &BlockingCall) -> Option<Finding> {
    let BlockingCall { call, object, site } = blocking;
    let event_counts = &ledger.items.get(object).filter(|_| !call.fetches())?.event_counts;
    let (queue, counts) = event_counts.iter().find(|(_, counts)| counts.fetched != counts.acked)?;
    let (bug, fix) = match queue {
        Queue::Cm => (
            Bug::UnackedCmEvent,
            "call rdma_ack_cm_event first. Copy what you need out of the event, acknowledge it, \
             and only then handle it.",
        ),
        Queue::Async => (Bug::UnackedAsyncEvent, "call ibv_ack_async_event first."),
        Queue::Completion if counts.acked > counts.fetched => (Bug::OverAckedCqEvent, COUNT_EVENTS),
        Queue::Completion => (
            Bug::UnackedCqEvent,
            "call ibv_ack_cq_events for every event fetched, then destroy the CQ.",
        ),
    };
    let last = counts.last_event.map_or("the last event", |event| event.name());
    let named =
        counts.last_event.map(|event| format!(" The last was {event}.")).unwrap_or_default();
    let summary = format!(
        "{call} is blocked: {object} has had {} fetched and {} acknowledged.{named}",
        counted(counts.fetched, "event"),
        counts.acked
    );
    let mut finding = ledger.finding(bug, *object, summary, fix);
    finding.backtraces = vec![
        ledger.backtrace(format!("{call} was called"), site),
        ledger.backtrace(format!("{last} was fetched"), &counts.last_fetch),
    ];
    Some(finding)
}

fn removal_ignored(ledger: &Ledger, overdue: impl Fn(Micros) -> bool) -> Option<Finding> {
    let on_removed_device = || {
        ledger.living().filter(|(object, item)| {
            item.device_removed.is_some() && !ledger.belongs_to_librdmacm(*object, item)
        })
    };
    // A long teardown is fine as long as objects keep being destroyed.
    let since = on_removed_device()
        .filter_map(|(_, item)| item.device_removed)
        .min()?
        .max(ledger.last_destroy);
    if !overdue(since) {
        return None;
    }
    let objects: Vec<Object> = on_removed_device().map(|(object, _)| object).collect();
    let ids = || on_removed_device().filter(|(object, _)| object.kind == ObjectKind::Id);
    let fetch = ledger.items.values().find_map(|item| item.history.removal_fetched.as_ref());
    let (object, summary) = match ids().find(|(_, item)| item.history.removal_fetched.is_none()) {
        Some((id, _)) => (id, format!("DEVICE_REMOVAL for {id} was never fetched")),
        None => (objects[0], "The device was removed".to_owned()),
    };
    let summary = format!(
        "{summary}, and the process still has {}. On Linux the unplugging can stall on that.",
        listed(&objects)
    );
    let fix = "keep reading every event channel, and on DEVICE_REMOVAL destroy each id and \
               everything made on that device.";
    let mut finding = ledger.finding(Bug::RemovalIgnored, object, summary, fix);
    finding
        .backtraces
        .extend(fetch.map(|at| ledger.backtrace("DEVICE_REMOVAL was fetched".into(), at)));
    finding.backtraces.extend(ledger.origin(object));
    Some(finding)
}

fn unanswered(
    ledger: &Ledger,
    requests: &DisconnectRequests,
    overdue: impl Fn(Micros) -> bool,
) -> Option<Finding> {
    let (id, fetch) = ledger.ids().find_map(|(id, item)| {
        let (_, fetch) = item.history.end.as_ref()?;
        let owes = item.is_in(HandshakeState::DreqRcvd) && !item.history.called_disconnect;
        let awaited =
            item.device_removed.is_none() && requests.awaited.contains(&item.history.local_comm_id);
        (owes && awaited && item.history.was_disconnected && overdue(fetch.time))
            .then_some((id, fetch))
    })?;
    let summary = format!(
        "{id} has had DISCONNECTED, and neither rdma_disconnect nor rdma_destroy_id followed. \
         The peer waits over a minute for the answer."
    );
    let fix = "on DISCONNECTED, call rdma_disconnect or destroy the id. Either sends the answer.";
    let mut finding = ledger.finding(Bug::UnansweredDisconnect, id, summary, fix);
    finding.backtraces.push(ledger.backtrace("DISCONNECTED was fetched".into(), fetch));
    finding.backtraces.extend(ledger.origin(id));
    Some(finding)
}

/// A finding about a sleeping thread, with its backtrace. `summary` is given the name of its wait.
pub(super) fn waiting_for(
    ledger: &Ledger,
    thread: &Thread,
    bug: Bug,
    object: Object,
    summary: impl FnOnce(&str) -> String,
) -> Finding {
    let blocking = ledger.blocking.get(&thread.tid);
    let waiter = blocking.map_or("A wait with no time-out", |blocking| blocking.call.name());
    let mut finding = ledger.finding(bug, object, summary(waiter), "");
    match blocking {
        Some(inside) => {
            finding.backtraces.push(ledger.backtrace(format!("{waiter} was called"), &inside.site));
        }
        None => finding.blocked_thread = Some(thread.tid),
    }
    finding
}

fn cannot_come(ledger: &Ledger, thread: &Thread) -> Option<Finding> {
    let channel = *channels(ledger, thread)?.first()?;
    let why = why_no_event(ledger, channel)?;
    let mut finding = waiting_for(ledger, thread, Bug::EventCannotCome, channel, |waiter| {
        format!(
            "{waiter} is blocked on {channel}, where no event can come: {why}. No other thread can run."
        )
    });
    finding.fix = if channel.kind == ObjectKind::EventChannel {
        "destroy the id without waiting. DISCONNECTED and TIMEWAIT_EXIT never follow a failure, \
         and TIMEWAIT_EXIT needs rdma_disconnect on this side."
    } else {
        "call ibv_req_notify_cq after each event, and poll before waiting again. Shutting down \
         needs no last fetch."
    }
    .to_owned();
    if let Some((user, item)) = ledger.users(channel).next() {
        finding.object = user;
        finding.backtraces.extend(match &item.history.end {
            Some((Some(event), fetch)) => {
                Some(ledger.backtrace(format!("{event} was fetched"), fetch))
            }
            _ => ledger.origin(user),
        });
    }
    Some(finding)
}
