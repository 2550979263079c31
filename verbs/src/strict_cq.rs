//! The completions of a strict card: held back, out of order, spoiled, and the only way to free a slot.
//!
//! Each work queue's completions stay in order. A failed completion also keeps its place among all
//! others, because programs drain a CQ by waiting for a request that they know will be flushed.

use crate::choices::Budget;
use crate::engine::Resources;
use crate::{Card, CqId, Engine, Host, Observation, Qpn};
use softcm_abi::{WcFlags, WcOpcode, WcStatus, ibv_wc};
use std::collections::BTreeMap;
use std::time::Duration;

/// How long a send's completion waits to be passed by a reply.
const HOLD: Duration = Duration::from_millis(10);
/// The most completions that a new one is put ahead of.
const REACH: usize = 16;

/// Whether the card's requests and completions need more than the plain paths.
pub(crate) fn is_strict(card: &Card) -> bool {
    card.holds_send_slots || card.spoils_failed_completions || card.makes_choices()
}

/// The queue that a completion is from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// `number` counts the QP's requests. `rank` is higher for a QP that was posted to later.
    Send {
        number: u64,
        rank: u64,
        may_get_reply: bool,
    },
    Receive,
}

/// What a strict CQ knows about one of its entries.
#[derive(Clone, Copy)]
pub(crate) struct Tag {
    pub qp: Qpn,
    is_send: bool,
    /// Polling it frees the slots up to this request's. 0 frees none.
    number: u64,
    rank: u64,
}

/// Send completions that wait for a reply to pass them.
#[derive(Default)]
pub(crate) struct Holds {
    by_qp: BTreeMap<Qpn, Hold>,
    budget: Budget<120>,
}

impl Holds {
    pub(crate) fn has(&self, qp: Qpn) -> bool {
        self.by_qp.contains_key(&qp)
    }
}

struct Hold {
    cq: CqId,
    until: Duration,
    completions: Vec<(ibv_wc, Tag)>,
}

/// Only `wr_id`, `status`, `qp_num` and `vendor_err` mean anything in a failed completion.
fn spoiled(completion: &ibv_wc, is_send: bool) -> ibv_wc {
    const RUBBISH: u32 = 0x5a5a_5a5a;
    ibv_wc {
        opcode: if is_send { WcOpcode::Recv } else { WcOpcode::Send } as u32,
        byte_len: RUBBISH,
        imm_data: RUBBISH,
        src_qp: RUBBISH >> 8,
        wc_flags: (WcFlags::GRH | WcFlags::WITH_IMM).bits(),
        pkey_index: RUBBISH as u16,
        slid: RUBBISH as u16,
        sl: RUBBISH as u8,
        dlid_path_bits: RUBBISH as u8,
        ..*completion
    }
}

fn has_failed(completion: &ibv_wc) -> bool {
    completion.status != WcStatus::Success as u32
}

impl<H: Host> Engine<H> {
    /// The first `count` entries of a strict CQ have been polled.
    #[inline(never)]
    pub(crate) fn free_slots(&mut self, id: CqId, count: usize) {
        for tag in self.resources.cqs[id].tags.drain(..count).filter(|tag| tag.number > 0) {
            if let Ok(qp) = self.qps.get_mut(tag.qp) {
                qp.intake.polled = tag.number;
            }
        }
    }
}

impl<H: Host> Resources<H> {
    /// [`complete`](Self::complete), for a CQ that is strict or full.
    #[inline(never)]
    pub(crate) fn complete_with_care(
        &mut self,
        id: CqId,
        completion: &ibv_wc,
        solicited: bool,
        origin: Origin,
    ) -> bool {
        let qp = Qpn(completion.qp_num);
        if has_failed(completion) {
            self.release_all_held_for(id);
        }
        let Origin::Send { number, rank, may_get_reply } = origin else {
            self.lateness.rank += 1;
            let tag = Tag { qp, is_send: false, number: 0, rank: self.lateness.rank };
            let fitted = self.insert(id, completion, solicited, tag);
            // On another CQ the program could not tell that the reply came first, so the hold lasts.
            if self.holds.by_qp.get(&qp).is_some_and(|hold| hold.cq == id) {
                self.release_held(qp);
            }
            return fitted;
        };
        let tag = Tag { qp, is_send: true, number, rank };
        if may_get_reply && self.card.lets_replies_pass_sends && !has_failed(completion) {
            self.consider_hold(id, qp);
        }
        match self.holds.by_qp.get_mut(&qp) {
            Some(hold) => hold.completions.push((*completion, tag)),
            None => return self.insert(id, completion, solicited, tag),
        }
        true
    }

