//! The registry of ports, which processes change by compare-and-swap.

use softcm_cm_core::host::{ClaimId, PortClaim};
use softcm_cm_core::{DeviceId, Result};
use softcm_shm::Words;
use softcm_shm::ports::{PortTable, Shape, Surroundings};
use softcm_sync::Arc;
use softcm_sync::atomic::AtomicU64;
use softcm_sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{Atomics, zeroed};
use crate::model::{Model, Search};
use crate::table::{Operation, Scene, answer};
use crate::watching::Unseen;

pub(super) const MODELS: &[Model] = &[
    Model::table("port-pairs", pairs).bounded(3),
    Model::table("port-update-pairs", update_pairs).bounded(4),
    Model::table("port-triples", triples).bounded(2),
];

const SHAPE: Shape = Shape { chains: 1, entries: 5 };
const PORT: u16 = 7174;
/// Processes. Each claim of a race is made by a new one, from `NEWCOMER` up.
const HOLDER: u32 = 1;
const DEAD: u32 = 2;
const NEWCOMER: u32 = 3;

/// Flags of a claim. One that is already held conflicts with nothing, so it aborts no rival.
const LISTENING: u64 = 1 << 2;
const ALREADY_HELD: u64 = 1 << 4;

/// A claim of `PORT` on an IPv4 address, or on the wildcard 0.
fn claim(address: u64, flags: u64) -> PortClaim {
    // The flags are also in the remote address, so that a claim which is half rewritten shows.
    PortClaim::from_words([u64::from(PORT) << 16 | 4 << 48 | flags << 56, 0, address, 0, flags, 0])
}

/// What the port's chain holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Start {
    Nothing,
    FreeEntry,
    DeadOwnersClaim,
    /// `HOLDER`'s claim on address 1. A free entry comes before it in the chain, or after it.
    Claim {
        is_first: bool,
    },
    /// That claim, then another, and then a free entry.
    ClaimTwoAhead,
}

#[derive(Default)]
struct Claims {
    newcomers: u32,
    /// `HOLDER`'s claim. The one thread that changes it takes it from here.
    unchanged: Option<ClaimId>,
    /// Each claim that was granted and has not been given up, and its owner.
    granted: Vec<(u32, PortClaim)>,
}

struct Registry {
    words: Atomics,
    /// Changed whenever the chain's last entry is looked up. Loom overlooks a race between a load and
    /// a store if the storing thread has just loaded the word too, as it does to free an entry.
    visits: Option<AtomicU64>,
    claims: Unseen<Claims>,
}

impl Words for Registry {
    fn word(&self, index: usize) -> &AtomicU64 {
        if let Some(visits) = self.visits.as_ref().filter(|_| index == SHAPE.entry_word(0)) {
            visits.fetch_add(1, Relaxed);
        }
        &self.words[index]
    }
}

impl Surroundings for Registry {
    fn is_alive(&self, process: u32) -> bool {
        process != DEAD
    }

    fn is_plugged(&self, _device: DeviceId) -> bool {
        true
    }

    fn make_room(&self, _index: usize) -> bool {
        true
    }
}

impl Registry {
    fn ports(&self) -> PortTable<'_, Self, Self> {
        PortTable { words: self, shape: SHAPE, surroundings: self }
    }

    fn note_held(&self, held: ClaimId) {
        self.claims.with(|claims| {
            claims.unchanged = Some(held);
            claims.granted.push((HOLDER, claim(1, 0)));
        });
    }

    fn bind(&self, address: u64) -> Result<()> {
        let wanted = claim(address, 0);
        let owner = self.claims.with(|claims| {
            claims.newcomers += 1;
            NEWCOMER + claims.newcomers
        });
        self.ports().claim_port(owner, &wanted, None)?;
        self.claims.with(|Claims { granted, .. }| {
            let rival = granted.iter().find(|(_, held)| wanted.conflicts(held).is_some());
            assert_eq!(rival, None, "two conflicting claims hold");
            granted.push((owner, wanted));
        });
        Ok(())
    }

    fn replace(&self, changed: PortClaim) {
        if let Some(held) = self.claims.with(|claims| claims.unchanged.take()) {
            assert_eq!(self.ports().replace_port(HOLDER, held, &changed), Ok(()));
            self.claims.with(|claims| claims.granted[0].1 = changed);
        }
    }

    fn owner_of(&self, wanted: impl Fn(&PortClaim) -> bool) -> Option<u32> {
        self.ports().best_claimant(PORT, |held| {
            let [first, _, address, ..] = held.to_words();
            assert_eq!(*held, claim(address, first >> 56), "a claim was read half written");
            wanted(held).then_some(())
        })
    }
}

