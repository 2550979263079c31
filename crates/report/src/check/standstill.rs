//! Whether a whole run has stopped for good, and if so whether that is anyone's fault.

use softcm_cm_core::HandshakeState;
use softcm_lab::trace::{Ending, Micros};

use super::hangs::channels;
use super::ledger::Ledger;
use super::threads::{SETTLE, ThreadWatch};
use super::{Checker, Thread, Wait};

/// How long a server that polls must have only listeners, and write no record, to count as left
/// waiting for a client.
const IDLE_SERVER: Micros = 1_500_000;
/// The settling time when softcm's own threads are blocked too, so that no message is in flight.
const SHORT_SETTLE: Micros = 40_000;
/// Longer than the eight tries of a QP with the usual time-out.
const REAL_RETRIES: Micros = 6_000_000;

/// Watches the processes of a run that use no RDMA, such as its shell.
#[derive(Debug, Default)]
pub struct Standstill {
    others: ThreadWatch,
    softcm_threads: ThreadWatch,
    /// How long a process must have slept to count as hung.
    least_hang: Micros,
}

impl Standstill {
    /// A real device may yet end a wait, with an error after its retries.
    pub fn allow_for_real_devices(&mut self) {
        self.least_hang = REAL_RETRIES;
    }

    /// How the run ends, if nothing more can happen in it. `others` are the threads of every
    /// process that `checker` does not know; it must have just looked at the rest, in which
    /// `softcm_threads` are softcm's own threads.
    pub fn judge(
        &mut self,
        checker: &Checker,
        others: Vec<Thread>,
        softcm_threads: Vec<Thread>,
        now: Micros,
    ) -> Option<Ending> {
        self.others.see(others, now);
        self.softcm_threads.see(softcm_threads, now);
        let settle =
            if self.softcm_threads.is_still_for(SHORT_SETTLE, now) { SHORT_SETTLE } else { SETTLE };
        let ledgers = || checker.ledgers.values();
        // A server that polls may be about to answer one of the others, if the machine is busy.
        let all_sleep = ledgers().all(|ledger| ledger.watch.is_still_for(settle, now));
        let others_settle = if all_sleep { settle } else { IDLE_SERVER };
        if !(self.others.threads.is_empty() || self.others.is_still_for(others_settle, now))
            || ledgers().flat_map(Ledger::ids).any(|(_, id)| id.awaits_timer())
        {
            return None;
        }
        let has_settled = |ledger: &Ledger| {
            ledger.watch.is_still_for(settle, now) || is_idle_polling_server(ledger, now)
        };
        ledgers().next().filter(|_| ledgers().all(has_settled))?;
        // Two processes that are both still connected may be waiting for each other.
        let connected = ledgers()
            .filter(|ledger| ledger.ids().any(|(_, id)| id.is_in(HandshakeState::Established)));
        let culprit = match connected.collect::<Vec<_>>().as_slice() {
            [first, _, ..] => Some(*first),
            _ => ledgers()
                .find(|ledger| !is_idle_polling_server(ledger, now) && !awaits_client(ledger)),
        };
        Some(match culprit {
            Some(ledger)
                if self.least_hang > 0 && !ledger.watch.is_still_for(self.least_hang, now) =>
            {
                return None;
            }
            Some(ledger) => Ending::Hung { reason: describe(ledger) },
            None => Ending::LeftWaiting,
        })
    }
}

/// A server that has only listeners, and never blocks.
fn is_idle_polling_server(ledger: &Ledger, now: Micros) -> bool {
    let mut ids = ledger.ids().peekable();
    ids.peek().is_some()
        && ids.all(|(_, id)| id.history.listens)
        && ledger.watch.age(ledger.last_record, now) >= IDLE_SERVER
}

/// Whether this is a healthy server: it would serve the next client, and has not ignored the end of
/// the last connection.
fn awaits_client(ledger: &Ledger) -> bool {
    let threads = &ledger.watch.threads;
    if threads.iter().any(|thread| thread.wait == Wait::Accept) {
        return true;
    }
    let listens = |channel: &_| ledger.users(*channel).any(|(_, id)| id.history.listens);
    let hears_requests = |thread: &Thread| match (channels(ledger, thread), &thread.wait) {
        (Some(channels), _) => channels.iter().any(listens),
        (None, Wait::Input(fds)) => ledger.living().any(|(channel, item)| {
            item.fd.is_some_and(|fd| fds.contains(&fd)) && listens(&channel)
        }),
        _ => false,
    };
    // An event thread may idle beside a main thread that missed the end of its connection.
    let holds_an_ended_id = ledger.ids().any(|(_, id)| id.history.end.is_some());
    let waits_for_sibling = threads
        .iter()
        .any(|thread| thread.wait == Wait::Sibling && channels(ledger, thread).is_none());
    let is_established =
        |(_, id): (_, &super::ledger::TrackedObject)| id.is_in(HandshakeState::Established);
    threads.iter().any(hears_requests) && !(holds_an_ended_id && waits_for_sibling)
        || !holds_an_ended_id && ledger.ids().any(is_established)
}

fn describe(ledger: &Ledger) -> String {
    let wait = |thread: &Thread| match (ledger.blocking.get(&thread.tid), &thread.wait) {
        (Some(blocking), _) => blocking.call.name(),
        (None, Wait::Sibling) => "a wait for another thread",
        (None, Wait::Input(_)) => "a wait for input",
        (None, _) => "some other wait",
    };
    let mut waits: Vec<_> = ledger.watch.threads.iter().map(wait).collect();
    waits.sort_unstable();
    waits.dedup();
    let ended = ledger.ids().find_map(|(_, id)| id.history.end.as_ref()?.0);
    let after = ended.map(|event| format!(" after {event}")).unwrap_or_default();
    format!("{} is blocked for good in {}{after}", ledger.program, waits.join(" and "))
}
