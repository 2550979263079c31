//! The receiving half of a QP: its posted receives, and the order in which requests may come.

mod execute;
mod express;
mod replies;
mod unexpected;

pub(crate) use replies::report_drop;

use crate::engine::Resources;
use crate::error::require;
use crate::packet::QueryHint;
use crate::qp::Qp;
use crate::receive_queue::{Receive, ReceiveQueue};
use crate::strict_cq::Origin;
use crate::{
    Consequence, Engine, Error, Flags, Header, Host, Incident, Observation, Op, Psn, ReceiveTarget,
    RequestFailure, Result, Room, Syndrome,
};
use execute::Message;
use replies::{AtomicResults, Reply};
use softcm_abi::{EventType, QpState, QpType, WcStatus, ibv_qp_cap, ibv_sge, ibv_wc};
use std::collections::VecDeque;

pub(crate) struct Responder {
    receives: ReceiveQueue,
    /// Taken from its queue, and not yet completed.
    filling: Option<Receive>,
    /// Begun, and not yet finished.
    message: Option<Message>,
    expected: Psn,
    /// What was expected before the unreliable packets that have been dropped since.
    dropping_since: Option<Psn>,
    /// The peer's last run of copies. `None` until the peer is known to be in step.
    pub peer_run: Option<u8>,
    /// The peer has made a copy.
    pub is_touched: bool,
    messages_received: u32,
    /// The expected packet was refused or missed, and the requester has been told once.
    refused: bool,
    /// A local requester is waiting out an RNR timer.
    starved: bool,
    owes_ack: bool,
    /// COMM_EST has been raised.
    established: bool,
    /// Responses that wait for room on the route.
    replies: VecDeque<Reply>,
    /// Only a QP that takes atomics from another host has any.
    atomic_results: Option<Box<AtomicResults>>,
}

impl Responder {
    pub(crate) fn new(cap: &ibv_qp_cap) -> Self {
        Self {
            receives: ReceiveQueue::new(cap.max_recv_wr, cap.max_recv_sge),
            filling: None,
            message: None,
            expected: Psn::default(),
            dropping_since: None,
            peer_run: None,
            is_touched: false,
            messages_received: 0,
            refused: false,
            starved: false,
            owes_ack: false,
            established: false,
            replies: VecDeque::new(),
            atomic_results: None,
        }
    }

    #[inline]
    pub(crate) fn expect(&mut self, next: Psn) {
        (self.expected, self.dropping_since) = (next, None);
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.filling.is_some()
    }

    #[inline]
    pub(crate) fn has_receive(&self) -> bool {
        !self.receives.posted.is_empty()
    }

    /// One past the last packet that was carried out.
    pub(crate) fn shown_psn(&self) -> Psn {
        self.dropping_since.unwrap_or(self.expected)
    }
}

impl<H: Host> Engine<H> {
    /// Whether the queue would take this receive.
    pub fn check_recv(&mut self, queue: ReceiveTarget, list: &[ibv_sge]) -> Result<()> {
        match queue {
            ReceiveTarget::Qp(qpn) => self.qps.get_mut(qpn)?.own_receives()?.check(list),
            ReceiveTarget::Srq(id) => self.resources.srqs.get(id)?.queue.check(list),
        }
    }

    /// How many more receives the queue has room for.
    pub fn receive_room(&mut self, queue: ReceiveTarget) -> Result<Room> {
        let queue = match queue {
            ReceiveTarget::Qp(qpn) => &self.qps.get_mut(qpn)?.responder.receives,
            ReceiveTarget::Srq(id) => &self.resources.srqs.get(id)?.queue,
        };
        Ok(Room::new(queue.depth, queue.posted.len()))
    }

