//! The sending half of a QP: its queue of work, and the completions of that work.

mod express;
mod injection;
mod intake;
mod pacing;
mod passing;
mod pipeline;
mod responses;
mod transmit;

pub use injection::WorkFault;
pub(crate) use intake::Intake;

use crate::copies::Copies;
use crate::engine::Resources;
use crate::error::{require, within};
use crate::hot_path::{push_in_place, rarely};
use crate::qp::Qp;
use crate::watch::Contents;
use crate::{
    CallSite, Card, Engine, Error, Host, Observation, PlainRequest, Posted, Psn, Qpn, Result, Room,
    SendData, SendFailure, SendRequest,
};
use express::Express;
use injection::{Fate, LateAcks};
use softcm_abi::{QpState, SendFlags, WcFlags, WcStatus, WrOpcode, ibv_wc};
use std::collections::VecDeque;
use std::time::Duration;

struct Work {
    request: SendRequest,
    length: u32,
    first_psn: Psn,
    /// Zero until the work has begun and been given sequence numbers.
    packets: u32,
    fate: Option<Box<Fate>>,
    site: CallSite,
    contents: Option<Contents>,
}

impl Work {
    #[inline(always)]
    fn new(request: SendRequest, length: u32, fate: Option<Box<Fate>>, site: CallSite) -> Self {
        Self { request, length, first_psn: Psn::default(), packets: 0, fate, site, contents: None }
    }

    fn posted(&self) -> Posted<'_> {
        Posted { request: &self.request, site: self.site }
    }
}

/// Why nothing is sent until the timer fires.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// With the code of the RNR timer.
    ReceiverNotReady(u8),
    Dropped,
}

/// Sequence numbers run `unacked <= next <= highest`; `next` falls behind after a rewind.
#[derive(Default)]
pub(crate) struct Requester {
    queue: VecDeque<Work>,
    /// The index of the work that `next` belongs to.
    cursor: usize,
    unacked: Psn,
    next: Psn,
    /// One past the last number ever sent.
    highest: Psn,
    /// One past the last number of each read or atomic in flight.
    awaited: VecDeque<Psn>,
    /// How many of those have been asked for since the last rewind.
    asked: usize,
    /// The most packets that may be unacknowledged.
    window: u32,
    /// This QP's part of what is unacknowledged to its host.
    charged: u32,
    /// How long a remote peer is known to have acknowledged nothing.
    silence: Duration,
    pause: Option<Pause>,
    retries: u8,
    rnr_retries: u8,
    attempt: u8,
    /// Something was acknowledged since the timer was set.
    progressed: bool,
    /// Nothing was acknowledged since the last rewind.
    recovering: bool,
    /// The peer cannot fetch from this process.
    by_value_only: bool,
    /// It is an RC QP that has started, and no acknowledgement is to be late.
    pub hears_at_once: bool,
    late_acks: Option<Box<LateAcks>>,
    /// Reads have been sent whose answers wait for an [`Op::Proceed`](crate::Op::Proceed).
    holds_reads: bool,
    pub copies: Copies,
    pipeline: pipeline::Pipeline,
    pub announce_drained: bool,
    pub deadline: Option<Duration>,
}

impl Requester {
    pub(crate) fn start(&mut self, first: Psn) {
        self.skip_to(first);
        self.window = pacing::LOCAL_WINDOW;
    }

    /// Nothing may be in flight.
    #[inline(always)]
    pub(crate) fn skip_to(&mut self, next: Psn) {
        (self.unacked, self.next, self.highest) = (next, next, next);
    }

    #[inline(always)]
    pub(crate) fn next(&self) -> Psn {
        self.next
    }

    /// Whether all work that has begun has completed.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.front().is_none_or(|work| work.packets == 0)
    }
}

