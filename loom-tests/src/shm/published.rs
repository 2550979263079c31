//! Published keys and QPs, taken back while a peer copies.

use softcm_abi::{Access, QpType};
use softcm_shm::published::Withdrawn;
use softcm_sync::Arc;
use softcm_verbs::{Grant, PdId, Psn, PublishedQp, Qpn};

use super::exposed::{ADDRESSES, Copier, Exposed, LENGTH, PEER_QP, path};
use crate::model::{Ending, Model, Search, spawn};

pub(super) const MODELS: &[Model] = &[
    Model::table("withdraw-vs-copies", withdraw_vs_copies).bounded(4),
    Model::table("republish-vs-copy", republish_vs_copy).bounded(4),
    Model::new("withdraw-vs-two-slots", 4, withdraw_vs_two_slots).bounded(3),
];

const QP: Qpn = Qpn(9);
/// They have different entries, and each is for one of the buffers.
const KEYS: [u32; 2] = [0x200, 0x300];
const FIRST: Copier = Copier { thread: 0, slot: 0 };

fn grant(key: u32, iova: u64, base: u64) -> Grant {
    let (pd, access, length) = (PdId(0), Access::REMOTE_WRITE, LENGTH.into());
    Grant { key, pd, access, is_window: false, only_qp: None, iova, base, length }
}

fn published(slots: usize) -> Arc<Exposed> {
    let exposed = Exposed::new(slots);
    let (service, pd, access) = (QpType::RC, PdId(0), Access::REMOTE_WRITE);
    let qp =
        PublishedQp { service, peer: PEER_QP, first_psn: Psn::new(0), path: path(), pd, access };
    exposed.table.publish_qp(QP, &qp);
    for (key, address) in KEYS.into_iter().zip(ADDRESSES) {
        exposed.table.publish_key(&grant(key, address, address));
    }
    exposed
}

fn write(exposed: &Exposed, copier: Copier, buffer: usize) -> bool {
    exposed.write_from_peer(copier, QP, KEYS[buffer], ADDRESSES[buffer])
}

/// Two copies go through one slot in turn. They may differ in their key, and in their thread.
fn withdraw_vs_copies(search: &mut Search) {
    let key = Withdrawn::Key(KEYS[0]);
    let cases = [(key, [0, 0]), (key, [0, 1]), (key, [1, 0]), (Withdrawn::Qp(QP), [0, 1])];
    for ((what, buffers), second_thread) in cases.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let landed = search.race((what, buffers, second_thread), move || {
            let exposed = published(1);
            let peer = spawn(&exposed, move |exposed| {
                let second = Copier { thread: second_thread, ..FIRST };
                [write(exposed, FIRST, buffers[0]), write(exposed, second, buffers[1])]
            });
            exposed.take_back(what);
            let taken_back = if what == key { 1 } else { 2 };
            exposed.buffers[..taken_back].iter().for_each(|buffer| buffer.reuse());
            peer.join()
        });
        let has_raced = landed.contains(&[true; 2]) && landed.len() > 1;
        assert!(has_raced || !cfg!(loom), "the writes went only {landed:?}");
        if (what, buffers) == (key, [1, 0]) {
            assert!(landed.iter().all(|[other, _]| *other), "another key's copy was stopped");
        }
    }
}

/// An entry is used again for other memory. A peer never acts on a mixture of old and new.
fn republish_vs_copy(search: &mut Search) {
    let [old, new] = ADDRESSES;
    // The same key as after `ibv_rereg_mr`, or the next key of the same entry.
    for key in [KEYS[0], KEYS[0] + 1] {
        let landed = search.race(key, move || {
            let exposed = published(1);
            let peer = spawn(&exposed, move |it| it.write_from_peer(FIRST, QP, key, old));
            exposed.take_back(Withdrawn::Key(KEYS[0]));
            exposed.buffers[0].reuse();
            exposed.table.publish_key(&grant(key, old, new));
            peer.join()
        });
        assert!(landed.len() == 2 || !cfg!(loom), "the write went only {landed:?}");
    }
}

/// The engine's thread and the copy helper each have a slot.
fn withdraw_vs_two_slots() -> Ending {
    let exposed = published(2);
    let peers =
        [0, 1].map(|n| spawn(&exposed, move |it| write(it, Copier { thread: n, slot: n }, 0)));
    exposed.take_back(Withdrawn::Key(KEYS[0]));
    exposed.buffers[0].reuse();
    match peers.map(|peer| peer.join()) {
        [true, true] => "both landed first",
        [true, false] => "the first slot's landed",
        [false, true] => "the second slot's landed",
        [false, false] => "both were refused",
    }
}
