//! The engine's lock, which one thread may take without an atomic instruction.

use softcm_sync::atomic::AtomicU32;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, BiasedMutex};

use crate::model::{Ending, Model, spawn};

pub(crate) const MODELS: &[Model] = &[Model::new("favourite-vs-intruder", 2, excludes).bounded(4)];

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
