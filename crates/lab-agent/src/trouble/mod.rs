//! Tells the checker what went wrong, and why. It adds what the other end did.

mod memory;
mod reasons;
mod refusals;
mod work;

pub(crate) use memory::Regions;
pub(crate) use refusals::note_injected;

use crate::Lab;
use rustc_hash::FxHashMap;
use softcm_lab::trace::{Clue, Entry, Object, Reason, Trouble, TroubleKind};
use softcm_verbs::{CallSite, Psn, Qpn, RequestFailure};
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Troubles {
    /// The run's counter for each trouble that has been recorded and can recur without end.
    recurring: FxHashMap<(CallSite, u64), Option<u32>>,
    /// What each QP last recorded that it had declined.
    declined: FxHashMap<Qpn, RequestFailure>,
    /// The packet for which each QP last waited for a receive, and for how long in all.
    rnr_waits: FxHashMap<Qpn, (Psn, Duration)>,
}

impl Troubles {
    pub(crate) fn forget(&mut self, qp: Qpn) {
        self.declined.remove(&qp);
        self.rnr_waits.remove(&qp);
    }
}

fn reason(cause: impl ToString, fix: impl Into<String>, clue: Clue) -> Reason {
    Reason { cause: cause.to_string(), fix: fix.into(), clue }
}

/// A set of flags as C spells it.
fn c_names<T>(prefix: &str, flags: impl Iterator<Item = (&'static str, T)>) -> String {
    flags.map(|(name, _)| format!("{prefix}{name}")).collect::<Vec<_>>().join(" | ")
}

/// `site` says what the record's stack shows.
fn trouble(
    kind: TroubleKind,
    object: Option<Object>,
    summary: String,
    site: impl Into<String>,
    reason: Reason,
) -> Trouble {
    Trouble { kind, object, summary, site: site.into(), reason, counter: None }
}

impl Lab {
    fn report(&self, site: CallSite, trouble: Trouble) {
        self.record_from(site, Entry::Trouble { trouble: Box::new(trouble) });
    }

    /// Records only the first trouble with this site and `likeness`, and counts them all.
    fn report_once(&self, site: CallSite, likeness: impl Hash, describe: impl FnOnce() -> Trouble) {
        let key = (site, rustc_hash::FxBuildHasher.hash_one(likeness));
        let mut troubles = self.troubles.lock();
        let is_new = !troubles.recurring.contains_key(&key);
        let counter = *troubles.recurring.entry(key).or_insert_with(|| self.session.new_counter());
        drop(troubles);
        counter.inspect(|counter| self.session.add_to_counter(*counter));
        if is_new {
            self.report(site, Trouble { counter, ..describe() });
        }
    }
}
