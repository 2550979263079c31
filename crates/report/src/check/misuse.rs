//! Mistakes that one record proves, and what a process leaves behind.

use std::collections::BTreeMap;

use softcm_lab::names::Call;
use softcm_lab::text::{counted, counted_objects};
use softcm_lab::trace::{Bug, Entry, Finding, Micros, Object, ObjectKind, Queue, Record};

use super::ledger::{Ledger, listed};
use crate::os_names::errno_name;

/// How long a thread may go on using an id after another thread has fetched its DEVICE_REMOVAL.
const REMOVAL_GRACE: Micros = 500_000;
/// How long a process that is killed must have kept a finished id for that to be a leak.
const LEAK_AGE: Micros = 1_000_000;

pub(super) const COUNT_EVENTS: &str = "acknowledge once for each ibv_get_cq_event that succeeded. \
                                       Count events, not completions.";

/// Call before the record is applied.
pub(super) fn in_record(ledger: &mut Ledger, record: &Record) -> Option<Finding> {
    let (call, mut finding) = match record.entry {
        Entry::Failed { call, object: Some(object), errno } if means_in_use(call, errno) => {
            (call.name(), busy_destroy(ledger, call, object, errno, record)?)
        }
        Entry::Failed { call, object: Some(id), errno } if !call.releases() => {
            (call.name(), use_after_removal(ledger, call, id, errno, record)?)
        }
        Entry::Acked { object, queue: Queue::Completion, count } => {
            ("ibv_ack_cq_events", over_acked(ledger, object, count)?)
        }
        _ => return None,
    };
    finding.backtraces.insert(0, ledger.backtrace(format!("{call} was called"), &record.into()));
    // A failed call can be recorded twice: for the command that it sent, and for the library call.
    let is_new = finding.bug != Bug::UseAfterRemoval
        || ledger.reported.insert((finding.bug, vec![finding.object.number]));
    (is_new && ledger.reported.insert((finding.bug, ledger.callers(&record.stack))))
        .then_some(finding)
}

/// Linux gives EINVAL for a region to which a window is bound.
fn means_in_use(call: Call, errno: i32) -> bool {
    call.releases() && errno == libc::EBUSY || (call, errno) == (Call::DeregMr, libc::EINVAL)
}

fn busy_destroy(
    ledger: &Ledger,
    call: Call,
    object: Object,
    errno: i32,
    record: &Record,
) -> Option<Finding> {
    // With its last id, librdmacm tries to free a PD of its own. If that fails it is a leak.
    if ledger.blocking.get(&record.tid).is_some_and(|outer| outer.call == Call::DestroyId) {
        return None;
    }
    let holders: Vec<Object> = ledger.users(object).map(|(user, _)| user).collect();
    let (holder, fix) = match (holders.first(), object.kind) {
        (Some(first), _) => (listed(&holders), format!("call {} first.", first.kind.calls().1)),
        (None, ObjectKind::Qp) => {
            ("a multicast group".into(), "leave the group, or call ibv_detach_mcast, first.".into())
        }
        (None, _) => ("a bound memory window".into(), "unbind or free the window first.".into()),
    };
    let summary =
        format!("{call} failed with {}: {object} is still held by {holder}.", errno_name(errno));
    let mut finding = ledger.finding(Bug::BusyDestroy, object, summary, &fix);
    finding.backtraces.extend(ledger.origin(holders.first().copied().unwrap_or(object)));
    Some(finding)
}

fn use_after_removal(
    ledger: &Ledger,
    call: Call,
    id: Object,
    errno: i32,
    record: &Record,
) -> Option<Finding> {
    let fetch = ledger.items.get(&id)?.history.removal_fetched.as_ref()?;
    if fetch.tid != record.tid && ledger.watch.age(fetch.time, record.time) < REMOVAL_GRACE {
        return None;
    }
    let summary =
        format!("{call} failed with {}: {id} has already had DEVICE_REMOVAL.", errno_name(errno));
    let fix = "after DEVICE_REMOVAL, only destroy the id and its queues. It needs no disconnect.";
    let mut finding = ledger.finding(Bug::UseAfterRemoval, id, summary, fix);
    finding.backtraces.push(ledger.backtrace("DEVICE_REMOVAL was fetched".into(), fetch));
    Some(finding)
}

fn over_acked(ledger: &Ledger, cq: Object, count: u32) -> Option<Finding> {
    let counts = ledger.items.get(&cq)?.event_counts.get(&Queue::Completion);
    let (fetched, before) = counts.map_or((0, 0), |counts| (counts.fetched, counts.acked));
    let acked = before + u64::from(count);
    if before > fetched || acked <= fetched {
        return None;
    }
    let summary = format!(
        "ibv_ack_cq_events has now acknowledged {} of {cq}, with only {fetched} fetched. \
         ibv_destroy_cq waits until the two counts are equal.",
        counted(acked, "event")
    );
    let mut finding = ledger.finding(Bug::OverAckedCqEvent, cq, summary, COUNT_EVENTS);
    finding.backtraces.extend(match counts.filter(|_| fetched > 0) {
        Some(counts) => {
            Some(ledger.backtrace("the last event was fetched".into(), &counts.last_fetch))
        }
        None => ledger.origin(cq),
    });
    Some(finding)
}

/// One report for a process that has ended. If it was killed it had no chance to clean up, so only
/// the ids that it was long done with count.
pub(super) fn leaks(ledger: &Ledger, now: Micros) -> Option<Finding> {
    let mut places: BTreeMap<(ObjectKind, Vec<u64>), Vec<Object>> = BTreeMap::new();
    let mut rejected = false;
    for (object, item) in ledger.living() {
        let end = item.history.end.as_ref().filter(|_| item.is_finished());
        let done_with = end.is_some_and(|(event, site)| {
            event.is_none() || ledger.watch.age(site.time, now) >= LEAK_AGE
        });
        if (ledger.exited.is_some() || done_with) && !ledger.belongs_to_librdmacm(object, item) {
            rejected |= matches!(item.history.end, Some((None, _)));
            places.entry((object.kind, ledger.callers(&item.made.stack))).or_default().push(object);
        }
    }
    let mut counts: BTreeMap<ObjectKind, usize> = BTreeMap::new();
    for ((kind, _), objects) in &places {
        *counts.entry(*kind).or_default() += objects.len();
    }
    let counts: Vec<_> =
        counts.iter().map(|(kind, &count)| counted_objects(count, *kind)).collect();
    let mut calls: Vec<_> = places.keys().map(|(kind, _)| kind.calls().1.name()).collect();
    calls.dedup();
    let hint = if rejected { " rdma_reject does not destroy the request's id." } else { "" };

    let summary = format!("The process ended without destroying {}.", counts.join(", "));
    let fix = format!("call {}.{hint}", calls.join(", "));
    let mut finding = ledger.finding(Bug::Leak, places.values().next()?[0], summary, &fix);
    let mut places: Vec<_> = places.into_values().collect();
    places.sort_by_key(|objects| std::cmp::Reverse(objects.len()));
    for objects in &places {
        let what =
            format!("{} {} made", listed(objects), if objects.len() == 1 { "was" } else { "were" });
        finding.backtraces.push(ledger.backtrace(what, &ledger.items[&objects[0]].made));
    }
    Some(finding)
}
