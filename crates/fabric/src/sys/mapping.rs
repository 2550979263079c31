//! Memory shared with other processes.

use super::own_memory::OwnMemory;
use crate::shared::Words;
use crate::shared::ring::Body;
use rustix::fd::AsFd;
use rustix::io::Result;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A view of part of a shared mapping, which it keeps alive.
#[derive(Clone)]
pub struct Mapping {
    view: NonNull<[AtomicU64]>,
    _region: Arc<OwnMemory>,
}

// SAFETY: the view points into the region, which may be shared.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a file that nobody will shorten.
    pub(crate) fn of_file(file: impl AsFd, words: usize) -> Result<Self> {
        // SAFETY: the mapping has this length.
        Ok(unsafe { Self::of_memory(OwnMemory::of_file(file, words * 8)?, words) })
    }

    /// # Safety
    ///
    /// The memory has at least this many words.
    pub(super) unsafe fn of_memory(memory: OwnMemory, words: usize) -> Self {
        let view = NonNull::slice_from_raw_parts(memory.start().cast(), words);
        Self { view, _region: Arc::new(memory) }
    }

    /// The view from word `first` on.
    pub(crate) fn starting_at(&self, first: usize) -> Self {
        Self { view: NonNull::from(&self.atomics()[first..]), _region: self._region.clone() }
    }

    #[inline]
    pub(crate) fn atomics(&self) -> &[AtomicU64] {
        // SAFETY: the region is mapped while `self` lives, and any bits are a valid atomic.
        unsafe { self.view.as_ref() }
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, word: usize) {
        let address = self.view.as_ptr().cast::<u64>().wrapping_add(word);
        // SAFETY: a prefetch changes nothing, and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_for_writing(&self, word: usize) {
        let address = self.view.as_ptr().cast::<u64>().wrapping_add(word);
        // SAFETY: a prefetch changes nothing, and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    /// The start of a record's body, checked to lie in the view.
    #[inline]
    pub(crate) fn pointer(&self, body: Body) -> *mut u8 {
        assert!(body.offset + body.length <= self.view.len() * 8);
        self.view.as_ptr().cast::<u8>().wrapping_add(body.offset)
    }

    /// A record's body. A broken peer can change it meanwhile, so copy a field before checking it.
    #[inline]
    pub(crate) fn bytes(&self, body: Body) -> &[u8] {
        // SAFETY: in bounds and mapped; the ring's protocol gives the body to its consumer.
        unsafe { std::slice::from_raw_parts(self.pointer(body), body.length) }
    }
}

impl Words for Mapping {
    #[inline]
    fn load(&self, index: usize, order: Ordering) -> u64 {
        self.atomics()[index].load(order)
    }

    #[inline]
    fn store(&self, index: usize, value: u64, order: Ordering) {
        self.atomics()[index].store(value, order);
    }
}
