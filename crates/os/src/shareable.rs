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
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = Hidden::open(|| rustix::fs::memfd_create(name, flags))?;
        if words as u64 * 8 > file_size_limit() {
            let (memory, segment) = create_segment(words)?;
            return Ok((memory, Self { file, segment }));
        }
        rustix::fs::ftruncate(&file, words as u64 * 8)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok((Mapping::of_file(&file, words)?, Self { file, segment: Segment::default() }))
    }

    /// What to send to the peer.
    pub fn parts(&self) -> (BorrowedFd<'_>, Segment) {
        (self.file.as_fd(), self.segment)
    }

    /// Maps what a peer has sent. A file that could shrink would let it crash us with SIGBUS.
    pub fn map((file, segment): (OwnedFd, Segment), words: usize) -> Result<Mapping> {
        if segment.token != 0 {
            let memory = attach(segment.id as libc::c_int, words)?;
            let is_same = memory.atomics()[words].load(Relaxed) == segment.token;
            return if is_same { Ok(memory) } else { Err(Errno::PROTO) };
        }
        let sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !sealed || rustix::fs::fstat(&file)?.st_size as u64 != words as u64 * 8 {
            return Err(Errno::PROTO);
        }
        Mapping::of_file(file, words)
    }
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
        Ok(Mapping::of_memory(OwnMemory::adopt(start, length)?, words + 1))
    }
}
