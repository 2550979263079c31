//! Learns that the program has lost pages which may be registered.
//!
//! The news comes from inside `munmap`, `free` and their like, perhaps with an allocator's locks
//! held. So this side neither allocates nor waits, and only leaves the news for the lab to take.

use softcm_os::stack::Stack;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock};

/// Registered memory is counted in blocks of this many bits of address. Blocks share counters, so
/// a count above zero means only "perhaps".
const BLOCK_BITS: u32 = 16;
const BLOCKS: usize = 1 << 16;
/// If more are waiting, the oldest is forgotten.
const WAITING_LOSSES: usize = 256;

/// `enum releasing_call`, in `memory.c`.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum ReleasingCall {
    Munmap,
    Mmap,
    Mremap,
    Madvise,
    Free,
    Realloc,
}

impl ReleasingCall {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Munmap => "a call of munmap",
            Self::Mmap => "a call of mmap with MAP_FIXED",
            Self::Mremap => "a call of mremap",
            Self::Madvise => "a call of madvise",
            Self::Free => "a call of free",
            Self::Realloc => "a call of realloc",
        }
    }
}

pub(crate) struct Loss {
    pub range: Range<u64>,
    pub call: ReleasingCall,
    /// The [`moment`] before the call.
    pub moment: u64,
    pub stack: Stack,
}

struct Tables {
    regions_in_block: Box<[AtomicU32]>,
    losses: Box<[Mutex<Option<Loss>>]>,
}

static TABLES: OnceLock<Tables> = OnceLock::new();
static REGISTRATIONS: AtomicU64 = AtomicU64::new(0);
static LOSSES: AtomicUsize = AtomicUsize::new(0);
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

fn counters(tables: &Tables, range: Range<u64>) -> impl Iterator<Item = &AtomicU32> {
    let blocks = range.start >> BLOCK_BITS..range.end.div_ceil(1 << BLOCK_BITS);
    blocks.take(BLOCKS).map(|block| &tables.regions_in_block[block as usize % BLOCKS])
}

pub(crate) fn watch(range: Range<u64>) {
    let tables = TABLES.get_or_init(|| Tables {
        regions_in_block: (0..BLOCKS).map(|_| AtomicU32::new(0)).collect(),
        losses: (0..WAITING_LOSSES).map(|_| Mutex::new(None)).collect(),
    });
    counters(tables, range).for_each(|counter| _ = counter.fetch_add(1, Relaxed));
    REGISTRATIONS.fetch_add(1, SeqCst);
}

pub(crate) fn unwatch(range: Range<u64>) {
    if let Some(tables) = TABLES.get() {
        counters(tables, range).for_each(|counter| _ = counter.fetch_sub(1, Relaxed));
    }
}

/// Orders a loss against registrations. Take it before the pages go, since another thread can then
/// map the same addresses and register them at once.
pub fn moment() -> u64 {
    REGISTRATIONS.load(SeqCst)
}

pub fn may_be_registered(range: Range<u64>) -> bool {
    TABLES.get().is_some_and(|tables| counters(tables, range).any(|count| count.load(Relaxed) > 0))
}

pub fn note_loss(range: Range<u64>, call: ReleasingCall, moment: u64) {
    let Some(tables) = TABLES.get().filter(|_| may_be_registered(range.clone())) else { return };
    let loss = Loss { range, call, moment, stack: Stack::here() };
    let mut slots = (0..WAITING_LOSSES).map(|_| LOSSES.fetch_add(1, Relaxed) % WAITING_LOSSES);
    if let Some(mut slot) = slots.find_map(|index| tables.losses[index].try_lock().ok()) {
        *slot = Some(loss);
    }
    HAS_NEWS.store(true, SeqCst);
}

#[inline]
pub(crate) fn has_lost_any() -> bool {
    LOSSES.load(Relaxed) != 0
}

/// A slot that is being written is left for the next call, which its writer asks for.
pub(crate) fn take_losses() -> impl Iterator<Item = Loss> {
    let tables = TABLES.get().filter(|_| HAS_NEWS.load(Relaxed) && HAS_NEWS.swap(false, SeqCst));
    let slots = tables.into_iter().flat_map(|tables| &tables.losses);
    slots.filter_map(|slot| slot.try_lock().ok()?.take())
}
