//! The protocols in shared memory. Threads stand for processes.

pub(crate) mod exposed;
mod link;
mod ports;
mod published;
mod ring;
mod waking;

use softcm_sync::Arc;
use softcm_sync::atomic::AtomicU64;

use crate::model::Model;

pub(crate) const MODELS: &[&[Model]] =
    &[ring::MODELS, waking::MODELS, published::MODELS, ports::MODELS];

type Atomics = Arc<[AtomicU64]>;

fn zeroed(words: usize) -> Atomics {
    (0..words).map(|_| AtomicU64::new(0)).collect()
}
