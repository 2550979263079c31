//! The memory that softcm maps for itself, which the program's `mlockall` must not lock.
//!
//! The kernel keeps its RDMA state outside the process. Ours is large and mostly untouched, so
//! locking it would pass `RLIMIT_MEMLOCK`, or fill the folder that holds a fabric's registry.

use crate::fork;
use rustix::fd::AsFd;
use rustix::io::{Errno, Result};
use rustix::mm::{self, Advice, MapFlags, MlockAllFlags, MlockFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::{Mutex, PoisonError};

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The end of each mapping, by its start.
static MAPPED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

fn with_mapped<T>(act: impl FnOnce(&mut BTreeMap<usize, usize>) -> T) -> T {
    fork::excluded(|| act(&mut MAPPED.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// A mapping, which is unmapped when this is dropped.
pub struct OwnMemory {
    start: NonNull<c_void>,
    length: usize,
}

// SAFETY: this only owns the mapping, and gives no access to it.
unsafe impl Send for OwnMemory {}
// SAFETY: as above.
unsafe impl Sync for OwnMemory {}

impl OwnMemory {
    /// Zeroed pages, which cost nothing until they are used.
    pub fn private(length: usize) -> Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        unsafe { Self::grown(mm::mmap_anonymous(null_mut(), 1, ACCESS, flags)?, length) }
    }

    pub(crate) fn of_file(file: impl AsFd, length: usize) -> Result<Self> {
        Self::of_file_with(file, length, ACCESS, MapFlags::SHARED)
    }

    pub(crate) fn of_file_with(
        file: impl AsFd,
        length: usize,
        access: ProtFlags,
        flags: MapFlags,
    ) -> Result<Self> {
        // SAFETY: the kernel chooses the address, so nothing is replaced. The advice only keeps a
        // large sparse file out of the program's core dumps.
        unsafe {
            let page = mm::mmap(null_mut(), 1, access, flags, file, 0)?;
            let _ = mm::madvise(page, 1, Advice::LinuxDontDump);
            Self::grown(page, length)
        }
    }

    /// After `mlockall(MCL_FUTURE)` a new mapping is locked, but what an unlocked one grows by is not.
    ///
    /// # Safety
    ///
    /// `page` is a mapping of one page that nothing else uses.
    unsafe fn grown(page: *mut c_void, length: usize) -> Result<Self> {
        let size = rustix::param::page_size();
        // SAFETY: as the caller promises.
        unsafe {
            let _ = mm::munlock(page, size);
            let grown = mm::mremap(page, size, length, MremapFlags::MAYMOVE);
            Self::adopt(grown.inspect_err(|_| _ = mm::munmap(page, size))?, length)
        }
    }

    /// # Safety
    ///
    /// The range is a mapping that nothing else will unmap.
    pub(crate) unsafe fn adopt(start: *mut c_void, length: usize) -> Result<Self> {
        let end = start.addr() + length.next_multiple_of(rustix::param::page_size());
        with_mapped(|mapped| mapped.insert(start.addr(), end));
        Ok(Self { start: NonNull::new(start).ok_or(Errno::NOMEM)?, length })
    }

    pub fn start(&self) -> NonNull<c_void> {
        self.start
    }

    /// Moves these pages to `target`, in place of those there, in one step.
    ///
    /// # Safety
    ///
    /// `target` starts another of these, of the same length, whose users can bear the change.
    pub(crate) unsafe fn replace(self, target: *mut c_void) -> Result<()> {
        let (start, length) = (self.start.as_ptr(), self.length);
        with_mapped(|mapped| {
            // SAFETY: as the caller promises.
            unsafe { mm::mremap_fixed(start, length, length, MremapFlags::MAYMOVE, target) }?;
            mapped.remove(&start.addr());
            Ok::<_, Errno>(())
        })?;
        self.leak();
        Ok(())
    }

    /// Keeps the mapping until the process ends.
    pub fn leak(self) -> NonNull<c_void> {
        std::mem::ManuallyDrop::new(self).start
    }
}

impl Drop for OwnMemory {
    fn drop(&mut self) {
        with_mapped(|mapped| mapped.remove(&self.start.addr().get()));
        // SAFETY: this value owns the mapping.
        let _ = unsafe { mm::munmap(self.start.as_ptr(), self.length) };
    }
}

/// Does what `mlockall` would if softcm had mapped nothing.
pub fn lock_all_but_ours(flags: MlockAllFlags) -> Result<()> {
    let mut ours = with_mapped(|mapped| mapped.clone());
    ours.extend([own_image()]);
    let is_known =
        (MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT).contains(flags);
    let is_needed = is_known && flags.contains(MlockAllFlags::CURRENT);
    let Some(areas) = is_needed.then(crate::maps::areas).flatten() else {
        return mm::mlockall(flags);
    };
    // What cannot be touched includes the 64 MiB that `malloc` sets aside for each of our threads.
    let usable = areas.into_iter().filter(|area| area.is_accessible);
    let programs: Vec<_> = usable.flat_map(|area| without(area.range, &ours)).collect();
    let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
    let is_exempt = rustix::thread::capabilities(None)
        .is_ok_and(|held| held.effective.contains(CapabilitySet::IPC_LOCK));
    if !is_exempt && programs.iter().map(Range::len).sum::<usize>() as u64 > limit {
        return Err(if limit == 0 { Errno::PERM } else { Errno::NOMEM });
    }
    match flags.contains(MlockAllFlags::FUTURE) {
        true => mm::mlockall(flags - MlockAllFlags::CURRENT)?,
        // Nothing else ends an earlier call's MCL_FUTURE.
        false => mm::munlockall()?,
    }
    let when = if flags.contains(MlockAllFlags::ONFAULT) {
        MlockFlags::ONFAULT
    } else {
        MlockFlags::empty()
    };
    for range in programs {
        // SAFETY: locking leaves the contents alone. Like `mlockall`, this passes over failures.
        let _ = unsafe { mm::mlock_with(range.start as *mut c_void, range.len(), when) };
    }
    Ok(())
}

/// The start and the end of the file that this code is in, as it is mapped. It is a few MiB.
fn own_image() -> (usize, usize) {
    // The linker defines these.
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    let page = rustix::param::page_size();
    ((&raw const __ehdr_start).addr(), (&raw const _end).addr().next_multiple_of(page))
}

/// The kernel joins neighbouring mappings, so one area can be partly ours.
fn without(area: Range<usize>, ours: &BTreeMap<usize, usize>) -> Vec<Range<usize>> {
    let (mut rest, mut parts) = (area.start, Vec::new());
    for (&start, &end) in ours.range(..area.end).filter(|(_, end)| **end > area.start) {
        parts.push(rest..start);
        rest = end;
    }
    parts.push(rest..area.end);
    parts.retain(|part| !part.is_empty());
    parts
}

#[test]
fn our_ranges_are_cut_out_of_an_area() {
    let ours = BTreeMap::from([(0, 12), (14, 16), (19, 30)]);
    assert_eq!(without(10..20, &ours), [12..14, 16..19]);
    assert_eq!(without(20..25, &ours), []);
}
