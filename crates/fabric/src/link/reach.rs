//! Copies to and from a peer's memory, without its help.

use super::Published;
use crate::shared::published::{SLOT_ADDRESS, SLOT_WORDS};
use crate::sys::mapping::Mapping;
use crate::sys::memory;
use rustix::io::Errno;
use smallvec::SmallVec;
use softcm_verbs::{Direction, Span, Transfer};
use std::ops::Range;

/// Whether one processor's stores are seen in order without a fence.
const IS_STRONGLY_ORDERED: bool = cfg!(target_arch = "x86_64");
const CACHE_LINE: usize = 64;

/// A link has a slot for each thread that may be copying: the engine's, and the porter.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Engine,
    Porter,
}

pub(super) const LANE_WORDS: usize = 2 * SLOT_WORDS;

pub(super) fn slots_in(link: &Mapping) -> [Mapping; 2] {
    [link.clone(), link.starting_at(SLOT_WORDS)]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    /// The peer does not allow it, or the memory is gone.
    Refused,
    /// The system allows no copies with this peer.
    Forbidden,
}

pub(super) struct Reach {
    published: Published,
    slots: [Mapping; 2],
}

impl Reach {
    pub(super) fn new(published: Published, link: &Mapping) -> Self {
        Self { published, slots: slots_in(link) }
    }

    /// Copies `part` of a transfer, which lies in `local`, if the peer allows the whole. The end of
    /// a write lands last.
    #[inline]
    pub(super) fn copy(
        &self,
        carrier: (Lane, u32),
        transfer: &Transfer<'_>,
        part: Range<u32>,
        local: &[Span],
    ) -> Result<(), Failure> {
        let (Direction::Write { .. }, [rest @ .., last]) = (transfer.direction, local) else {
            return self.copy_at_once(carrier, transfer, part, local);
        };
        let target = transfer.address.wrapping_add(part.end.into()).wrapping_sub(last.length);
        let length = memory::length_before_tail(target, last.length);
        if part.end < transfer.length || (IS_STRONGLY_ORDERED && part.len() <= CACHE_LINE) {
            return self.copy_at_once(carrier, transfer, part, local);
        }
        let tail = Span { address: last.address + length, length: last.length - length };
        let mut spans = SmallVec::<[Span; 4]>::from_slice(rest);
        spans.push(Span { length, ..*last });
        if IS_STRONGLY_ORDERED {
            // The kernel copies each piece with a string move, which is ordered after the last.
            spans.push(tail);
            return self.copy_at_once(carrier, transfer, part, &spans);
        }
        let middle = part.end - tail.length as u32;
        if middle > part.start {
            self.copy_at_once(carrier, transfer, part.start..middle, &spans)?;
        }
        self.copy_at_once(carrier, transfer, middle..part.end, &[tail])
    }

    #[inline]
    fn copy_at_once(
        &self,
        (lane, thread): (Lane, u32),
        transfer: &Transfer<'_>,
        part: Range<u32>,
        local: &[Span],
    ) -> Result<(), Failure> {
        let presence = self.published.presence();
        let target = presence.and_then(|presence| presence.thread()).ok_or(Failure::Refused)?;
        let (slot, length, mut failure) =
            (&self.slots[lane as usize], part.len(), Failure::Refused);
        let copied = self.published.table.transfer_part(slot, thread, transfer, part, || {
            let remote = slot.atomics()[SLOT_ADDRESS].as_ptr().cast();
            let outwards = matches!(transfer.direction, Direction::Write { .. });
            // SAFETY: the slot starts with an `iovec`, and the engine has checked the local spans
            // against their keys, as the table has the remote range.
            let outcome = unsafe { memory::copy_across(target, local, remote, outwards) };
            if matches!(outcome, Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS)) {
                failure = Failure::Forbidden;
            }
            outcome == Ok(length)
        });
        if copied { Ok(()) } else { Err(failure) }
    }
}
