//! The keys and QPs that a process publishes, so that a peer can copy to and from its memory
//! without its help, and the protocol by which it takes them back.
//!
//! A peer reads the two entries, writes the remote `iovec` into a slot that the owner can see,
//! checks that the entries still stand, and hands the slot to the kernel. An owner withdraws an
//! entry and then empties any slot that uses it. A peer that was stopped before its system call
//! thus copies nothing, and the owner waits only for one that may be inside the kernel.

use crate::Words;
use softcm_abi::{Access, Mtu, QpType};
use softcm_sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use softcm_sync::atomic::fence;
use softcm_verbs::{CopyMark, Grant, KeyId, PathSummary, PdId, Psn, PublishedQp, Qpn, Transfer};
use std::ops::Range;

const KEY_WORDS: usize = 8;
const QP_WORDS: usize = 4;

/// A slot starts with a `struct iovec`.
pub const SLOT_ADDRESS: usize = 0;
pub const SLOT_LENGTH: usize = 1;
const SLOT_USES: usize = 2;
const SLOT_THREAD: usize = 3;
/// Odd during a copy.
const SLOT_TURN: usize = 4;
pub const SLOT_WORDS: usize = 8;

/// How many entries a table has. Keys and QPs that share an entry take turns: the later one is not
/// published, and is served through the ring.
#[derive(Clone, Copy)]
pub struct Shape {
    pub keys: usize,
    pub qps: usize,
}

impl Shape {
    pub const fn words(self) -> usize {
        self.keys * KEY_WORDS + self.qps * (QP_WORDS + 1)
    }

    /// Apart from the QP's entry, which the peer reads for each of its own copies.
    #[inline]
    fn copy_mark(self, qp: Qpn) -> usize {
        self.keys * KEY_WORDS + self.qps * QP_WORDS + qp.0 as usize % self.qps
    }

    #[inline]
    fn key_entry(self, key: u32) -> usize {
        KeyId::of(key).0 as usize % self.keys * KEY_WORDS
    }

    #[inline]
    fn qp_entry(self, qp: Qpn) -> usize {
        self.keys * KEY_WORDS + qp.0 as usize % self.qps * QP_WORDS
    }
}

/// Something that an owner takes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawn {
    Key(u32),
    Qp(Qpn),
}

/// An entry is a version, odd while the entry stands, then its fields. The low half of the first
/// field names the key or QP.
pub struct Table<W> {
    words: W,
    shape: Shape,
}

