//! The table of memory regions and windows. A key is an index and a tag byte.

use crate::host::Spans;
use crate::hot_path::{rarely, usually};
use crate::{Claimant, Error, Grant, KeyFailure, KeyId, KeyProblem, PdId, Result};
use softcm_abi::{MwType, Span, ibv_sge};
use std::collections::VecDeque;

/// Freed indices rest until this many wait, so that a stale key stays invalid for long.
const RESTING: usize = 64;

pub(crate) struct Entry {
    pub pd: PdId,
    pub kind: Kind,
    /// Absent while a window is unbound.
    pub grant: Option<Grant>,
    /// For local access. The grant has the key for remote access, which may be the same.
    pub local_key: u32,
    /// What the grant is for.
    pub memory: Span,
}

pub(crate) enum Kind {
    Region { bound_windows: u32 },
    Window { kind: MwType, region: Option<KeyId> },
}

#[derive(Default)]
struct Slot {
    tag: u8,
    /// Of the remote key that the last entry had.
    old_remote_tag: Option<u8>,
    entry: Option<Entry>,
}

impl Slot {
    /// For a key that has this slot's index, and is not the right one.
    fn problem_with(&self, key: u32) -> KeyProblem {
        let was_its = self.tag == key as u8 || self.old_remote_tag == Some(key as u8);
        match &self.entry {
            Some(Entry { grant: None, .. }) => KeyProblem::Unbound,
            Some(Entry { local_key, .. }) if key == *local_key => KeyProblem::LocalKey,
            Some(Entry { grant: Some(grant), .. }) if key == grant.key => KeyProblem::RemoteKey,
            None if key > 0xff && was_its => KeyProblem::Deregistered,
            _ => KeyProblem::Unknown,
        }
    }
}

pub(crate) struct Keys {
    slots: Vec<Slot>,
    free: VecDeque<KeyId>,
    limit: u32,
}

impl KeyId {
    #[inline]
    pub fn of(key: u32) -> Self {
        Self(key >> 8)
    }
}

impl Keys {
    pub(crate) fn new(limit: u32) -> Self {
        // Index 0 is never given out: a key of zero is a common mistake.
        Self { slots: vec![Slot::default()], free: VecDeque::new(), limit }
    }

    /// Adds an entry and returns its first key.
    pub(crate) fn insert(&mut self, entry: Entry) -> Result<u32> {
        let may_grow = self.slots.len() <= self.limit as usize;
        let id = if may_grow && self.free.len() < RESTING && self.slots.try_reserve(1).is_ok() {
            self.slots.push(Slot::default());
            KeyId(self.slots.len() as u32 - 1)
        } else {
            self.free.pop_front().ok_or(if may_grow {
                Error::OutOfMemory
            } else {
                Error::TooMany { limit: self.limit }
            })?
        };
        let slot = &mut self.slots[id.0 as usize];
        // An odd step visits every tag, and keeps `key + 1` from being valid by luck.
        slot.tag = slot.tag.wrapping_add(0x9d);
        slot.entry = Some(entry);
        Ok(id.0 << 8 | u32::from(slot.tag))
    }

    pub(crate) fn remove(&mut self, id: KeyId) {
        let slot = &mut self.slots[id.0 as usize];
        if let Some(entry) = slot.entry.take() {
            slot.old_remote_tag = entry.grant.map(|grant| grant.key as u8);
            self.free.push_back(id);
        }
    }

    #[inline]
    pub(crate) fn get(&self, id: KeyId) -> Result<&Entry> {
        self.slots
            .get(id.0 as usize)
            .and_then(|slot| slot.entry.as_ref())
            .ok_or(Error::NoSuchObject)
    }

    pub(crate) fn get_mut(&mut self, id: KeyId) -> Result<&mut Entry> {
        self.slots
            .get_mut(id.0 as usize)
            .and_then(|slot| slot.entry.as_mut())
            .ok_or(Error::NoSuchObject)
    }

    pub(crate) fn ids_where(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<KeyId> {
        let indexed = (0..).map(KeyId).zip(&self.slots);
        indexed
            .filter(|(_, slot)| slot.entry.as_ref().is_some_and(&wanted))
            .map(|(id, _)| id)
            .collect()
    }

    /// The address that work requests use for the first byte of a key's memory.
    pub(crate) fn first_address(&self, key: u32) -> Option<u64> {
        Some(self.get(KeyId::of(key)).ok()?.grant?.iova)
    }

    /// Finds memory by a local key.
    #[inline(always)]
    pub(crate) fn locate(
        &self,
        claimant: Claimant,
        key: u32,
        iova: u64,
        length: u64,
    ) -> std::result::Result<Span, KeyFailure> {
        self.locate_by(|local, _| local, claimant, key, iova, length)
    }

    /// Finds memory by the key that a peer gave.
    #[inline(always)]
    pub(crate) fn locate_for_peer(
        &self,
        claimant: Claimant,
        key: u32,
        iova: u64,
        length: u64,
    ) -> std::result::Result<Span, KeyFailure> {
        self.locate_by(|_, remote| remote, claimant, key, iova, length)
    }

    /// `right_key` picks from an entry's local and remote keys.
    #[inline(always)]
    fn locate_by(
        &self,
        right_key: impl Fn(u32, u32) -> u32,
        claimant: Claimant,
        key: u32,
        iova: u64,
        length: u64,
    ) -> std::result::Result<Span, KeyFailure> {
        let located = match usually(self.slots.get(KeyId::of(key).0 as usize)) {
            Some(Slot {
                entry: Some(Entry { grant: Some(grant), local_key, memory, .. }), ..
            }) if key == right_key(*local_key, grant.key) => {
                let offset = grant.locate(claimant, grant.key, iova, length);
                offset
                    .and_then(|at| usually(memory.part(at, length)).ok_or(KeyProblem::OutOfBounds))
            }
            slot => {
                rarely();
                Err(slot.map_or(KeyProblem::Unknown, |slot| slot.problem_with(key)))
            }
        };
        located.map_err(|problem| KeyFailure { key, address: iova, length, problem })
    }

    /// The memory that holds `length` bytes from `offset` on in a list, which must be long enough.
    /// Only the bytes that are used are checked.
    #[inline]
    pub(crate) fn resolve(
        &self,
        claimant: Claimant,
        list: &[ibv_sge],
        offset: u32,
        length: u32,
    ) -> std::result::Result<Spans, KeyFailure> {
        let (mut skip, mut wanted) = (u64::from(offset), u64::from(length));
        let mut spans = Spans::new();
        for element in list {
            let size = u64::from(element.length);
            if wanted == 0 {
                break;
            } else if skip >= size {
                skip -= size;
                continue;
            }
            let length = wanted.min(size - skip);
            spans.push(self.locate(
                claimant,
                element.lkey,
                element.addr.wrapping_add(skip),
                length,
            )?);
            (skip, wanted) = (0, wanted - length);
        }
        let too_short =
            KeyFailure { key: 0, address: 0, length: wanted, problem: KeyProblem::OutOfBounds };
        if wanted == 0 { Ok(spans) } else { Err(too_short) }
    }
}
