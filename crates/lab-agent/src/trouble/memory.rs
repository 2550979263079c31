//! Work on memory that the program has changed or given up too soon. Only `--check=all` looks for it.

use super::work::{POSTED, describe};
use super::{reason, trouble};
use crate::Lab;
use crate::objects::qp_object;
use crate::pages::{self, Loss};
use rustc_hash::FxHashMap;
use softcm_hooks::{Address, Registered};
use softcm_lab::trace::{Bug, Clue, Entry, Object, Region, TroubleKind};
use softcm_verbs::{CallSite, KeyId, MemoryUse, Posted, Qpn, User};
use std::ops::Range;
use std::sync::Arc;

/// More are left out, which can only hide a finding.
const LOSSES_PER_REGION: usize = 64;

#[derive(Default)]
pub(crate) struct Regions {
    by_key: FxHashMap<KeyId, Watched>,
    keys: FxHashMap<Address, KeyId>,
}

struct Watched {
    mr: Object,
    lkey: u32,
    memory: Range<u64>,
    /// Pages that were lost before this [`pages::moment`] are not the region's.
    since: u64,
    losses: Vec<Arc<Loss>>,
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

impl Regions {
    fn remove(&mut self, mr: Address) {
        if let Some(region) = self.keys.remove(&mr).and_then(|key| self.by_key.remove(&key)) {
            pages::unwatch(region.memory);
        }
    }

    /// Gives each region the losses that have been reported since the last call.
    fn catch_up(&mut self) {
        for loss in pages::take_losses().map(Arc::new) {
            let is_hit = |region: &&mut Watched| {
                region.since <= loss.moment
                    && overlap(&region.memory, &loss.range)
                    && region.losses.len() < LOSSES_PER_REGION
            };
            self.by_key.values_mut().filter(is_hit).for_each(|it| it.losses.push(loss.clone()));
        }
    }
}

impl Lab {
    pub(crate) fn registered(
        &self,
        Registered { mr: address, lkey, rkey, iova, memory }: Registered,
    ) {
        let Some(mr) = self.object_at(address) else { return };
        let region = Region { lkey, rkey, address: iova, length: memory.length() };
        self.record(Entry::Registered { mr, region });
        if self.session.settings.watches_memory {
            let memory = memory.address()..memory.address() + memory.length();
            let mut regions = self.regions.lock();
            regions.remove(address);
            regions.catch_up();
            pages::watch(memory.clone());
            let watched = Watched { mr, lkey, memory, since: pages::moment(), losses: Vec::new() };
            regions.keys.insert(address, KeyId::of(lkey));
            regions.by_key.insert(KeyId::of(lkey), watched);
        }
    }

    pub(crate) fn deregistered(&self, mr: Address) {
        self.regions.lock().remove(mr);
    }

    /// The engine's lock is held.
    #[inline]
    pub(crate) fn check_pages(&self, used: MemoryUse<'_>) {
        if pages::has_lost_any() {
            self.check_losses(used);
        }
    }

    fn check_losses(&self, MemoryUse { qp, region, memory, user }: MemoryUse<'_>) {
        let bytes = memory.address()..memory.address() + memory.length();
        let mut regions = self.regions.lock();
        regions.catch_up();
        let Some(Watched { mr, lkey, losses, .. }) = regions.by_key.get(&region) else { return };
        let Some(loss) = losses.iter().find(|loss| overlap(&loss.range, &bytes)).cloned() else {
            return;
        };
        let (mr, key, stack) = (*mr, *lkey, loss.stack.addresses());
        drop(regions);
        let site = match user {
            User::Send(work) => work.site,
            User::Receive(site) => site,
            User::Peer => CallSite::default(),
        };
        self.report_once(site, (Bug::StaleRegion, stack), || {
            let work = match user {
                User::Send(work) => describe(qp, work),
                User::Receive(_) => format!("A receive on QP {}", qp.0),
                User::Peer => format!("A request from the peer of QP {}", qp.0),
            };
            let summary = format!("{work} uses memory of {mr} at {:#x}.", bytes.start);
            let cause = format!(
                "{} has unmapped or replaced those pages since the region was registered. A card \
                 would still use the old pages, which the program can no longer see",
                loss.call.name()
            );
            let fix = "deregister a region before its memory is freed, and register the new memory \
                       afresh. A cache of regions has to be told of each unmapping.";
            self.list_files_of(stack);
            let reason = reason(cause, fix, Clue::PagesGone { key, stack: stack.to_vec() });
            trouble(TroubleKind::Finding(Bug::StaleRegion), Some(mr), summary, POSTED, reason)
        });
    }

    pub(super) fn buffer_changed(&self, qp: Qpn, work: Posted<'_>) {
        self.report_once(work.site, Bug::BufferInFlight, || {
            let summary = format!("The buffer of {} was changed in flight.", describe(qp, work));
            let cause = "the program wrote to it after posting it, and before the device read it";
            let fix = "leave a buffer alone until its request, or a later one on that queue, has \
                       completed. Or post it with IBV_SEND_INLINE, which copies it at once.";
            let (kind, reason) =
                (TroubleKind::Finding(Bug::BufferInFlight), reason(cause, fix, Clue::None));
            trouble(kind, Some(qp_object(qp)), summary, POSTED, reason)
        });
    }
}
