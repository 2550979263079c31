//! Keeps `fork` out of steps that a child must not inherit half done.

use std::cell::Cell;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

static STEPS: RwLock<()> = RwLock::new(());

thread_local!(static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) });

/// No thread forks while `step` runs. It must be brief, and must not call this again.
pub fn excluded<T>(step: impl FnOnce() -> T) -> T {
    let _shared = STEPS.read().unwrap_or_else(PoisonError::into_inner);
    step()
}

/// Waits for the steps in progress, and holds new ones back until [`end`].
pub fn begin() {
    let _ = FORKING
        .try_with(|held| held.set(Some(STEPS.write().unwrap_or_else(PoisonError::into_inner))));
}

/// Call in both parent and child.
pub fn end() {
    let _ = FORKING.try_with(Cell::take);
}
