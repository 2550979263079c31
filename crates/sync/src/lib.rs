//! Locks, atomics and threads, real or loom's, for all code that the loom models run as shipped.
//!
//! | Build | Locks |
//! |---|---|
//! | default | `parking_lot` |
//! | `--cfg softcm_std_locks`, the preloaded library | `std`: parking_lot's global table does not survive `fork` |
//! | `--cfg loom` | loom's |

#[cfg(any(loom, softcm_std_locks))]
#[path = "locks/poisoning.rs"]
mod locks;
#[cfg(not(any(loom, softcm_std_locks)))]
#[path = "locks/parking.rs"]
mod locks;

mod barrier;
mod biased;
mod event_flag;
mod handle_table;
mod reclaimed;
mod revocable;
mod thread_token;

pub use barrier::back_off;
pub use biased::{BiasedGuard, BiasedMutex};
pub use event_flag::{EventFlag, Wakeups};
pub use handle_table::HandleTable;
pub use locks::{Condvar, Mutex, MutexGuard};
pub use revocable::{Access, Revocable};
pub use thread_token::ThreadToken;

#[cfg(loom)]
pub use loom::{hint, sync::atomic, thread};
#[cfg(not(loom))]
pub use std::{hint, sync::atomic, thread};

// Loom's `Arc` has no `Weak` and no unsized coercion, and its counts only multiply executions.
pub use std::sync::{Arc, Weak};

/// Whether that much memory can be had just now. For tables that abort if they cannot grow.
#[cold]
pub fn can_allocate(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let is_allocated = trial.try_reserve_exact(bytes).is_ok();
    std::hint::black_box(trial);
    is_allocated
}

#[test]
fn only_memory_that_exists_can_be_allocated() {
    assert!(can_allocate(4096) && !can_allocate(1 << 60));
}
