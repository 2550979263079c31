//! Counts each CQ's armings, events and acknowledgements.
//!
//! A record for each would cost more than the work that it reports. The checker needs the counts
//! only when the process sleeps, destroys the CQ or acknowledges too much, and is told them then.

use crate::Lab;
use rustc_hash::FxHashMap;
use softcm_hooks::{Address, Queue};
use softcm_lab::trace::{Answer, Entry, Object, Unpolled};
use softcm_os::timers;
use softcm_verbs::CallSite;

/// So that an answer fits one message.
const MAX_UNPOLLED: usize = 256;

#[derive(Default)]
pub(crate) struct CqEvents(FxHashMap<Address, Counts>);

struct Counts {
    cq: Object,
    untold: Untold,
    /// Fetched, less acknowledged.
    unacknowledged: i64,
    /// A thread is waiting to destroy it, so the checker hears of each change.
    is_awaited: bool,
}

#[derive(Clone, Copy, Default)]
struct Untold {
    arms: (u32, CallSite),
    fetches: (u32, CallSite),
    acks: u32,
}

impl Lab {
    pub(crate) fn begin_counting(&self, address: Address, cq: Object) {
        let counts = Counts { cq, untold: Untold::default(), unacknowledged: 0, is_awaited: false };
        self.cq_events.lock().0.insert(address, counts);
    }

    pub(crate) fn end_counting(&self, cq: Address) {
        self.cq_events.lock().0.remove(&cq);
    }

    fn count(&self, cq: Address, change: impl FnOnce(&mut Counts)) {
        if let Some(counts) = self.cq_events.lock().0.get_mut(&cq) {
            change(counts);
            let Untold { arms: (arms, _), fetches: (fetches, _), acks } = counts.untold;
            if counts.is_awaited || arms.max(fetches).max(acks) > u32::MAX / 2 {
                self.tell(counts);
            }
        }
    }

    pub(crate) fn count_arming(&self, cq: Address) {
        let site = self.site_here();
        self.count(cq, |counts| counts.untold.arms = (counts.untold.arms.0 + 1, site));
    }

    pub(crate) fn count_fetch(&self, cq: Address) {
        let site = self.site_here();
        self.count(cq, |counts| {
            counts.untold.fetches = (counts.untold.fetches.0 + 1, site);
            counts.unacknowledged += 1;
        });
    }

    pub(crate) fn count_acks(&self, cq: Address, count: u32) {
        self.count(cq, |counts| {
            let was_sound = counts.unacknowledged >= 0;
            counts.unacknowledged = counts.unacknowledged.saturating_sub(count.into());
            if was_sound && counts.unacknowledged < 0 {
                self.tell(counts);
                self.record_call(Entry::Acked {
                    object: counts.cq,
                    queue: Queue::Completion,
                    count,
                });
            } else {
                counts.untold.acks = counts.untold.acks.saturating_add(count);
            }
        });
    }

    pub(crate) fn await_acks(&self, cq: Address) {
        self.count(cq, |counts| counts.is_awaited = true);
    }

    fn tell(&self, Counts { cq, untold, .. }: &mut Counts) {
        let (Untold { arms, fetches, acks }, object) = (std::mem::take(untold), *cq);
        let queue = Queue::Completion;
        if let (count @ 1.., site) = arms {
            self.record_from(site, Entry::Armed { cq: object, count });
        }
        if let (count @ 1.., site) = fetches {
            self.record_from(site, Entry::Fetched { object, queue, count });
        }
        if acks > 0 {
            self.record(Entry::Acked { object, queue, count: acks });
        }
    }

    /// For a checker that has found the process asleep.
    pub(crate) fn answer(&self) -> Answer {
        self.cq_events.lock().0.values_mut().for_each(|counts| self.tell(counts));
        let mut held = self.node().with_engine(|engine| engine.unpolled());
        held.sort_by_key(|held| !held.has_news && held.expects_more);
        let unpolled = held.into_iter().take(MAX_UNPOLLED).filter_map(|held| {
            let softcm_verbs::Unpolled { cookie, completions, has_news, expects_more } = held;
            Some(Unpolled {
                cq: self.object_at(Address(cookie))?,
                completions,
                has_news,
                expects_more,
            })
        });
        Answer {
            timer_signals: timers::signals_to_come(),
            unpolled: unpolled.collect(),
            fruitless_polls: self.node().fruitless_polls(),
        }
    }
}
