//! What lies between a post and the requester: requests that the card has not looked at yet, and
//! the slots that finished requests still hold.
//!
//! On the default card a QP passes it by, unless a fault rule has made a request late, or
//! memory is watched.

use super::express::Express;
use super::{Work, WorkFault};
use crate::engine::Resources;
use crate::qp::Qp;
use crate::strict_cq::{Origin, is_strict};
use crate::{Host, Result, Room, SendRequest};
use softcm_abi::{QpState, WrOpcode, ibv_qp_cap};
use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

pub(crate) struct Intake {
    /// How many requests may go straight to the requester. It is 0 while the intake is in use, so
    /// that the one test of a plain post covers both.
    plain_depth: u32,
    holds_slots: bool,
    waiting: VecDeque<Work>,
    /// The numbers of the waiting requests that a fault rule has made late, with their times.
    delays: VecDeque<(u64, Duration)>,
    is_in_batch: bool,
    /// From the last batch that the QP joined.
    rank: u64,
    /// Requests are numbered from 1. This is the last that was taken in.
    posted: u64,
    /// The last that has had a completion.
    signalled: Cell<u64>,
    /// The last whose completion has been polled.
    pub polled: u64,
}

impl Intake {
    pub(crate) fn new<H: Host>(resources: &Resources<H>, cap: &ibv_qp_cap) -> Self {
        Self {
            plain_depth: Self::usual_plain_depth(resources, cap),
            holds_slots: resources.card.holds_send_slots,
            waiting: VecDeque::new(),
            delays: VecDeque::new(),
            is_in_batch: false,
            rank: 0,
            posted: 0,
            signalled: Cell::new(0),
            polled: 0,
        }
    }

    fn usual_plain_depth<H: Host>(resources: &Resources<H>, cap: &ibv_qp_cap) -> u32 {
        if is_strict(&resources.card) || resources.watches_memory() { 0 } else { cap.max_send_wr }
    }

    #[inline(always)]
    pub(super) fn is_in_use(&self) -> bool {
        self.plain_depth == 0
    }
}

impl Qp {
    /// Whether a request can pass the intake by, and fits after `ahead` others.
    #[inline(always)]
    pub(super) fn has_plain_room(&self, ahead: usize) -> bool {
        self.requester.queue.len() + ahead < self.intake.plain_depth as usize
    }

    #[inline]
    pub(crate) fn unfinished(&self) -> usize {
        self.requester.queue.len() + self.intake.waiting.len()
    }

    #[inline]
    pub(super) fn send_room(&self) -> Room {
        let (intake, unfinished) = (&self.intake, self.unfinished());
        let room = Room::new(self.attributes.cap.max_send_wr, unfinished);
        if !intake.holds_slots {
            return room;
        }
        let finished = intake.posted - intake.polled - unfinished as u64;
        room.less_finished(finished as u32, intake.signalled.get() > intake.polled)
    }

    /// What a strict CQ must know of the completion of the oldest unfinished request.
    #[inline]
    pub(super) fn origin_of(&self, request: &SendRequest) -> Origin {
        use WrOpcode::{Send, SendWithImm, SendWithInv, WriteWithImm};
        // A request that was copied at once has never been in the requester's queue.
        let later = self.requester.queue.len().saturating_sub(1) + self.intake.waiting.len();
        let number = self.intake.posted.saturating_sub(later as u64);
        self.intake.signalled.set(number);
        let may_get_reply =
            matches!(request.opcode, Send | SendWithImm | SendWithInv | WriteWithImm)
                && (self.srq.is_some() || self.responder.has_receive());
        Origin::Send { number, rank: self.intake.rank, may_get_reply }
    }

    #[inline(never)]
    pub(super) fn post_to_intake<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: SendRequest,
        length: u32,
    ) -> Result<()> {
        self.send_room().check(0)?;
        self.take_in(resources, request, length, None);
        Ok(())
    }

    #[inline]
    pub(super) fn take_in<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: SendRequest,
        length: u32,
        fault: Option<WorkFault>,
    ) {
        let intake = &mut self.intake;
        intake.posted += 1;
        let fate = fault.and_then(WorkFault::fate).map(Box::new);
        let contents = resources.contents_of(&request);
        intake
            .waiting
            .push_back(Work { contents, ..Work::new(request, length, fate, resources.call_site) });
        if let Some(WorkFault::Late(delay)) = fault {
            let due = resources.host.now().saturating_add(delay);
            intake.delays.push_back((intake.posted, due));
            intake.plain_depth = 0;
            resources.remind(self.number, due);
        }
        if self.state == QpState::Err {
            self.flush_sends(resources);
        } else if !resources.card.reads_buffers_late {
            self.start_waiting(resources);
        } else if !std::mem::replace(&mut intake.is_in_batch, true) {
            intake.rank = resources.join_batch(self.number);
        }
    }

    pub(crate) fn leave_batch<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.intake.is_in_batch = false;
        self.start_waiting(resources);
    }

    /// Starts the requests that a fault rule has held back until `now`.
    pub(crate) fn start_overdue<H: Host>(&mut self, resources: &mut Resources<H>, now: Duration) {
        let delays = &mut self.intake.delays;
        let due = delays.iter().take_while(|(_, due)| *due <= now).count();
        if delays.drain(..due).count() > 0 {
            self.start_waiting(resources);
        }
    }

    /// Hands the requester every request that is not behind a delayed one.
    fn start_waiting<H: Host>(&mut self, resources: &mut Resources<H>) {
        let intake = &self.intake;
        let staying = intake.delays.front().map_or(0, |(number, _)| intake.posted + 1 - number);
        let mut is_express = !resources.watches_memory();
        while self.intake.waiting.len() as u64 > staying {
            let Some(work) = self.intake.waiting.pop_front() else { break };
            is_express &= work.fate.is_none() && !work.request.needs_response();
            match is_express
                .then(|| self.try_express(resources, &work.request, work.length))
                .flatten()
            {
                Some(Express::Complete) => {}
                Some(Express::Sent) => self.await_ack(|| work.request, work.length, work.site),
                None => {
                    is_express = false;
                    self.requester.queue.push_back(work);
                }
            }
        }
        if staying == 0 {
            self.intake.plain_depth = Intake::usual_plain_depth(resources, &self.attributes.cap);
        }
        // Only now, so that a read can see what follows it.
        if !is_express {
            self.look_at_queue(resources);
        }
    }

    /// The QP has failed, and the waiting requests are to be flushed with the others.
    pub(super) fn empty_intake(&mut self) {
        self.intake.delays.clear();
        self.requester.queue.append(&mut self.intake.waiting);
    }
}
