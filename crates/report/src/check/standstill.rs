//! Whether a whole run has stopped for good, and if so whether that is anyone's fault.

use softcm_lab::trace::{Ending, Micros};

use super::hangs::channels;
use super::ledger::Ledger;
use super::threads::{SETTLE, Watch};
use super::{Checker, Thread, Wait};

/// How long servers that poll must be alone and idle before they count as left waiting.
const ALONE: Micros = 1_500_000;
/// How long all must stand still if softcm's own threads do too, so that nothing is on its way.
const BRIEF: Micros = 40_000;

/// Watches the processes of a run that use no RDMA, such as its shell.
#[derive(Debug, Default)]
pub struct Standstill {
    others: Watch,
    helpers: Watch,
}

impl Standstill {
    /// How the run ends, if nothing more can happen in it. `others` are the threads of every
    /// process that `checker` does not know; it must have just looked at the rest, in which
    /// `helpers` are softcm's own threads.
    pub fn judge(
        &mut self,
        checker: &Checker,
        others: Vec<Thread>,
        helpers: Vec<Thread>,
        now: Micros,
    ) -> Option<Ending> {
        self.others.see(others, now);
        self.helpers.see(helpers, now);
        let settle = if self.helpers.is_still_for(BRIEF, now) { BRIEF } else { SETTLE };
        let ledgers = || checker.ledgers.values();
        if !(self.others.threads.is_empty() || self.others.is_still_for(settle, now))
            || ledgers().flat_map(Ledger::ids).any(|(_, id)| id.awaits_timer())
        {
            return None;
        }
        let has_settled =
            |ledger: &Ledger| ledger.watch.is_still_for(settle, now) || polls_alone(ledger, now);
        ledgers().next().filter(|_| ledgers().all(has_settled))?;
        // Two processes that are both still connected may be waiting for each other.
        let connected =
            ledgers().filter(|ledger| ledger.ids().any(|(_, id)| id.state == "ESTABLISHED"));
        let culprit = match connected.collect::<Vec<_>>().as_slice() {
            [first, _, ..] => Some(*first),
            _ => ledgers().find(|ledger| !polls_alone(ledger, now) && !awaits_client(ledger)),
        };
        Some(match culprit {
            Some(ledger) => Ending::Hung { reason: describe(ledger) },
            None => Ending::LeftWaiting,
        })
    }
}

/// A server that has only listeners, and never blocks.
fn polls_alone(ledger: &Ledger, now: Micros) -> bool {
    let mut ids = ledger.ids().peekable();
    ids.peek().is_some()
        && ids.all(|(_, id)| id.story.listens)
        && ledger.watch.age(ledger.last_record, now) >= ALONE
}

/// A server that would serve the next client, and has not sat on news of the last one.
fn awaits_client(ledger: &Ledger) -> bool {
    let threads = &ledger.watch.threads;
    if threads.iter().any(|thread| thread.wait == Wait::Caller) {
        return true;
    }
    let listens = |channel: &_| ledger.users(*channel).any(|(_, id)| id.story.listens);
    let hears_requests = |thread: &Thread| match (channels(ledger, thread), &thread.wait) {
        (Some(channels), _) => channels.iter().any(listens),
        (None, Wait::Input(fds)) => ledger.living().any(|(channel, item)| {
            item.fd.is_some_and(|fd| fds.contains(&fd)) && listens(&channel)
        }),
        _ => false,
    };
    // An event thread may idle beside a main thread that missed the end of its connection.
    let holds_an_ended_id = ledger.ids().any(|(_, id)| id.story.end.is_some());
    let has_a_sleeper = threads
        .iter()
        .any(|thread| thread.wait == Wait::Sibling && channels(ledger, thread).is_none());
    let was_never_told = |(_, id): (_, &super::ledger::Item)| id.state == "ESTABLISHED";
    threads.iter().any(hears_requests) && !(holds_an_ended_id && has_a_sleeper)
        || !holds_an_ended_id && ledger.ids().any(was_never_told)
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
    let ended = ledger.ids().find_map(|(_, id)| id.story.end.as_ref()?.0);
    let after = ended.map(|event| format!(" after {event}")).unwrap_or_default();
    format!("{} is blocked for good in {}{after}", ledger.program, waits.join(" and "))
}
