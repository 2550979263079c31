//! The fabric's processes, and the QP numbers that each owns.

use super::{Registry, at};
use rustix::io::{Errno, Result};
use softcm_os::mapping::Mapping;
use softcm_os::range_lock;
use softcm_verbs::Qpn;
use softcm_verbs::limits::QPN_BLOCK;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

pub const MAX_PROCESSES: u32 = 4096;
const SLOT_WORDS: usize = 8;
pub(super) const SLOT_TABLE_WORDS: usize = MAX_PROCESSES as usize * SLOT_WORDS;
pub(super) const BLOCKS: usize = (1 << 24) / QPN_BLOCK as usize;

const ID: usize = 0;
const WANTS_MULTICAST: usize = 1;
const ALARM: usize = 2;

/// A slot and how many times the slots have been gone through. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ProcessId(pub u32);

impl ProcessId {
    pub fn slot(self) -> u32 {
        self.0 % MAX_PROCESSES
    }

    fn word(self, field: usize) -> usize {
        at::PROCESSES + self.slot() as usize * SLOT_WORDS + field
    }
}

impl Registry {
    /// Takes a slot until this process dies or calls `exec`. `prepare` runs before others can see it.
    pub fn join<T>(
        &mut self,
        prepare: impl FnOnce(&Self, ProcessId) -> Result<T>,
    ) -> Result<(ProcessId, T)> {
        for _ in 0..MAX_PROCESSES {
            let id = ProcessId(
                (self.word(at::NEXT_SLOT).fetch_add(1, Relaxed) as u32)
                    .wrapping_add(MAX_PROCESSES)
                    .max(1),
            );
            if range_lock::try_take(&self.file, id.slot())? {
                for field in [ID, WANTS_MULTICAST] {
                    self.word(id.word(field)).store(0, Release);
                }
                let prepared = prepare(self, id)?;
                self.word(id.word(ID)).store(id.0.into(), Release);
                self.own = Some(id);
                return Ok((id, prepared));
            }
        }
        Err(Errno::USERS)
    }

    /// A stopped process is alive.
    pub fn is_alive(&self, process: ProcessId) -> bool {
        if self.own == Some(process) {
            return true;
        }
        let (word, id) = (self.word(process.word(ID)), u64::from(process.0));
        if id == 0 || word.load(Acquire) != id {
            return false;
        }
        let alive = range_lock::is_held(&self.file, process.slot());
        if !alive {
            // Noting the death saves the next asker a system call.
            let _ = word.compare_exchange(id, 0, AcqRel, Acquire);
        }
        alive
    }

    /// Every process that has joined and is not yet known to be dead.
    fn enrolled(&self) -> impl Iterator<Item = ProcessId> {
        let used = self.word(at::NEXT_SLOT).load(Relaxed).min(MAX_PROCESSES.into()) as u32;
        (0..used)
            .map(|slot| ProcessId(self.word(ProcessId(slot).word(ID)).load(Acquire) as u32))
            .filter(|process| process.0 != 0)
    }

    pub fn live_processes(&self) -> impl Iterator<Item = ProcessId> {
        self.enrolled().filter(|process| self.is_alive(*process))
    }

    /// Starts with the word by which the process asks to be woken.
    pub fn alarm_of(&self, process: ProcessId) -> Mapping {
        self.memory.starting_at(process.word(ALARM))
    }

    pub fn set_wants_multicast(&self, process: ProcessId, wanted: bool) {
        self.word(process.word(WANTS_MULTICAST)).store(wanted.into(), Release);
    }

    pub fn multicast_receivers(&self) -> impl Iterator<Item = ProcessId> {
        self.enrolled()
            .filter(|process| self.word(process.word(WANTS_MULTICAST)).load(Acquire) != 0)
    }

    fn block(&self, index: usize) -> &AtomicU64 {
        self.word(at::BLOCKS + index % BLOCKS)
    }

    /// The first and last blocks hold numbers with special meanings, and stay unused.
    pub fn claim_qpn_block(&self, owner: ProcessId) -> Result<Qpn> {
        for _ in 0..BLOCKS {
            let index = 1 + self.word(at::NEXT_BLOCK).fetch_add(1, Relaxed) as usize % (BLOCKS - 2);
            let held = self.block(index).load(Acquire);
            if !self.is_alive(ProcessId(held as u32))
                && self.block(index).compare_exchange(held, owner.0.into(), AcqRel, Acquire).is_ok()
            {
                return Ok(Qpn(index as u32 * QPN_BLOCK));
            }
        }
        Err(Errno::NOMEM)
    }

    /// The process that was last given this number. It may be dead.
    #[inline]
    pub fn qpn_owner(&self, qp: Qpn) -> Option<ProcessId> {
        Some(ProcessId(self.block((qp.0 / QPN_BLOCK) as usize).load(Acquire) as u32))
            .filter(|owner| owner.0 != 0)
    }
}
