//! Which address has which GID index, so that a new process agrees with those that saw addresses
//! come and go. It is only advice: each process keeps a table of its own.

use super::{Registry, at};
use rustc_hash::FxBuildHasher;
use softcm_os::mapping::Mapping;
use softcm_os::netlink::Address;
use softcm_verbs::limits::GID_TABLE_LEN;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// GID 0 is not an address of the host's.
pub(super) const WORDS: usize = GID_TABLE_LEN as usize - 1;

pub(crate) struct GidIndices {
    words: Mapping,
    /// Processes of one fabric may be in different network namespaces.
    namespace: u64,
}

impl Registry {
    /// For a process that has just joined. If it is alone, the table starts afresh, with no holes.
    pub(crate) fn gid_indices(&self) -> GidIndices {
        let namespace = rustix::fs::stat("/proc/self/ns/net").map_or(0, |file| file.st_ino);
        let indices = GidIndices { words: self.memory.starting_at(at::GID_INDICES), namespace };
        if self.live_processes().all(|process| Some(process) == self.own) {
            indices.words().iter().for_each(|word| word.store(0, Relaxed));
        }
        indices
    }
}

impl GidIndices {
    fn words(&self) -> &[AtomicU64] {
        &self.words.atomics()[..WORDS]
    }

    fn digest(&self, address: Address) -> u64 {
        FxBuildHasher.hash_one((self.namespace, address.ip, address.interface)).max(1)
    }

    pub(crate) fn position_of(&self, address: Address) -> Option<usize> {
        let digest = self.digest(address);
        self.words().iter().position(|word| word.load(Relaxed) == digest)
    }

    pub(crate) fn set(&self, position: usize, address: Option<Address>) {
        self.words()[position].store(address.map_or(0, |it| self.digest(it)), Relaxed);
    }
}
