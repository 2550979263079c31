//! Which process has been offered each QP of the fabric for a connection. Linux keeps one such table
//! for a host, and finds stale connections by it.
//!
//! An entry is one word, in a bucket of one cache line. An offer whose bucket is full goes unrecorded,
//! and is then known only to the process that took it.

use super::{MAX_DEVICES, ProcessId, Registry, at};
use softcm_cm_core::host::QpOffer;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

const WAYS: usize = 8;
const BUCKET_BITS: u32 = 12;
pub(super) const WORDS: usize = WAYS << BUCKET_BITS;

/// A device's position and a QP's number. What does not choose the bucket is kept in the entry.
const KEY_BITS: u32 = 28;
const _: () = assert!(MAX_DEVICES << 24 == 1 << KEY_BITS && KEY_BITS - BUCKET_BITS == u16::BITS);

/// Another process that has been offered the same QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OfferHolder {
    pub process: ProcessId,
    /// It was the same connection's offer, so the message is a duplicate.
    pub is_same_connection: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Entry {
    /// Zero in a free entry.
    holder: ProcessId,
    qp: u16,
    /// The low bits of the offering side's communication id.
    connection: u16,
}

impl Entry {
    fn decode(word: u64) -> Self {
        let holder = ProcessId((word >> 32) as u32);
        Self { holder, qp: (word >> 16) as u16, connection: word as u16 }
    }

    fn encode(self) -> u64 {
        u64::from(self.holder.0) << 32 | u64::from(self.qp) << 16 | u64::from(self.connection)
    }
}

impl Registry {
    /// The offer's bucket, and its entry if `holder` took it. `None` for another host's device.
    fn place_of(&self, offer: QpOffer, holder: ProcessId) -> Option<(&[AtomicU64], Entry)> {
        let position = offer.guid as usize % MAX_DEVICES;
        if self.guid_at(position) != offer.guid {
            return None;
        }
        // An odd factor scatters the keys, and leaves no two alike.
        let key = (position as u32) << 24 | offer.qp_num & 0xff_ffff;
        let key = key.wrapping_mul(0x9e3_779b) % (1 << KEY_BITS);
        let bucket = &self.memory.atomics()[at::OFFERS + (key >> u16::BITS) as usize * WAYS..];
        Some((&bucket[..WAYS], Entry { holder, qp: key as u16, connection: offer.id.0 as u16 }))
    }

    /// The live process, other than `own`, that has been offered the QP.
    pub fn offer_holder(&self, own: ProcessId, offer: QpOffer) -> Option<OfferHolder> {
        let (bucket, wanted) = self.place_of(offer, own)?;
        let mut entries = bucket.iter().map(|word| Entry::decode(word.load(SeqCst)));
        let found = entries.find(|found| {
            found.qp == wanted.qp && found.holder != own && self.is_alive(found.holder)
        })?;
        let is_same_connection = found.connection == wanted.connection;
        Some(OfferHolder { process: found.holder, is_same_connection })
    }

    /// Records that `own` has taken the offer, unless another process has been offered the QP.
    pub fn claim_offer(&self, own: ProcessId, offer: QpOffer) -> Result<(), OfferHolder> {
        if let Some(holder) = self.offer_holder(own, offer) {
            return Err(holder);
        }
        let Some((bucket, entry)) = self.place_of(offer, own) else { return Ok(()) };
        let take = |word: &AtomicU64, held| {
            word.compare_exchange(held, entry.encode(), SeqCst, SeqCst).is_ok()
        };
        if !bucket.iter().any(|word| word.load(SeqCst) == 0 && take(word, 0)) {
            // Asking whether a process lives is a system call, so only one entry is tried.
            let word = &bucket[usize::from(entry.connection) % WAYS];
            let held = word.load(SeqCst);
            if !self.is_alive(Entry::decode(held).holder) {
                take(word, held);
            }
        }
        Ok(())
    }

    /// Forgets the offer, whichever process took it.
    pub fn release_offer(&self, offer: QpOffer) {
        let Some((bucket, wanted)) = self.place_of(offer, ProcessId(0)) else { return };
        for word in bucket {
            let held = word.load(SeqCst);
            if (Entry { holder: wanted.holder, ..Entry::decode(held) }) == wanted {
                let _ = word.compare_exchange(held, 0, SeqCst, SeqCst);
            }
        }
    }
}

#[test]
fn a_qp_has_one_holder_until_it_is_released_or_the_holder_dies() {
    use softcm_cm_core::CommId;
    let path = std::env::temp_dir().join(format!("softcm-offers-{}", std::process::id()));
    std::fs::create_dir_all(&path).unwrap();
    let join = || {
        let mut registry = Registry::create(&crate::Folder::at(&path)).unwrap();
        (registry.join(|_, _| Ok(())).unwrap().0, registry)
    };
    let ((first, at_first), (second, at_second)) = (join(), join());
    let offer = QpOffer { guid: at_first.guid_at(0), qp_num: 17, id: CommId(1) };
    let again = QpOffer { id: CommId(2), ..offer };
    let held_by = |process, is_same_connection| Err(OfferHolder { process, is_same_connection });

    assert_eq!(at_first.claim_offer(first, offer), Ok(()));
    assert_eq!(at_second.claim_offer(second, offer), held_by(first, true));
    at_second.release_offer(again);
    assert_eq!(at_second.claim_offer(second, again), held_by(first, false));
    for other in [at_first.guid_at(1), !offer.guid].map(|guid| QpOffer { guid, ..again }) {
        assert_eq!(at_second.claim_offer(second, other), Ok(()));
    }
    at_second.release_offer(offer);
    assert_eq!(at_second.claim_offer(second, again), Ok(()));
    assert_eq!(at_first.claim_offer(first, offer), held_by(second, false));
    drop(at_second);
    assert_eq!(at_first.claim_offer(first, offer), Ok(()));
    std::fs::remove_dir_all(path).unwrap();
}