impl Scene for Registry {
    type Start = Start;

    fn set_up(start: Start) -> Arc<Self> {
        let words = zeroed(SHAPE.entry_word(SHAPE.entries));
        // Loom keeps a `SeqCst` load from an old value only if a `SeqCst` store wrote that value.
        words.iter().for_each(|word| word.store(0, SeqCst));
        let visits = (start == Start::ClaimTwoAhead).then(|| AtomicU64::new(0));
        let registry = Self { words, visits, claims: Unseen::default() };
        let ports = registry.ports();
        let bind = |owner, address| ports.claim_port(owner, &claim(address, 0), None).unwrap();
        match start {
            Start::Nothing => {}
            Start::FreeEntry => ports.release_port(bind(HOLDER, 1)),
            Start::DeadOwnersClaim => _ = bind(DEAD, 1),
            Start::Claim { is_first } => {
                let addresses = if is_first { [9, 1] } else { [1, 9] };
                let mut made = addresses.map(|address| bind(HOLDER, address));
                made.rotate_left(is_first.into());
                ports.release_port(made[1]);
                registry.note_held(made[0]);
            }
            Start::ClaimTwoAhead => {
                let [free, _, held] = [9, 8, 1].map(|address| bind(HOLDER, address));
                ports.release_port(free);
                registry.note_held(held);
                registry.claims.with(|claims| claims.granted.push((HOLDER, claim(8, 0))));
            }
        }
        Arc::new(registry)
    }

    fn finish(&self) -> String {
        let granted = self.claims.with(|claims| claims.granted.clone());
        for (owner, held) in &granted {
            assert_eq!(self.owner_of(|it| it == held), Some(*owner), "a claim was lost");
        }
        let is_stray = |it: &PortClaim| granted.iter().all(|(_, held)| held != it);
        assert_eq!(self.owner_of(is_stray), None, "a claim was left behind");
        String::new()
    }
}

const NEWCOMERS: &[Operation<Registry>] = &[
    Operation::one_step("bind address 1", |it| answer(it.bind(1))),
    Operation::one_step("bind address 2", |it| answer(it.bind(2))),
    Operation::one_step("bind the wildcard", |it| answer(it.bind(0))),
];

const LOOKUP: &[Operation<Registry>] = &[Operation::one_step("look address 1 up", |it| {
    let owner = it.owner_of(|held| held.address() == claim(1, 0).address());
    answer(owner.map(|owner| owner.min(NEWCOMER)))
})];

const HOLDERS: &[Operation<Registry>] = &[
    Operation::one_step("release", |it| {
        if let Some(held) = it.claims.with(|claims| claims.unchanged.take()) {
            it.claims.with(|claims| claims.granted.remove(0));
            it.ports().release_port(held);
        }
        String::new()
    }),
    Operation::one_step("listen", |it| answer(it.replace(claim(1, LISTENING)))),
    Operation::one_step("update", |it| answer(it.replace(claim(1, ALREADY_HELD)))),
];

fn pairs(search: &mut Search) {
    for start in [Start::Nothing, Start::FreeEntry, Start::DeadOwnersClaim] {
        search.race_every(2, start, &[NEWCOMERS, LOOKUP]);
    }
    for is_first in [false, true] {
        search.race_every(2, Start::Claim { is_first }, &[NEWCOMERS, LOOKUP, HOLDERS]);
    }
}

/// A walk along the chain can miss a claim that moves, if each side is preempted once.
fn update_pairs(search: &mut Search) {
    search.race_these(Start::Claim { is_first: false }, vec![&NEWCOMERS[0], &HOLDERS[2]]);
    search.race_these(Start::ClaimTwoAhead, vec![&LOOKUP[0], &HOLDERS[2]]);
}

fn triples(search: &mut Search) {
    search.race_every(3, Start::FreeEntry, &[&NEWCOMERS[..1]]);
    search.race_every(3, Start::Claim { is_first: true }, &[&NEWCOMERS[1..2], LOOKUP, HOLDERS]);
}