impl<H: Host> Engine<H> {
    #[inline(always)]
    pub fn post_send(&mut self, qpn: Qpn, request: SendRequest) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let length = qp.check_send(&self.resources.card, &request, 0)?;
        qp.queue_send(&mut self.resources, request, length);
        Ok(())
    }

    /// As [`post_send`](Self::post_send), and faster.
    #[inline(always)]
    pub fn post_plain(&mut self, qpn: Qpn, plain: PlainRequest) -> Result<()> {
        match plain.opcode {
            // Sends get code of their own, with no test of the opcode left in it.
            WrOpcode::Send => {
                self.post_inlined(qpn, PlainRequest { opcode: WrOpcode::Send, ..plain })
            }
            _ => self.post_inlined(qpn, plain),
        }
    }

    #[inline(always)]
    fn post_inlined(&mut self, qpn: Qpn, plain: PlainRequest) -> Result<()> {
        let (qp, resources) = (self.qps.get_mut(qpn)?, &mut self.resources);
        let request = SendRequest::from(plain);
        let length = qp.check_request(&resources.card, &request)?;
        if !qp.has_plain_room(0) {
            rarely();
            return qp.post_to_intake(resources, plain.into(), length);
        }
        match qp.try_express(resources, &request, length) {
            Some(Express::Complete) => {}
            Some(Express::Sent) => qp.await_ack(|| plain.into(), length, resources.call_site),
            None => {
                rarely();
                qp.queue_behind(resources, plain.into(), length, None)
            }
        }
        Ok(())
    }

    /// How many more requests the send queue has room for.
    pub fn send_room(&mut self, qpn: Qpn) -> Result<Room> {
        let qp = self.qps.get_mut(qpn)?;
        Ok(qp.send_room())
    }

    /// Whether the QP would take all of these requests.
    pub fn check_sends(&mut self, qpn: Qpn, requests: &[SendRequest]) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let mut numbered = requests.iter().enumerate();
        numbered.try_for_each(|(ahead, request)| {
            qp.check_send(&self.resources.card, request, ahead).map(drop)
        })
    }

    /// Posts every request, or none.
    pub fn post_sends(&mut self, qpn: Qpn, requests: &mut Vec<SendRequest>) -> Result<()> {
        self.check_sends(qpn, requests)?;
        let qp = self.qps.get_mut(qpn)?;
        for request in requests.drain(..) {
            let length = request.length() as u32;
            qp.queue_send(&mut self.resources, request, length);
        }
        Ok(())
    }
}

impl Qp {
    /// The number after the last that was sent, even while work waits to be sent again. A card
    /// would also have sent the work that is kept back here because no answer will come.
    pub(crate) fn furthest_sent(&self) -> Psn {
        let Requester { queue, highest, pause, .. } = &self.requester;
        let Some(oldest) = queue.front().filter(|_| *pause == Some(Pause::Dropped)) else {
            return *highest;
        };
        let (mut end, mut queries) = (oldest.first_psn, 0);
        for Work { request, length, first_psn, packets, .. } in queue {
            // A read that waits for its turn has its numbers already.
            let is_unsent = *packets == 0 || first_psn == highest;
            let is_local = matches!(request.opcode, WrOpcode::BindMw | WrOpcode::LocalInv);
            let is_fenced = request.flags.contains(SendFlags::FENCE) && queries > 0;
            let is_too_deep = request.needs_response() && queries >= self.attributes.max_rd_atomic;
            if is_unsent && (is_local || is_fenced || is_too_deep || self.state != QpState::Rts) {
                break;
            }
            queries += u8::from(request.needs_response());
            end = end.plus(if *packets > 0 { *packets } else { self.summary.packets_for(*length) });
        }
        if highest.is_before(end) { end } else { *highest }
    }

    /// Returns the message's length. `ahead` requests will be queued before this one.
    #[inline(always)]
    fn check_send(&self, card: &Card, request: &SendRequest, ahead: usize) -> Result<u32> {
        let length = self.check_request(card, request)?;
        if !self.has_plain_room(ahead) {
            rarely();
            self.send_room().check(ahead)?;
        }
        Ok(length)
    }

    /// Checks all but the room in the queue, and returns the message's length.
    #[inline(always)]
    fn check_request(&self, card: &Card, request: &SendRequest) -> Result<u32> {
        let cap = &self.attributes.cap;
        require(
            matches!(self.state, QpState::Rts | QpState::Sqd | QpState::Err),
            Error::WrongState(self.state),
        )?;
        match &request.data {
            SendData::One(_) => within("num_sge", 1u32, 0..=cap.max_send_sge),
            SendData::Registered(list) if request.opcode == WrOpcode::Read => {
                within("num_sge", list.len(), 0..=cap.max_send_sge.min(card.max_read_sge))
            }
            SendData::Registered(list) => within("num_sge", list.len(), 0..=cap.max_send_sge),
            SendData::Inline(bytes) => {
                within("the inline length", bytes.len(), 0..=cap.max_inline_data)
            }
        }?;
        let (opcode, service) = (request.opcode, self.service);
        require(request.suits(service), Error::UnsuitableRequest { opcode, service })?;
        let (length, limit) = (request.length(), card.max_message);
        require(length <= limit.into(), Error::TooLong { length, limit })?;
        Ok(length as u32)
    }

