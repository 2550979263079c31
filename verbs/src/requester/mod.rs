//! The sending half of a QP: its queue of work, and the completions of that work.

mod express;
mod injection;
mod pacing;
mod responses;
mod transmit;

use crate::copies::Copies;
use crate::engine::Resources;
use crate::error::{require, within};
use crate::qp::Qp;
use crate::{
    Card, Engine, Error, Host, Observation, Psn, Qpn, Result, Room, SendData, SendFailure,
    SendRequest,
};
use express::Express;
use softcm_abi::{QpState, SendFlags, WcFlags, WcStatus, WrOpcode, ibv_wc};
use std::collections::VecDeque;
use std::time::Duration;

struct Work {
    request: SendRequest,
    length: u32,
    first_psn: Psn,
    /// Zero until the work has begun and been given sequence numbers.
    packets: u32,
    /// Reported once all earlier work has completed.
    failure: Option<Box<SendFailure>>,
}

/// Why nothing is sent until the timer fires.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    ReceiverNotReady,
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
    pub copies: Copies,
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

    /// The number after the last that was sent, even while work waits to be sent again.
    pub(crate) fn furthest(&self) -> Psn {
        self.highest
    }

    /// Whether all work that has begun has completed.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.queue.front().is_none_or(|work| work.packets == 0)
    }
}

impl<H: Host> Engine<H> {
    pub fn post_send(&mut self, qpn: Qpn, request: SendRequest) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let length = qp.check_send(&self.resources.card, &request, 0)?;
        qp.queue_send(&mut self.resources, request, length);
        Ok(())
    }

    /// As [`post_send`](Self::post_send), for a request that is cheaper to build again than to move.
    #[inline(always)]
    pub fn post_built(&mut self, qpn: Qpn, build: impl Fn() -> SendRequest) -> Result<()> {
        let (qp, resources, request) = (self.qps.get_mut(qpn)?, &mut self.resources, build());
        let length = qp.check_send(&resources.card, &request, 0)?;
        match qp.try_express(resources, &request, length) {
            Some(Express::Complete) => {}
            Some(Express::Sent) => qp.await_ack(build, length),
            None => qp.queue_behind(resources, build(), length, None),
        }
        Ok(())
    }

    /// How many more requests the send queue has room for.
    pub fn send_room(&mut self, qpn: Qpn) -> Result<Room> {
        let qp = self.qps.get_mut(qpn)?;
        Ok(Room::new(qp.attributes.cap.max_send_wr, qp.requester.queue.len()))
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
    /// Returns the message's length. `ahead` requests will be queued before this one.
    #[inline(always)]
    fn check_send(&self, card: &Card, request: &SendRequest, ahead: usize) -> Result<u32> {
        let cap = &self.attributes.cap;
        require(
            matches!(self.state, QpState::Rts | QpState::Sqd | QpState::Err),
            Error::WrongState(self.state),
        )?;
        match &request.data {
            SendData::One(_) => within("num_sge", 1u32, 0..=cap.max_send_sge),
            SendData::Registered(list) => within("num_sge", list.len(), 0..=cap.max_send_sge),
            SendData::Inline(bytes) => {
                within("the inline length", bytes.len(), 0..=cap.max_inline_data)
            }
        }?;
        let (opcode, service, depth) = (request.opcode, self.service, cap.max_send_wr);
        require(request.suits(service), Error::UnsuitableRequest { opcode, service })?;
        let length = within("the message's length", request.length(), 0..=card.max_message)?;
        require(self.requester.queue.len() + ahead < depth as usize, Error::QueueFull { depth })?;
        Ok(length)
    }

    fn queue_send<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: SendRequest,
        length: u32,
    ) {
        match self.try_express(resources, &request, length) {
            Some(Express::Complete) => {}
            Some(Express::Sent) => self.await_ack(|| request, length),
            None => self.queue_behind(resources, request, length, None),
        }
    }

    /// The request has gone as one packet.
    #[inline(always)]
    fn await_ack(&mut self, build: impl FnOnce() -> SendRequest, length: u32) {
        let (packets, requester) = (self.summary.packets_for(length), &mut self.requester);
        let first_psn = requester.next;
        let work = || Work { request: build(), length, first_psn, packets, failure: None };
        // A place is made first, so that the work is written once and never moved.
        requester.queue.extend(std::iter::once_with(work));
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
        failure: Option<Box<SendFailure>>,
    ) {
        let work = Work { request, length, first_psn: Psn::default(), packets: 0, failure };
        self.requester.queue.push_back(work);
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

    /// Errors are reported even if the work was not signalled.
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
            resources.complete(self.send_cq, completion, false);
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
            let (qp, wr_id) = (self.number, work.request.wr_id);
            resources.host.observe(Observation::SendFailed { qp, wr_id, failure });
            self.complete_oldest(resources, failure.status());
        }
    }

    pub(crate) fn flush_sends<H: Host>(&mut self, resources: &mut Resources<H>) {
        while !self.requester.queue.is_empty() {
            self.complete_oldest_with(resources, SendFailure::Flushed);
        }
    }
}
