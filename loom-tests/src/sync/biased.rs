//! The engine's lock, which one thread may take without an atomic instruction.

use softcm_sync::atomic::AtomicU32;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, BiasedGuard, BiasedMutex};

use crate::model::{Ending, Model, Search, spawn};
use crate::table::{Operation, Scene, answer};
use crate::watching::{PlainMemory, Unseen};

pub(super) const MODELS: &[Model] = &[
    Model::new("favourite-vs-intruder", 2, excludes).bounded(4),
    Model::table("biased-lock-pairs", pairs).bounded(4),
    Model::table("biased-lock-triples", triples).bounded(2),
];

/// Loses a count unless the lock excludes and orders. Gives the count before.
fn increment(count: &AtomicU32) -> u32 {
    let before = count.load(Relaxed);
    count.store(before + 1, Relaxed);
    before
}

/// Every turn makes a favourite, so each thread dismisses the other.
fn excludes() -> Ending {
    let lock = Arc::new(BiasedMutex::new(AtomicU32::new(0), 1));
    drop(lock.lock());
    let intruder = spawn(&lock, |lock| increment(&lock.lock()));
    increment(&lock.lock());
    let mine = 1 + lock.try_lock().map_or(0, |count| increment(&count).min(1));
    let intruder_was_first = intruder.join() == 0;
    assert_eq!(lock.lock().load(Relaxed), mine + 1, "two threads were inside at once");
    if intruder_was_first { "the intruder came first" } else { "the favourite came first" }
}

#[derive(Clone, Copy, Debug)]
struct Start {
    turns_for_favour: u32,
    /// How often the thread of the first operation has had the lock.
    turns_taken: u32,
}

struct Guarded {
    lock: BiasedMutex<PlainMemory>,
    is_held: Unseen<bool>,
    /// Touched inside the lock, so that loom lets other threads run there.
    visits: AtomicU32,
}

impl Guarded {
    fn hold(&self, memory: BiasedGuard<'_, PlainMemory>) {
        assert!(!self.is_held.with(|held| std::mem::replace(held, true)), "two threads are inside");
        memory.write();
        self.visits.fetch_add(1, Relaxed);
        self.is_held.with(|held| *held = false);
    }
}

impl Scene for Guarded {
    type Start = Start;

    fn set_up(start: Start) -> Arc<Self> {
        let lock = BiasedMutex::new(PlainMemory::default(), start.turns_for_favour);
        (0..start.turns_taken).for_each(|_| drop(lock.lock()));
        Arc::new(Self { lock, is_held: Unseen::default(), visits: AtomicU32::new(0) })
    }

    fn finish(&self) -> String {
        self.hold(self.lock.try_lock().expect("the lock was left held"));
        String::new()
    }
}

const ONCE: &[Operation<Guarded>] = &[
    Operation::in_steps("lock", |it| answer(it.hold(it.lock.lock()))),
    Operation::in_steps("try", |it| answer(it.lock.try_lock().map(|guard| it.hold(guard)))),
];

const AGAIN: &[Operation<Guarded>] =
    &[Operation::in_steps("lock twice", |it| answer((0..2).for_each(|_| it.hold(it.lock.lock()))))];

fn pairs(search: &mut Search) {
    for (turns_for_favour, turns_taken) in [(1, 0), (1, 1), (2, 1), (2, 2)] {
        let start = Start { turns_for_favour, turns_taken };
        // The first operation's thread is the favourite, so the order of the table matters.
        search.race_every(2, start, &[ONCE, AGAIN]);
        search.race_every(2, start, &[AGAIN, ONCE]);
    }
}

fn triples(search: &mut Search) {
    search.race_every(3, Start { turns_for_favour: 2, turns_taken: 2 }, &[ONCE]);
}