    #[inline(always)]
    fn queue_send<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: SendRequest,
        length: u32,
    ) {
        if self.intake.is_in_use() {
            rarely();
            return self.take_in(resources, request, length, None);
        }
        match self.try_express(resources, &request, length) {
            Some(Express::Complete) => {}
            Some(Express::Sent) => self.await_ack(|| request, length, resources.call_site),
            None => self.queue_behind(resources, request, length, None),
        }
    }

    /// The request has gone as one packet.
    #[inline(always)]
    fn await_ack(&mut self, build: impl FnOnce() -> SendRequest, length: u32, site: CallSite) {
        let (packets, requester) = (self.summary.packets_for(length), &mut self.requester);
        let first_psn = requester.next;
        let work = || Work {
            request: build(),
            length,
            first_psn,
            packets,
            fate: None,
            site,
            contents: None,
        };
        push_in_place(&mut requester.queue, work);
        requester.cursor += 1;
        (requester.next, requester.highest) = (first_psn.plus(packets), first_psn.plus(packets));
        requester.copies.is_untold = false;
    }

    #[inline(never)]
    fn queue_behind<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: SendRequest,
        length: u32,
        fate: Option<Box<Fate>>,
    ) {
        self.requester.queue.push_back(Work::new(request, length, fate, resources.call_site));
        self.look_at_queue(resources);
    }

    /// New work has been added.
    #[inline(always)]
    fn look_at_queue<H: Host>(&mut self, resources: &mut Resources<H>) {
        match self.state {
            QpState::Err => self.flush_sends(resources),
            _ => {
                // A card sends new work although earlier work is unanswered, and the peer's reply
                // brings a retry. With no timer, nothing else would.
                if self.requester.pause == Some(Pause::Dropped) && self.attributes.timeout == 0 {
                    self.requester.pause = None;
                }
                self.transmit(resources)
            }
        }
    }

    /// The request is the oldest that is unfinished. Errors are reported even if it was not signalled.
    #[inline(always)]
    fn report<H: Host>(
        &self,
        resources: &mut Resources<H>,
        request: &SendRequest,
        length: u32,
        status: WcStatus,
    ) {
        if status != WcStatus::Success
            || self.signal_all
            || request.flags.contains(SendFlags::SIGNALED)
        {
            let mut completion = ibv_wc {
                wr_id: request.wr_id,
                status: status as u32,
                qp_num: self.number.0,
                ..ibv_wc::default()
            };
            // No other field of a failed completion means anything, and Linux leaves them zero.
            if status == WcStatus::Success {
                completion.opcode = request.completion_opcode() as u32;
                completion.byte_len = length;
                if matches!(request.opcode, WrOpcode::SendWithImm | WrOpcode::WriteWithImm) {
                    completion.wc_flags = WcFlags::WITH_IMM.bits();
                }
            }
            resources.complete(self.send_cq, completion, false, || self.origin_of(request));
        }
    }

    #[inline(always)]
    fn complete_oldest<H: Host>(&mut self, resources: &mut Resources<H>, status: WcStatus) {
        let Some(work) = self.requester.queue.front() else { return };
        self.report(resources, &work.request, work.length, status);
        self.requester.queue.pop_front();
        self.requester.cursor = self.requester.cursor.saturating_sub(1);
    }

    #[cold]
    fn fail_oldest<H: Host>(&mut self, resources: &mut Resources<H>, failure: SendFailure) {
        self.withdraw(resources);
        self.complete_oldest_with(resources, failure);
        self.fail(resources);
    }

    fn complete_oldest_with<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        failure: SendFailure,
    ) {
        if let Some(work) = self.requester.queue.front() {
            let (qp, work) = (self.number, work.posted());
            resources.host.observe(Observation::SendFailed { qp, work, failure });
            self.complete_oldest(resources, failure.status());
        }
    }

    pub(crate) fn flush_sends<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.empty_intake();
        while !self.requester.queue.is_empty() {
            self.complete_oldest_with(resources, SendFailure::Flushed);
        }
    }
}