    /// With a `failure`, the receive completes with that status when a message comes for it.
    #[inline(always)]
    pub fn post_recv(
        &mut self,
        queue: ReceiveTarget,
        wr_id: u64,
        list: &[ibv_sge],
        failure: Option<WcStatus>,
    ) -> Result<()> {
        let qp = match queue {
            ReceiveTarget::Qp(qpn) => self.qps.get_mut(qpn)?,
            ReceiveTarget::Srq(id) => return self.post_to_srq(id, wr_id, list, failure),
        };
        qp.own_receives()?.post(wr_id, list, failure, self.resources.call_site)?;
        match qp.state {
            QpState::Err => qp.flush_receives(&mut self.resources),
            _ => _ = qp.invite_retry(&mut self.resources),
        }
        Ok(())
    }
}

impl Qp {
    #[inline(always)]
    fn own_receives(&mut self) -> Result<&mut ReceiveQueue> {
        require(self.state != QpState::Reset, Error::WrongState(self.state))?;
        require(self.srq.is_none(), Error::HasSharedQueue)?;
        Ok(&mut self.responder.receives)
    }

    #[inline(never)]
    pub(crate) fn take_request<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) {
        if self.state == QpState::Rtr && !std::mem::replace(&mut self.responder.established, true) {
            self.raise(resources, EventType::CommEst);
        }
        match self.service {
            _ if op == Op::Touch => self.take_touch(resources, header),
            _ if op == Op::Proceed => self.send_replies(resources),
            QpType::RC if header.psn != self.responder.expected => {
                self.take_out_of_order(resources, op, header, payload)
            }
            QpType::RC => self.take_reliable(resources, op, header, payload),
            _ => self.take_unreliable(resources, op, header, payload),
        }
    }

    #[inline]
    fn take_reliable<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) {
        match self.execute(resources, op, header, payload) {
            Ok(packets) => {
                (self.responder.refused, self.responder.starved) = (false, false);
                self.responder.expected = self.responder.expected.plus(packets);
                self.note_in_step(resources, header);
                if !matches!(op, Op::Send | Op::Write) {
                    if !QueryHint::from_raw(header.syndrome).is_held {
                        self.send_replies(resources);
                    }
                } else if header.has(Flags::ACK_WANTED | Flags::LAST) {
                    self.owe_ack(resources);
                }
            }
            Err(failure @ RequestFailure::Invalidate(_))
                if !self.will_overrun(resources, failure) =>
            {
                // The message itself has arrived, so its sender is told of success.
                let packets = self.packets_in(resources.card.max_message, header, payload);
                self.responder.expected = self.responder.expected.plus(packets);
                self.owe_ack(resources);
                self.pay_ack(resources);
                self.note_failure(resources, failure);
                self.fail_for(resources, failure);
            }
            Err(failure) => self.refuse(resources, failure, header),
        }
    }

    /// A QP that was used before allows copies only once a packet has come in sequence.
    #[inline]
    fn note_in_step<H: Host>(&mut self, resources: &mut Resources<H>, header: &Header) {
        if self.responder.peer_run.is_none() {
            self.responder.peer_run = Some(header.copy_run());
            self.publish(resources);
        }
    }

    /// A touch carries a syndrome only to share the failure that a rule gave the peer's request.
    #[cold]
    fn take_touch<H: Host>(&mut self, resources: &mut Resources<H>, header: &Header) {
        use Syndrome::{AccessError, InvalidRequest, OperationError};
        self.responder.is_touched = true;
        if let Some(syndrome @ (InvalidRequest | AccessError | OperationError)) =
            Syndrome::from_raw(header.syndrome)
        {
            self.refuse(resources, RequestFailure::InjectedAtPeer(syndrome), header);
        }
    }

    #[cold]
    fn refuse<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        failure: RequestFailure,
        header: &Header,
    ) {
        self.responder.refused = true;
        self.note_failure(resources, failure);
        let told =
            if self.will_overrun(resources, failure) { RequestFailure::CqOverrun } else { failure };
        match told.syndrome(self.attributes.min_rnr_timer) {
            Syndrome::Dropped => {
                self.pay_ack(resources);
                replies::turn_back(&mut resources.host, self.route, header, Syndrome::Dropped);
            }
            syndrome => self.nak(resources, syndrome, header.attempt),
        }
        match failure {
            RequestFailure::CannotFetch => {}
            RequestFailure::NoReceive => self.starve(resources),
            _ => self.fail_for(resources, failure),
        }
    }

    /// Whether the failure ends a receive whose completion will be lost. The peer then gets no answer.
    fn will_overrun<H: Host>(&self, resources: &Resources<H>, failure: RequestFailure) -> bool {
        let cq = &resources.cqs[self.recv_cq];
        self.responder.filling.is_some()
            && failure.status_of_taken_receive().is_some()
            && cq.entries.len() >= cq.capacity as usize
    }

    /// Tells the program, and enters the error state.
    fn fail_for<H: Host>(&mut self, resources: &mut Resources<H>, failure: RequestFailure) {
        match failure.status_of_taken_receive().filter(|_| self.responder.filling.is_some()) {
            Some(status) => _ = self.fail_receive_for(resources, failure, status),
            None => _ = failure.event().inspect(|event| self.raise_for(resources, failure, *event)),
        }
        self.fail(resources);
    }

    fn fail_receive_for<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        failure: RequestFailure,
        status: WcStatus,
    ) -> bool {
        if let Some(Receive { wr_id, site, .. }) = self.responder.filling {
            let (qp, consequence) = (self.number, Consequence::Receive { wr_id, site, status });
            resources.host.observe(Observation::Reported { qp, failure, consequence });
        }
        self.fail_receive(resources, status)
    }

    fn raise_for<H: Host>(
        &self,
        resources: &mut Resources<H>,
        failure: RequestFailure,
        event: EventType,
    ) {
        let (qp, consequence) = (self.number, Consequence::Event(event));
        resources.host.observe(Observation::Reported { qp, failure, consequence });
        self.raise(resources, event);
    }

    #[cold]
    fn note_failure<H: Host>(&self, resources: &mut Resources<H>, failure: RequestFailure) {
        let receive = self.responder.filling.as_ref().map(|receive| receive.site);
        resources.host.observe(Observation::RequestFailed { qp: self.number, failure, receive });
        let incident = match failure.syndrome(0) {
            _ if matches!(failure, RequestFailure::InjectedAtReceive(_)) => return,
            Syndrome::NotReady(_) => Incident::NoReceive,
            Syndrome::InvalidRequest => Incident::InvalidRequest,
            Syndrome::AccessError => Incident::AccessError,
            _ => return,
        };
        resources.host.note(self.route, incident);
    }

    #[cold]
    fn take_out_of_order<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) {
        let repeated = header.psn.is_before(self.responder.expected);
        let incident = if repeated { Incident::Duplicate } else { Incident::OutOfSequence };
        resources.host.note(self.route, incident);
        if !repeated && self.responder.refused {
            // It follows the packet that was refused, and will come again.
        } else if repeated && self.spans_expected(op, header, payload) {
            // On a wire, a packet from the middle of the message would be the one expected.
            self.refuse(resources, RequestFailure::Malformed, header);
        } else if !self.route.is_lossy() {
            // A local link loses nothing, so the two QPs were given different numbers.
            report_drop(&mut resources.host, self.route, op, header);
        } else if repeated {
            self.answer_again(resources, op, header);
        } else {
            self.responder.refused = true;
            self.nak(resources, Syndrome::OutOfSequence, header.attempt);
        }
    }

    fn spans_expected(&self, op: Op, header: &Header, payload: &[u8]) -> bool {
        let length =
            if header.has(Flags::BY_REFERENCE) { header.length } else { payload.len() as u32 };
        matches!(op, Op::Send | Op::Write)
            && !self.route.is_lossy()
            && self.responder.expected.since(header.psn) < self.summary.packets_for(length)
    }

    /// A gap or a bad packet costs the message that it is part of, and the sender is not told.
    fn take_unreliable<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) {
        let in_sequence = header.psn == self.responder.expected;
        if !in_sequence {
            resources.host.note(self.route, Incident::OutOfSequence);
        }
        if header.has(Flags::FIRST) || !in_sequence {
            self.responder.message = None;
        }
        let next = header.psn.plus(self.summary.packets_for(payload.len() as u32));
        let is_done = matches!(op, Op::Send | Op::Write)
            && (header.has(Flags::FIRST) || self.responder.message.is_some())
            && !header.has(Flags::BY_REFERENCE | Flags::INVALIDATE)
            && self.execute_unreliably(resources, op, header, payload);
        self.responder.dropping_since = (!is_done).then(|| self.responder.shown_psn());
        self.responder.expected = next;
        self.note_in_step(resources, header);
    }

    /// Returns whether the datagram was delivered. The payload starts with its GRH.
    pub(crate) fn take_datagram<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        payload: &[u8],
    ) -> bool {
        if self.service != QpType::UD || !self.is_receiving() {
            return false;
        }
        if header.key != self.attributes.qkey {
            resources.host.count(crate::PortCounter::QkeyViolations);
            return false;
        }
        let flags = header.flags & (Flags::IMMEDIATE | Flags::SOLICITED).bits()
            | (Flags::FIRST | Flags::LAST).bits();
        let header = Header { flags, mtu_and_run: 0, ..*header };
        let is_delivered = self.execute_unreliably(resources, Op::Send, &header, payload);
        if is_delivered {
            self.responder.expect(header.psn.plus(1));
        }
        is_delivered
    }

    fn execute_unreliably<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> bool {
        let Err(failure) = self.execute(resources, op, header, payload) else { return true };
        self.responder.message = None;
        self.note_failure(resources, failure);
        let is_fatal = match failure {
            RequestFailure::ReceiveTooShort { .. } => false,
            RequestFailure::CqOverrun => true,
            _ => failure.receive_status().is_some(),
        };
        if is_fatal {
            self.fail_for(resources, failure);
        } else if self.srq.is_some() {
            // A receive cannot go back to a shared queue, so it ends. The QP goes on.
            let status = match failure.syndrome(0) {
                Syndrome::AccessError => WcStatus::RemAccessErr,
                _ => WcStatus::RemInvReqErr,
            };
            if !self.fail_receive_for(resources, failure, status) {
                self.fail(resources);
            }
        } else if let Some(unused) = self.responder.filling.take() {
            self.responder.receives.posted.push_front(unused);
        }
        false
    }

    fn starve<H: Host>(&mut self, resources: &mut Resources<H>) {
        if !self.route.is_lossy()
            && resources.card.ends_rnr_waits_early
            && !std::mem::replace(&mut self.responder.starved, true)
            && let Some(srq) = self.srq
        {
            resources.srqs[srq].starved.push_back(self.number);
        }
    }

    /// A receive has been posted: a local peer need not wait out its RNR timer. Returns whether
    /// one was waiting.
    #[inline]
    pub(crate) fn invite_retry<H: Host>(&mut self, resources: &mut Resources<H>) -> bool {
        let is_waiting = self.responder.starved;
        if is_waiting {
            self.responder.starved = false;
            self.send_resume(resources);
        }
        is_waiting
    }

    /// Ends the receive being filled, if there is one. Returns false if that overran the CQ.
    fn fail_receive<H: Host>(&mut self, resources: &mut Resources<H>, status: WcStatus) -> bool {
        let Some(Receive { wr_id, .. }) = self.responder.filling.take() else { return true };
        // As on Linux, the opcode does not say that it was a receive.
        let (status, qp_num) = (status as u32, self.number.0);
        resources.complete(
            self.recv_cq,
            ibv_wc { wr_id, status, qp_num, ..ibv_wc::default() },
            false,
            || Origin::Receive,
        )
    }

    pub(crate) fn flush_receives<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.fail_receive(resources, WcStatus::WrFlushErr);
        while let Some(receive) = self.responder.receives.posted.pop_front() {
            self.responder.filling = Some(receive);
            self.fail_receive(resources, WcStatus::WrFlushErr);
        }
    }
}
