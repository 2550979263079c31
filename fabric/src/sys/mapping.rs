//! Memory shared with other processes.

use crate::shared::Words;
use crate::shared::ring::Body;
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

struct Region {
    start: NonNull<AtomicU64>,
    words: usize,
}

// SAFETY: the memory is only reached through atomics and raw copies.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the last view of the region has gone.
        let _ = unsafe { rustix::mm::munmap(self.start.as_ptr().cast(), self.words * 8) };
    }
}

/// A view of part of a shared mapping, which it keeps alive.
#[derive(Clone)]
pub(crate) struct Mapping {
    view: NonNull<[AtomicU64]>,
    _region: Arc<Region>,
}

// SAFETY: the view points into the region, which may be shared.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps a file that nobody will shorten.
    pub(crate) fn of_file(file: impl AsFd, words: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), words * 8, access, MapFlags::SHARED, file, 0)?
        };
        // SAFETY: the advice only keeps a large sparse file out of the program's core dumps.
        let _ = unsafe { rustix::mm::madvise(start, words * 8, Advice::LinuxDontDump) };
        let start = NonNull::new(start.cast()).ok_or(Errno::NOMEM)?;
        Ok(Self {
            view: NonNull::slice_from_raw_parts(start, words),
            _region: Arc::new(Region { start, words }),
        })
    }

    /// New zeroed memory, and the descriptor by which a peer can map it.
    pub(crate) fn create(name: &str, words: usize) -> Result<(Self, OwnedFd)> {
        let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, words as u64 * 8)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok((Self::of_file(&file, words)?, file))
    }

    /// Maps what a peer made with [`create`](Self::create). A file that could shrink would let the
    /// peer crash us with SIGBUS.
    pub(crate) fn of_peer(file: impl AsFd, words: usize) -> Result<Self> {
        let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !sealed || rustix::fs::fstat(&file)?.st_size as u64 != words as u64 * 8 {
            return Err(Errno::PROTO);
        }
        Self::of_file(file, words)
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
