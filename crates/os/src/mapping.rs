//! Memory shared with other processes.

use crate::own_memory::OwnMemory;

use rustix::fd::AsFd;
use rustix::io::Result;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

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
    pub fn of_file(file: impl AsFd, words: usize) -> Result<Self> {
        // SAFETY: the mapping has this length.
        Ok(unsafe { Self::of_memory(OwnMemory::of_file(file, words * 8)?, words) })
    }

    /// # Safety
    ///
    /// The memory has at least this many words.
    pub(crate) unsafe fn of_memory(memory: OwnMemory, words: usize) -> Self {
        let view = NonNull::slice_from_raw_parts(memory.start().cast(), words);
        Self { view, _region: Arc::new(memory) }
    }

    /// The view from word `first` on.
    pub fn starting_at(&self, first: usize) -> Self {
        Self { view: NonNull::from(&self.atomics()[first..]), _region: self._region.clone() }
    }

    #[inline]
    pub fn atomics(&self) -> &[AtomicU64] {
        // SAFETY: the region is mapped while `self` lives, and any bits are a valid atomic.
        unsafe { self.view.as_ref() }
    }

    #[inline(always)]
    pub fn prefetch(&self, word: usize) {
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
    pub fn prefetch_for_writing(&self, word: usize) {
        let address = self.view.as_ptr().cast::<u64>().wrapping_add(word);
        // SAFETY: a prefetch changes nothing, and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
        }
    }

    /// The start of a range of bytes, checked to lie in the view.
    #[inline]
    pub fn pointer(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset + length <= self.view.len() * 8);
        self.view.as_ptr().cast::<u8>().wrapping_add(offset)
    }

    /// # Safety
    ///
    /// Some protocol gives these bytes to the caller. A broken peer can still change them, so copy a
    /// field before checking it.
    #[inline]
    pub unsafe fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        // SAFETY: in bounds and mapped, and as the caller promises.
        unsafe { std::slice::from_raw_parts(self.pointer(offset, length), length) }
    }
}
