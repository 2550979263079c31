//! The lock-free protocols that run in shared memory. This crate is internal to softcm.
//!
//! They are generic over their storage, because loom's atomics cannot overlay a mapping. They
//! order wake-ups with `fence(SeqCst)`, which loom models faithfully. Whatever they read may be
//! garbage, and whoever wrote it may stop or die at any instruction.

#![forbid(unsafe_code)]

pub mod alarm;
pub mod ports;
pub mod published;
pub mod ring;
pub mod wake_policy;

use softcm_sync::atomic::{AtomicU64, Ordering};

/// An array of 64-bit words, zero at first, that processes share.
pub trait Words {
    fn word(&self, index: usize) -> &AtomicU64;

    #[inline(always)]
    fn load(&self, index: usize, order: Ordering) -> u64 {
        self.word(index).load(order)
    }

    #[inline(always)]
    fn store(&self, index: usize, value: u64, order: Ordering) {
        self.word(index).store(value, order);
    }
}

impl<W: Words + ?Sized> Words for softcm_sync::Arc<W> {
    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        (**self).word(index)
    }
}

impl Words for [AtomicU64] {
    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        &self[index]
    }
}

#[cfg(not(loom))]
impl Words for softcm_os::mapping::Mapping {
    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        &self.atomics()[index]
    }
}
