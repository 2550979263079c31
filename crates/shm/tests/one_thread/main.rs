//! What the protocols do when nothing races. Their races are in `loom-tests`.

mod ports;
mod published;
mod ring;
mod waking;

use softcm_sync::Arc;
use softcm_sync::atomic::AtomicU64;

type Atomics = Arc<[AtomicU64]>;

fn zeroed(words: usize) -> Atomics {
    (0..words).map(|_| AtomicU64::new(0)).collect()
}