#[inline]
fn pack(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline]
fn unpack(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

impl<W: Words> Table<W> {
    pub fn new(words: W, shape: Shape) -> Self {
        Self { words, shape }
    }

    pub fn words(&self) -> &W {
        &self.words
    }

    pub fn publish_key(&self, grant: &Grant) {
        let window = pack(grant.is_window.into(), grant.only_qp.map_or(0, |qp| qp.0));
        let fields = [
            pack(grant.pd.0, grant.key),
            grant.access.bits().into(),
            window,
            grant.iova,
            grant.base,
            grant.length,
        ];
        self.publish(self.shape.key_entry(grant.key), &fields);
    }

    pub fn publish_qp(&self, qp: Qpn, published_qp: &PublishedQp) {
        let PathSummary { gids, mtu } = published_qp.path;
        let [low, high] = gids.to_le_bytes();
        let kind = u32::from_le_bytes([published_qp.service.0, mtu as u8, low, high]);
        let rights = pack(kind, published_qp.access.bits());
        self.publish(
            self.shape.qp_entry(qp),
            &[
                pack(published_qp.pd.0, qp.0),
                pack(published_qp.peer.0, published_qp.first_psn.get()),
                rights,
            ],
        );
    }

    #[inline]
    pub fn publish_copies(&self, qp: Qpn, mark: Option<CopyMark>) {
        let encode =
            |mark: CopyMark| pack(mark.peer.0, u32::from(mark.run) << 24 | mark.next.get());
        self.words.store(self.shape.copy_mark(qp), mark.map_or(0, encode), Relaxed);
    }

    /// It may be the mark of another QP that shares the word, so see which peer it names.
    pub fn copies_of(&self, qp: Qpn) -> Option<CopyMark> {
        let (peer, rest) = unpack(self.words.load(self.shape.copy_mark(qp), Relaxed));
        (peer != 0).then_some(CopyMark {
            peer: Qpn(peer),
            run: (rest >> 24) as u8,
            next: Psn::new(rest),
        })
    }

    fn publish(&self, entry: usize, fields: &[u64]) {
        let version = self.words.load(entry, Relaxed);
        if version.is_multiple_of(2) {
            for (index, field) in (entry + 1..).zip(fields) {
                self.words.store(index, *field, Relaxed);
            }
            self.words.store(entry, version + 1, Release);
        }
    }

    /// The owner's side: returns when no peer is using `what`, or will. `slots` are those of all
    /// peers, and `may_be_copying` says whether a peer's thread could be inside the kernel's copy.
    pub fn take_back<'a, S: Words + 'a>(
        &self,
        what: Withdrawn,
        slots: impl IntoIterator<Item = &'a S>,
        mut may_be_copying: impl FnMut(u32) -> bool,
    ) {
        if self.withdraw(what) {
            for slot in slots {
                revoke(slot, what, &mut may_be_copying);
            }
        }
    }

    /// Returns whether it was published.
    #[must_use]
    fn withdraw(&self, what: Withdrawn) -> bool {
        let (entry, name) = match what {
            Withdrawn::Key(key) => (self.shape.key_entry(key), key),
            Withdrawn::Qp(qp) => (self.shape.qp_entry(qp), qp.0),
        };
        let version = self.words.load(entry, Relaxed);
        let stands = version % 2 == 1 && self.words.load(entry + 1, Relaxed) as u32 == name;
        if stands {
            self.words.store(entry, version.wrapping_add(1), Relaxed);
            fence(SeqCst);
        }
        stands
    }

    #[inline]
    fn read<const N: usize>(&self, entry: usize) -> Option<(u64, [u64; N])> {
        let version = self.words.load(entry, Acquire);
        (version % 2 == 1).then(|| {
            (version, std::array::from_fn(|field| self.words.load(entry + 1 + field, Relaxed)))
        })
    }

    /// A peer's side. If the owner allows the transfer, runs `copy` with `part` of it in the slot;
    /// `copy` must read the address and length from there, and say whether it copied everything.
    #[inline(always)]
    pub fn transfer_part(
        &self,
        slot: &impl Words,
        thread: u32,
        transfer: &Transfer<'_>,
        part: Range<u32>,
        copy: impl FnOnce() -> bool,
    ) -> bool {
        let (key_entry, qp_entry) =
            (self.shape.key_entry(transfer.key), self.shape.qp_entry(transfer.peer_qp));
        let (Some((key_version, grant)), Some((qp_version, published_qp))) =
            (self.read(key_entry), self.read(qp_entry))
        else {
            return false;
        };
        let allowed = decode_qp(published_qp, transfer.peer_qp)
            .and_then(|published_qp| transfer.authorise(&published_qp, &decode_grant(grant)));
        let Some(address) = allowed else { return false };

        let turn = slot.load(SLOT_TURN, Relaxed) | 1;
        slot.store(SLOT_ADDRESS, address.wrapping_add(part.start.into()), Relaxed);
        slot.store(SLOT_LENGTH, part.len() as u64, Relaxed);
        slot.store(SLOT_USES, pack(transfer.key, transfer.peer_qp.0), Release);
        slot.store(SLOT_THREAD, thread.into(), Release);
        slot.store(SLOT_TURN, turn, Release);
        fence(SeqCst);
        let stands = self.words.load(key_entry, Relaxed) == key_version
            && self.words.load(qp_entry, Relaxed) == qp_version;
        let copied = stands && copy();
        slot.store(SLOT_TURN, turn.wrapping_add(1), Release);
        copied
    }
}

#[inline]
fn decode_grant([name, access, window, iova, base, length]: [u64; 6]) -> Grant {
    let ((pd, key), (is_window, only_qp)) = (unpack(name), unpack(window));
    let (access, only_qp) =
        (Access::from_bits_truncate(access as u32), (only_qp != 0).then_some(Qpn(only_qp)));
    Grant { key, pd: PdId(pd), access, is_window: is_window != 0, only_qp, iova, base, length }
}

#[inline]
fn decode_qp([name, connection, rights]: [u64; 3], wanted: Qpn) -> Option<PublishedQp> {
    let ((pd, qp), (peer, first_psn), (kind, access)) =
        (unpack(name), unpack(connection), unpack(rights));
    let [service, mtu, low, high] = kind.to_le_bytes();
    let path =
        PathSummary { gids: u16::from_le_bytes([low, high]), mtu: Mtu::from_raw(mtu.into())? };
    let (service, access) = (QpType::from_raw(service.into())?, Access::from_bits_truncate(access));
    (qp == wanted.0).then_some(PublishedQp {
        service,
        peer: Qpn(peer),
        first_psn: Psn::new(first_psn),
        path,
        pd: PdId(pd),
        access,
    })
}

/// After a withdrawal: returns when the slot's peer cannot be using `what`.
fn revoke(slot: &impl Words, what: Withdrawn, mut may_be_copying: impl FnMut(u32) -> bool) {
    let turn = slot.load(SLOT_TURN, Acquire);
    let (key, qp) = unpack(slot.load(SLOT_USES, Acquire));
    if turn % 2 == 1 && (what == Withdrawn::Key(key) || what == Withdrawn::Qp(Qpn(qp))) {
        slot.store(SLOT_LENGTH, 0, Relaxed);
        fence(SeqCst);
        let mut attempts = 0;
        while slot.load(SLOT_TURN, Acquire) == turn
            && may_be_copying(slot.load(SLOT_THREAD, Acquire) as u32)
        {
            softcm_sync::back_off(&mut attempts);
        }
    }
}
