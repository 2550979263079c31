//! Copies to and from a peer's memory, without its help.

use super::Published;
use rustix::io::Errno;
use smallvec::SmallVec;
use softcm_os::mapping::Mapping;
use softcm_os::memory;
use softcm_shm::published::{SLOT_ADDRESS, SLOT_WORDS};
use softcm_verbs::{Direction, Local, Transfer};
use std::ops::Range;

/// Whether one processor's stores are seen in order without a fence.
const IS_STRONGLY_ORDERED: bool = cfg!(target_arch = "x86_64");
const CACHE_LINE: usize = 64;

/// A link has a slot for each thread that may be copying: the engine's, and the copy helper.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Engine,
    CopyHelper,
}

pub(super) const LANE_WORDS: usize = 2 * SLOT_WORDS;

pub(super) fn slots_in(link: &Mapping) -> [Mapping; 2] {
    [link.clone(), link.starting_at(SLOT_WORDS)]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// The peer does not allow it, or the memory is gone.
    Refused,
    /// The system or the peer allows no more copies.
    Forbidden,
}

pub(super) struct PeerMemory {
    published: Published,
    slots: [Mapping; 2],
}

impl PeerMemory {
    pub(super) fn new(published: Published, link: &Mapping) -> Self {
        Self { published, slots: slots_in(link) }
    }

    pub(super) fn published(&self) -> &Published {
        &self.published
    }

    /// Copies `part` of a transfer, if the peer allows the whole. The end of a write lands last.
    ///
    /// Each return that follows a system call is slow, so the usual case has no frames of its own.
    #[inline(always)]
    pub(super) fn copy(
        &self,
        copier: (Lane, u32),
        transfer: &Transfer<'_>,
        part: Range<u32>,
    ) -> Result<(), Failure> {
        if let Local::Memory([only]) = transfer.local
            && !has_tail(transfer, &part)
            && let Some(span) = only.part(part.start.into(), part.len() as u64)
        {
            let piece = memory::iovec(span.address(), span.length());
            return self.copy_at_once(copier, transfer, part, &[piece]);
        }
        self.copy_pieces(copier, transfer, part)
    }

    #[inline(never)]
    fn copy_pieces(
        &self,
        copier: (Lane, u32),
        transfer: &Transfer<'_>,
        part: Range<u32>,
    ) -> Result<(), Failure> {
        let mut pieces = Pieces::new();
        if !has_tail(transfer, &part) {
            add_pieces(&mut pieces, transfer, part.clone())?;
            return self.copy_at_once(copier, transfer, part, &pieces);
        }
        let middle =
            (memory::length_before_tail(transfer.address, part.end.into()) as u32).max(part.start);
        add_pieces(&mut pieces, transfer, part.start..middle)?;
        // The kernel copies each piece with one string move. On x86 those are ordered among themselves.
        let start = if IS_STRONGLY_ORDERED { part.start } else { middle };
        if start > part.start {
            self.copy_at_once(copier, transfer, part.start..start, &std::mem::take(&mut pieces))?;
        }
        add_pieces(&mut pieces, transfer, middle..part.end)?;
        self.copy_at_once(copier, transfer, start..part.end, &pieces)
    }

    #[inline(always)]
    fn copy_at_once(
        &self,
        (lane, thread): (Lane, u32),
        transfer: &Transfer<'_>,
        part: Range<u32>,
        local: &[libc::iovec],
    ) -> Result<(), Failure> {
        let live_thread = self.published.live_thread();
        let target =
            live_thread.and_then(|live_thread| live_thread.thread()).ok_or(Failure::Refused)?;
        let (slot, length, mut failure) =
            (&self.slots[lane as usize], part.len(), Failure::Refused);
        let copied = self.published.table.transfer_part(
            slot,
            thread,
            transfer,
            part,
            #[inline(always)]
            || {
                // Asked with the slot filled: either this sees the end, or a later withdrawal sees us.
                if self.published.has_ended_copies() {
                    failure = Failure::Forbidden;
                    return false;
                }
                let remote = slot.atomics()[SLOT_ADDRESS].as_ptr().cast();
                let outwards = matches!(transfer.direction, Direction::Write { .. });
                // SAFETY: the slot starts with an `iovec`, the local pieces are registered memory or are
                // only read, and the table has checked the remote range.
                let outcome = unsafe { memory::copy_across(target, local, remote, outwards) };
                if matches!(outcome, Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS)) {
                    failure = Failure::Forbidden;
                }
                outcome == Ok(length)
            },
        );
        if copied { Ok(()) } else { Err(failure) }
    }
}

/// Whether `part` ends a write, whose last bytes must then be copied after the others.
#[inline(always)]
fn has_tail(transfer: &Transfer<'_>, part: &Range<u32>) -> bool {
    let is_one_store = IS_STRONGLY_ORDERED && part.len() <= CACHE_LINE;
    matches!(transfer.direction, Direction::Write { .. })
        && part.end >= transfer.length
        && !is_one_store
}

type Pieces = SmallVec<[libc::iovec; 4]>;

/// Adds where `part` of a transfer lies in this process.
#[inline]
fn add_pieces(
    pieces: &mut Pieces,
    transfer: &Transfer<'_>,
    part: Range<u32>,
) -> Result<(), Failure> {
    let (mut skip, mut wanted) = (u64::from(part.start), part.len() as u64);
    let mut add = |address: u64, size: u64| {
        let length = size.saturating_sub(skip).min(wanted);
        pieces.extend((length > 0).then(|| memory::iovec(address + skip, length)));
        (skip, wanted) = (skip.saturating_sub(size), wanted - length);
    };
    match (transfer.local, transfer.direction) {
        (Local::Memory(spans), _) => {
            spans.iter().for_each(|span| add(span.address(), span.length()))
        }
        (Local::Inline(bytes), Direction::Write { .. }) => {
            add(bytes.as_ptr() as u64, bytes.len() as u64)
        }
        (Local::Inline(_), _) => return Err(Failure::Refused),
    }
    Ok(())
}
