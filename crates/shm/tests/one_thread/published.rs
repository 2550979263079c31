use std::net::Ipv6Addr;
use std::panic::{catch_unwind, resume_unwind};

use softcm_abi::{Access, Mtu, QpType};
use softcm_shm::Words;
use softcm_shm::published::{SLOT_ADDRESS, SLOT_LENGTH, SLOT_WORDS, Shape, Table, Withdrawn};
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_verbs::{
    CopyMark, Direction, Grant, Local, PathSummary, PdId, Psn, PublishedQp, Qpn, Transfer,
};

use crate::{Atomics, zeroed};

const SHAPE: Shape = Shape { keys: 3, qps: 5 };
const PEER: Qpn = Qpn(0xab_cdef);
const THREAD: u32 = 77;
const IOVA: u64 = 0x7000;

/// Each key and each QP has values of its own, so that one cannot stand in for another.
fn key(index: u32) -> u32 {
    index << 8 | 0x5a
}

fn base(index: u32) -> u64 {
    u64::from(index) << 40
}

fn grant(index: u32) -> Grant {
    let (key, pd, access, base) = (key(index), PdId(6), Access::REMOTE_WRITE, base(index));
    Grant { key, pd, access, is_window: false, only_qp: None, iova: IOVA, base, length: 64 }
}

fn path() -> PathSummary {
    PathSummary::new(Ipv6Addr::LOCALHOST, Ipv6Addr::from(0x1234_5678), Mtu::B1024)
}

fn transfer(qp: u32, first_psn: u32, index: u32) -> Transfer<'static> {
    Transfer {
        direction: Direction::Write { first_psn: Psn::new(first_psn) },
        service: QpType::RC,
        own_qp: PEER,
        peer_qp: Qpn(qp),
        path: path(),
        key: key(index),
        address: IOVA + 8,
        length: 16,
        local: Local::Memory(&[]),
    }
}

struct Owner {
    table: Table<Atomics>,
    slot: Atomics,
}

impl Owner {
    /// Every entry is in use.
    fn full() -> Self {
        let table = Table::new(zeroed(SHAPE.words()), SHAPE);
        let owner = Self { table, slot: zeroed(SLOT_WORDS) };
        (10..13).for_each(|index| owner.table.publish_key(&grant(index)));
        (20..25).for_each(|qp| owner.publish_qp(qp));
        owner
    }

    fn publish_qp(&self, qp: u32) {
        let (service, first_psn, access) = (QpType::RC, Psn::new(qp), Access::REMOTE_WRITE);
        let it = PublishedQp { service, peer: PEER, first_psn, path: path(), pd: PdId(6), access };
        self.table.publish_qp(Qpn(qp), &it);
    }

    /// Writes bytes 4 to 16 of a transfer that starts at byte 8 of the region.
    fn write(&self, qp: u32, first_psn: u32, index: u32, copy: impl FnOnce() -> bool) -> bool {
        self.table.transfer_part(&self.slot, THREAD, &transfer(qp, first_psn, index), 4..16, copy)
    }

    fn allows(&self, qp: u32, index: u32) -> bool {
        self.write(qp, qp, index, || {
            let iovec = [SLOT_ADDRESS, SLOT_LENGTH].map(|word| self.slot.load(word, Relaxed));
            assert_eq!(iovec, [base(index) + 12, 12]);
            true
        })
    }

    fn take_back(&self, what: Withdrawn) {
        self.table.take_back(what, [&self.slot], |_| panic!("nobody is copying"));
    }
}

fn mark(qp: u32) -> Option<CopyMark> {
    Some(CopyMark { peer: Qpn(qp + 100), run: 0xa5, next: Psn::new(0xfe_dc00 + qp) })
}

#[test]
fn no_two_entries_overlap_and_no_word_is_spare() {
    let owner = Owner::full();
    (20..25).for_each(|qp| owner.table.publish_copies(Qpn(qp), mark(qp)));
    for qp in 20..25 {
        assert!((10..13).all(|index| owner.allows(qp, index)));
        assert_eq!(owner.table.copies_of(Qpn(qp)), mark(qp));
    }
    assert_ne!(owner.table.words().last().unwrap().load(Relaxed), 0);
    owner.table.publish_copies(Qpn(20), None);
    assert_eq!(owner.table.copies_of(Qpn(20)), None);
}

#[test]
fn those_that_share_an_entry_take_turns() {
    let owner = Owner::full();
    for (old, new) in [((20, 10), (25, 13)), ((25, 13), (20, 10))] {
        let publish = || (owner.publish_qp(new.0), owner.table.publish_key(&grant(new.1)));
        let take_back = |(qp, index)| {
            owner.take_back(Withdrawn::Qp(Qpn(qp)));
            owner.take_back(Withdrawn::Key(key(index)));
        };
        publish();
        take_back(new);
        assert!(owner.allows(old.0, old.1) && !owner.allows(old.0, new.1));
        assert!(!owner.write(new.0, old.0, old.1, || true), "one QP passed for another");
        for _ in 0..2 {
            take_back(old);
            assert!(!owner.allows(old.0, 11) && !owner.allows(21, old.1) && owner.allows(21, 11));
        }
        publish();
        assert!(owner.allows(new.0, new.1));
    }
}

#[test]
fn a_window_of_one_qp_is_refused_to_others_and_to_a_fetch() {
    let owner = Owner::full();
    owner.take_back(Withdrawn::Key(key(10)));
    owner.table.publish_key(&Grant { is_window: true, only_qp: Some(Qpn(21)), ..grant(10) });
    assert_eq!([20, 21].map(|qp| owner.allows(qp, 10)), [false, true]);
    let fetches = |index| {
        let transfer = Transfer { direction: Direction::Fetch, ..transfer(21, 0, index) };
        owner.table.transfer_part(&owner.slot, THREAD, &transfer, 0..16, || true)
    };
    assert_eq!([10, 11].map(fetches), [false, true]);
}

#[test]
fn a_copy_that_fails_is_reported() {
    assert!(!Owner::full().write(20, 20, 10, || false));
}

#[test]
fn a_copy_after_one_that_panicked_is_waited_for() {
    let owner = Owner::full();
    catch_unwind(|| owner.write(20, 20, 10, || resume_unwind(Box::new(())))).unwrap_err();
    assert!(!owner.write(20, 20, 10, || {
        owner.table.take_back(Withdrawn::Qp(Qpn(20)), [&owner.slot], |_| false);
        owner.slot.load(SLOT_LENGTH, Relaxed) > 0
    }));
}

/// The peer is stopped just before its system call, and is seen outside the kernel at the third look.
#[test]
fn an_owner_empties_the_slot_of_a_peer_that_uses_what_it_takes_back_and_of_no_other() {
    let (key, qp) = (|index| Withdrawn::Key(key(index)), |qp| Withdrawn::Qp(Qpn(qp)));
    for (what, is_used) in [(key(10), true), (qp(20), true), (key(11), false), (qp(21), false)] {
        let (owner, mut asked) = (Owner::full(), Vec::new());
        assert!(owner.allows(20, 10));
        let copied = owner.write(20, 20, 10, || {
            owner.table.take_back(what, [&zeroed(SLOT_WORDS), &owner.slot], |thread| {
                asked.push(thread);
                asked.len() < 3
            });
            owner.slot.load(SLOT_LENGTH, Relaxed) > 0
        });
        assert_eq!((copied, asked), (!is_used, vec![THREAD; 3 * usize::from(is_used)]));
    }
    let owner = Owner::full();
    assert!(owner.allows(20, 10));
    owner.take_back(key(10));
}