    fn insert(&mut self, id: CqId, completion: &ibv_wc, solicited: bool, tag: Tag) -> bool {
        let cq = &mut self.cqs[id];
        if cq.entries.len() >= cq.capacity as usize {
            self.overrun(id, completion);
            return false;
        }
        self.host.observe(Observation::Completed { cq: id, completion });
        let mut shown = *completion;
        let mut passed = 0;
        if has_failed(completion) {
            if self.card.spoils_failed_completions {
                shown = spoiled(completion, tag.is_send);
            }
        } else if self.card.interleaves_queues {
            let can_pass = |(earlier, its): &(&ibv_wc, &Tag)| {
                (its.qp, its.is_send) != (tag.qp, tag.is_send)
                    && (its.qp != tag.qp || self.card.lets_replies_pass_sends)
                    && its.rank < tag.rank
                    && !has_failed(earlier)
            };
            let newest_first = cq.entries.iter().rev().zip(cq.tags.iter().rev());
            passed = newest_first.take(REACH).take_while(can_pass).count();
        }
        if passed > 0 && self.choices.completion_order.takes_chance() {
            let place = cq.entries.len() - passed;
            cq.entries.insert(place, shown);
            cq.tags.insert(place, tag);
        } else {
            cq.entries.push_back(shown);
            cq.tags.push_back(tag);
        }
        if cq.announce(completion, solicited) {
            self.notify(id);
        }
        true
    }

    fn consider_hold(&mut self, cq: CqId, qp: Qpn) {
        if self.holds.by_qp.contains_key(&qp) || !self.choices.hold_send.takes_chance() {
            return;
        }
        let now = self.host.now();
        if self.holds.budget.has_time(now) {
            let until = now + HOLD;
            self.holds.by_qp.insert(qp, Hold { cq, until, completions: Vec::new() });
            self.remind(qp, until);
        }
    }

    /// Only a hold that no reply has ended has cost the program any time.
    pub(crate) fn end_overdue_hold(&mut self, qp: Qpn, now: Duration) {
        if self.holds.by_qp.get(&qp).is_some_and(|hold| hold.until <= now) {
            self.holds.budget.spend(now, HOLD);
            self.release_held(qp);
        }
    }

    #[inline(always)]
    pub(crate) fn release_held(&mut self, qp: Qpn) {
        if !self.holds.by_qp.is_empty() {
            self.end_hold(qp);
        }
    }

    fn end_hold(&mut self, qp: Qpn) {
        if let Some(Hold { cq, until, completions }) = self.holds.by_qp.remove(&qp) {
            self.cancel_reminder(qp, until);
            for (completion, tag) in completions {
                self.insert(cq, &completion, false, tag);
            }
        }
    }

    #[cold]
    fn release_all_held_for(&mut self, cq: CqId) {
        while let Some((&qp, _)) = self.holds.by_qp.iter().find(|(_, hold)| hold.cq == cq) {
            self.release_held(qp);
        }
    }

    /// The QP's send queue is gone, so the completions that it has left behind free nothing.
    pub(crate) fn forget_slots(&mut self, id: CqId, qp: Qpn) {
        let tags = self.cqs.get_mut(id).into_iter().flat_map(|cq| &mut cq.tags);
        tags.filter(|tag| tag.qp == qp).for_each(|tag| tag.number = 0);
    }
}
