//! The lock-free protocols that run in shared memory.
//!
//! They are generic over their storage, because loom's atomics cannot overlay a mapping. They
//! order wake-ups with `fence(SeqCst)`, which loom models faithfully. Whatever they read may be
//! garbage, and whoever wrote it may stop or die at any instruction.

#![forbid(unsafe_code)]

pub mod alarm;
pub mod published;
pub mod ring;

use softcm_sync::atomic::Ordering;

/// An array of 64-bit words, zero at first, that two parties share.
pub trait Words {
    fn load(&self, index: usize, order: Ordering) -> u64;
    fn store(&self, index: usize, value: u64, order: Ordering);
}

impl<W: Words + ?Sized> Words for softcm_sync::Arc<W> {
    #[inline]
    fn load(&self, index: usize, order: Ordering) -> u64 {
        (**self).load(index, order)
    }

    #[inline]
    fn store(&self, index: usize, value: u64, order: Ordering) {
        (**self).store(index, value, order);
    }
}

impl Words for [softcm_sync::atomic::AtomicU64] {
    fn load(&self, index: usize, order: Ordering) -> u64 {
        self[index].load(order)
    }

    fn store(&self, index: usize, value: u64, order: Ordering) {
        self[index].store(value, order);
    }
}
