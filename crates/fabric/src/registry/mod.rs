//! What a fabric's processes share: who is alive, the devices, the QP numbers and the ports.
//!
//! It is one mapped file. Every change is a compare-and-swap, so a process that stops or dies holds
//! nobody up. Whatever a dead process held is free, without anyone having to clear it.

mod attachments;
mod devices;
mod gid_indices;
mod mirror;
mod offers;
mod outages;
mod ports;
mod processes;

pub use attachments::Attachment;
pub(crate) use devices::is_device_name;
pub use devices::{DEFAULT_DEVICE, DeviceEntry, DeviceError, MAX_DEVICES};
pub(crate) use gid_indices::GidIndices;
pub use outages::Outage;
pub use processes::{MAX_PROCESSES, ProcessId};

use crate::Folder;
use rustix::fd::AsFd;
use rustix::fs::{FallocateFlags, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result};
use softcm_os::descriptors::Hidden;
use softcm_os::mapping::Mapping;
use softcm_os::shareable::file_size_limit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

/// Changes with anything that processes of one fabric must agree on.
pub const LAYOUT_VERSION: u32 = 4;
const MAGIC: u64 = u64::from_le_bytes(*b"softcm\0\0") | (LAYOUT_VERSION as u64) << 48;
const FILE_NAME: &str = "registry";

/// Where things are, in words.
mod at {
    use super::ports::{LARGEST, RESERVED_AT_ONCE};

    pub(super) const MAGIC: usize = 0;
    pub(super) const SEED: usize = 1;
    pub(super) const DEVICE_EPOCH: usize = 2;
    pub(super) const HAS_ATTACHMENTS: usize = 3;
    pub(super) const MIRRORS_SYSTEM: usize = 4;
    pub(super) const NEXT_PLUG: usize = 8;
    pub(super) const NEXT_SLOT: usize = 9;
    pub(super) const NEXT_BLOCK: usize = 10;
    pub(super) const NEXT_COMM_ID: usize = 11;

    pub(super) const DEVICES: usize = 16;
    pub(super) const GID_INDICES: usize = DEVICES + super::devices::WORDS;
    pub(super) const PROCESSES: usize = GID_INDICES + super::gid_indices::WORDS.next_multiple_of(8);
    pub(super) const BLOCKS: usize = PROCESSES + super::processes::SLOT_TABLE_WORDS;
    pub(super) const OFFERS: usize = BLOCKS + super::processes::BLOCKS;
    pub(super) const PORTS: usize = OFFERS + super::offers::WORDS;
    /// From here on, the file takes space only as it is used.
    pub(super) const CLAIMS: usize = PORTS + LARGEST.entry_word(0);
    pub(super) const LEAST_END: usize = PORTS + LARGEST.entry_word(RESERVED_AT_ONCE);
    pub(super) const END: usize = PORTS + LARGEST.entry_word(LARGEST.entries);
}

pub struct Registry {
    folder: Folder,
    memory: Mapping,
    /// Holds this process's lock on its slot. It is not the opening that was mapped, which a forked
    /// child would keep alive.
    file: Hidden,
    /// Set once this process has joined.
    own: Option<ProcessId>,
    /// New claims below this number are known to have their space in the file.
    reserved_claims: AtomicU64,
    /// The GID index that was last found in a table of the machine's, which is tried first.
    last_system_index: AtomicU8,
}

impl Registry {
    /// Opens the registry in an existing folder, first making it, with the default device plugged
    /// in, if there is none.
    pub fn create(folder: &Folder) -> Result<Self> {
        let _alone = lock_folder(folder)?;
        let file = rustix::fs::open(
            folder.path().join(FILE_NAME),
            OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC,
            Mode::RUSR | Mode::WUSR,
        )?;
        if rustix::fs::fstat(&file)?.st_size == 0 {
            // Under a limit on the size of files, the table of ports is shorter.
            let size = file_size_limit().min(at::END as u64 * 8);
            if size < at::LEAST_END as u64 * 8 {
                return Err(Errno::FBIG);
            }
            rustix::fs::ftruncate(&file, size)?;
        }
        reserve(&file, 0, at::CLAIMS)?;
        let registry = Self::map(folder)?;
        if registry.word(at::MAGIC).load(Acquire) == 0 {
            let mut seed = [0; 8];
            rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty())?;
            let seed = u64::from_ne_bytes(seed);
            registry.word(at::SEED).store(seed, Relaxed);
            registry.word(at::NEXT_COMM_ID).store(seed >> 32, Relaxed);
            let _ = registry.plug(DEFAULT_DEVICE, None);
            registry.word(at::MAGIC).store(MAGIC, Release);
        }
        registry.checked()
    }

    /// Fails with EPROTO if another version of softcm made it.
    pub fn open(folder: &Folder) -> Result<Self> {
        Self::map(folder)?.checked()
    }

    fn map(folder: &Folder) -> Result<Self> {
        let open = || folder.open_file(FILE_NAME, OFlags::RDWR);
        let mapped = open()?;
        let words = rustix::fs::fstat(&mapped)?.st_size as usize / 8;
        if !(at::LEAST_END..=at::END).contains(&words) {
            return Err(Errno::PROTO);
        }
        Ok(Self {
            folder: folder.clone(),
            memory: Mapping::of_file(mapped, words)?,
            file: Hidden::open(open)?,
            own: None,
            reserved_claims: AtomicU64::new(0),
            last_system_index: AtomicU8::new(0),
        })
    }

    fn checked(self) -> Result<Self> {
        if self.word(at::MAGIC).load(Acquire) == MAGIC { Ok(self) } else { Err(Errno::PROTO) }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    #[inline]
    fn word(&self, index: usize) -> &AtomicU64 {
        &self.memory.atomics()[index]
    }

    /// Not zero, and not repeated for four billion connections.
    pub fn next_comm_id(&self) -> u32 {
        loop {
            if let id @ 1.. = self.word(at::NEXT_COMM_ID).fetch_add(1, Relaxed) as u32 {
                return id;
            }
        }
    }
}

/// For the rare changes that commands make. The kernel lets go if the holder dies.
fn lock_folder(folder: &Folder) -> Result<impl AsFd> {
    let lock = Hidden::open(|| folder.open())?;
    rustix::io::retry_on_intr(|| rustix::fs::flock(&lock, FlockOperation::LockExclusive))?;
    Ok(lock)
}

/// Gives words their disk space now, so that a full folder is an error and not a SIGBUS.
fn reserve(file: impl AsFd, first: usize, words: usize) -> Result<()> {
    match rustix::io::retry_on_intr(|| {
        rustix::fs::fallocate(&file, FallocateFlags::empty(), first as u64 * 8, words as u64 * 8)
    }) {
        Err(Errno::OPNOTSUPP) => Ok(()),
        outcome => outcome,
    }
}
