//! The registry's table of [port claims](softcm_shm::ports).

use super::{ProcessId, Registry, at, reserve};
use softcm_cm_core::DeviceId;
use softcm_shm::ports::{ENTRY_WORDS, PortTable, Shape, Surroundings};
use softcm_verbs::Plug;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Under a limit on the size of files, a table has fewer entries.
pub(super) const LARGEST: Shape = Shape { chains: 1 << 13, entries: 1 << 20 };
pub(super) const RESERVED_AT_ONCE: usize = 64;

impl Registry {
    pub fn ports(&self) -> PortTable<'_, [AtomicU64], Self> {
        let words = &self.memory.atomics()[at::PORTS..];
        let entries = (words.len() - LARGEST.entry_word(0)) / ENTRY_WORDS;
        let shape = Shape { entries: entries - entries % RESERVED_AT_ONCE, ..LARGEST };
        PortTable { words, shape, surroundings: self }
    }
}

impl Surroundings for Registry {
    fn is_alive(&self, process: u32) -> bool {
        self.is_alive(ProcessId(process))
    }

    fn is_plugged(&self, device: DeviceId) -> bool {
        self.is_plugged(Plug(device.0))
    }

    fn make_room(&self, index: usize) -> bool {
        if index as u64 >= self.reserved_claims.load(Relaxed) {
            let first = index - index % RESERVED_AT_ONCE;
            if reserve(
                &self.file,
                at::PORTS + LARGEST.entry_word(first),
                RESERVED_AT_ONCE * ENTRY_WORDS,
            )
            .is_err()
            {
                return false;
            }
            self.reserved_claims.store((first + RESERVED_AT_ONCE) as u64, Relaxed);
        }
        true
    }
}
