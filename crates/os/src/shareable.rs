//! Making memory that another process can map.
//!
//! That is a sealed memory file. Sizing one counts against `RLIMIT_FSIZE`, and passing the limit
//! raises SIGXFSZ, so under a small limit it is a System V segment instead.

use crate::descriptors::Hidden;
use crate::mapping::Mapping;
use crate::own_memory::OwnMemory;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::io::{Errno, Result};
use rustix::mm::{Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use std::sync::atomic::Ordering::Relaxed;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size that this process may give a file.
pub fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Names a System V segment. All zeros stands for a memory file.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    id: u64,
    /// Also the segment's last word. In another IPC namespace the id would name some other segment.
    token: u64,
}

/// What a peer needs, to map the memory.
pub struct Shareable {
    /// Empty if the memory is a segment.
    file: Hidden,
    segment: Segment,
}

impl Shareable {
    /// New zeroed memory.
    pub fn create(name: &str, words: usize) -> Result<(Mapping, Self)> {
        Self::with_seals(name, words, SealFlags::empty())
    }

    /// New zeroed memory that only the mapping returned here can change, from Linux 5.1 on.
    pub fn create_for_readers(name: &str, words: usize) -> Result<(Mapping, Self)> {
        Self::with_seals(name, words, SealFlags::FUTURE_WRITE)
    }

    fn with_seals(name: &str, words: usize, wanted: SealFlags) -> Result<(Mapping, Self)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = Hidden::open(|| rustix::fs::memfd_create(name, flags))?;
        if words as u64 * 8 > file_size_limit() {
            let (memory, segment) = create_segment(words)?;
            return Ok((memory, Self { file, segment }));
        }
        rustix::fs::ftruncate(&file, words as u64 * 8)?;
        let memory = kept_from_forks(Mapping::of_file(&file, words)?);
        let needed = SealFlags::SHRINK | SealFlags::SEAL;
        rustix::fs::fcntl_add_seals(&file, needed | wanted)
            .or_else(|_| rustix::fs::fcntl_add_seals(&file, needed))?;
        Ok((memory, Self { file, segment: Segment::default() }))
    }

    /// From now on, what this process writes to the memory stays in this process.
    ///
    /// # Safety
    ///
    /// `memory` was created with this, and no other thread is writing anything that must be kept.
    pub unsafe fn unshare(&self, memory: &Mapping) -> Result<()> {
        let (words, length) = (memory.atomics(), size_of_val(memory.atomics()));
        let private = if self.segment.token == 0 {
            let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
            OwnMemory::of_file_with(&self.file, length, access, flags | MapFlags::NORESERVE)?
        } else {
            let copy = OwnMemory::private(length)?;
            let values = words.iter().map(|word| word.load(Relaxed)).enumerate();
            for (index, value) in values.filter(|(_, value)| *value != 0) {
                // SAFETY: the copy has as many words.
                unsafe { copy.start().cast::<u64>().add(index).write(value) };
            }
            copy
        };
        // SAFETY: the contents are the same, and as the caller promises.
        unsafe { private.replace(memory.pointer(0, length).cast()) }
    }

    /// What to send to the peer.
    pub fn parts(&self) -> (BorrowedFd<'_>, Segment) {
        (self.file.as_fd(), self.segment)
    }

    /// Maps what a peer has sent. A file that could shrink would let it crash us with SIGBUS.
    pub fn map(parts: (OwnedFd, Segment), words: usize) -> Result<Mapping> {
        Self::map_with(parts, words, ProtFlags::READ | ProtFlags::WRITE)
    }

    /// The same for memory that was [created for readers](Self::create_for_readers). A store faults.
    pub fn map_to_read(parts: (OwnedFd, Segment), words: usize) -> Result<Mapping> {
        Self::map_with(parts, words, ProtFlags::READ)
    }

    fn map_with(
        (file, segment): (OwnedFd, Segment),
        words: usize,
        access: ProtFlags,
    ) -> Result<Mapping> {
        if segment.token != 0 {
            let memory = attach(segment.id as libc::c_int, words)?;
            let is_same = memory.atomics()[words].load(Relaxed) == segment.token;
            return if is_same { Ok(memory) } else { Err(Errno::PROTO) };
        }
        let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !sealed || rustix::fs::fstat(&file)?.st_size as u64 != words as u64 * 8 {
            return Err(Errno::PROTO);
        }
        let memory = OwnMemory::of_file_with(file, words * 8, access, MapFlags::SHARED)?;
        // SAFETY: the mapping has this length.
        Ok(kept_from_forks(unsafe { Mapping::of_memory(memory, words) }))
    }
}

/// A forked child has no use for its parent's links, and may go on to become another user.
fn kept_from_forks(memory: Mapping) -> Mapping {
    let length = size_of_val(memory.atomics());
    // SAFETY: a child abandons whatever refers to the mapping.
    let _ = unsafe {
        rustix::mm::madvise(memory.pointer(0, length).cast(), length, Advice::LinuxDontFork)
    };
    memory
}

fn create_segment(words: usize) -> Result<(Mapping, Segment)> {
    let mut token = 0u64;
    rustix::rand::getrandom(token.as_mut_bytes(), rustix::rand::GetRandomFlags::empty())?;
    // SAFETY: no memory is involved.
    let id =
        unsafe { libc::shmget(libc::IPC_PRIVATE, (words + 1) * 8, 0o600 | libc::SHM_NORESERVE) };
    if id < 0 {
        return Err(crate::last_errno());
    }
    let memory = attach(id, words);
    // SAFETY: no memory is involved. Linux lets peers attach until the last mapping has gone.
    unsafe { libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()) };
    let (memory, token) = (memory?, token | 1);
    memory.atomics()[words].store(token, Relaxed);
    Ok((memory, Segment { id: id as u64, token }))
}

fn attach(id: libc::c_int, words: usize) -> Result<Mapping> {
    let length = (words + 1) * 8;
    // SAFETY: zero is valid for the description. The kernel chooses the address, the segment has
    // this length, and `munmap` detaches it.
    unsafe {
        let mut description: libc::shmid_ds = std::mem::zeroed();
        if libc::shmctl(id, libc::IPC_STAT, &mut description) != 0
            || description.shm_segsz != length
        {
            return Err(Errno::PROTO);
        }
        let start = libc::shmat(id, std::ptr::null(), 0);
        if start.addr() == usize::MAX {
            return Err(crate::last_errno());
        }
        Ok(kept_from_forks(Mapping::of_memory(OwnMemory::adopt(start, length)?, words + 1)))
    }
}

#[test]
fn memory_for_readers_cannot_be_changed_by_them_nor_by_an_owner_that_has_unshared_it() {
    let (own, shareable) = Shareable::create_for_readers("test", 1024).unwrap();
    let parts = || (shareable.parts().0.try_clone_to_owned().unwrap(), shareable.parts().1);
    assert_eq!(Shareable::map(parts(), 1024).err(), Some(Errno::PERM));
    let read = Shareable::map_to_read(parts(), 1024).unwrap();
    own.atomics()[1000].store(1, Relaxed);
    // SAFETY: they were created together, and there is no other thread.
    unsafe { shareable.unshare(&own) }.unwrap();
    assert_eq!(own.atomics()[1000].swap(2, Relaxed), 1);
    assert_eq!(read.atomics()[1000].load(Relaxed), 1);
}
