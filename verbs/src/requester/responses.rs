//! Acknowledgements, responses and time-outs: completing work, or sending it again.

use super::pacing::Silence;
use super::{Pause, Requester, Work};
use crate::engine::Resources;
use crate::hot_path::rarely;
use crate::qp::Qp;
use crate::timers::{ack_timeout, rnr_delay};
use crate::watch::Use;
use crate::{Header, Host, Incident, Observation, Op, Psn, SendFailure, Syndrome, User};
use softcm_abi::{Access, QpState, QpType, SendFlags, WcStatus, WrOpcode};
use std::time::Duration;

/// On Linux a larger count comes down to this, and stays there.
const RETRY_FOR_EVER: u8 = 7;

impl Requester {
    #[inline]
    pub(super) fn is_in_flight(&self, psn: Psn) -> bool {
        psn.since(self.unacked) < self.highest.since(self.unacked)
    }

    /// Everything before `psn` has arrived.
    #[inline]
    fn progress_to(&mut self, psn: Psn) {
        if self.next.is_before(psn) {
            self.next = psn;
        }
        self.unacked = psn;
        (self.retries, self.rnr_retries) = (0, 0);
        (self.progressed, self.recovering) = (true, false);
    }

    /// Forgets the oldest work before `end`, for as long as it needs no completion and no response.
    #[inline(never)]
    fn forget_unsignalled(&mut self, end: Psn) {
        let (mut reached, mut count) = (self.unacked, 0);
        for Work { request, first_psn, packets, .. } in &self.queue {
            let (remaining, work_end) = (end.since(reached), first_psn.plus(*packets));
            let is_over = remaining > 0 && remaining >= work_end.since(reached);
            if !is_over || request.flags.contains(SendFlags::SIGNALED) || request.needs_response() {
                break;
            }
            (reached, count) = (work_end, count + 1);
        }
        self.progress_to(reached);
        (0..count).for_each(|_| _ = self.queue.pop_front());
        self.cursor = self.cursor.saturating_sub(count);
    }

    fn rewind(&mut self) {
        (self.cursor, self.next, self.asked) = (0, self.unacked, 0);
        self.attempt = self.attempt.wrapping_add(1);
        self.recovering = true;
    }
}

impl Qp {
    #[inline(never)]
    pub(crate) fn take_response<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) {
        if !self.requester.hears_at_once && !self.hears_now(resources, op, header, payload) {
            return;
        }
        match op {
            Op::Resume => self.resume_early(resources),
            _ if !self.requester.is_in_flight(header.psn) => {
                return resources.host.note(self.route, Incident::StrayResponse);
            }
            Op::Ack => match Syndrome::from_raw(header.syndrome) {
                Some(Syndrome::Ack) => self.acknowledge(resources, header.psn.plus(1)),
                Some(refusal)
                    if self.route.is_lossy() || header.attempt == self.requester.attempt =>
                {
                    self.take_refusal(resources, refusal, header.psn);
                }
                _ => return,
            },
            _ => self.take_data(resources, op, header, payload),
        }
        self.transmit(resources);
    }

    /// Completes the work before `end`, which is in flight or just past it.
    #[inline]
    pub(super) fn acknowledge<H: Host>(&mut self, resources: &mut Resources<H>, end: Psn) {
        while let remaining @ 1.. = end.since(self.requester.unacked)
            && let Some(work) = self.requester.queue.front()
        {
            if work.request.needs_response() {
                // The responder is past this request, so its response was lost.
                rarely();
                if !self.requester.recovering {
                    self.retry(resources);
                }
                return;
            }
            let work_end = work.first_psn.plus(work.packets);
            if remaining < work_end.since(self.requester.unacked) {
                rarely();
                return self.requester.progress_to(end);
            }
            if !self.signal_all && !work.request.flags.contains(SendFlags::SIGNALED) {
                self.requester.forget_unsignalled(end);
                continue;
            }
            self.requester.progress_to(work_end);
            self.complete_oldest(resources, WcStatus::Success);
        }
    }

    /// Acknowledges what precedes `psn`, and returns whether that left it the oldest in flight.
    fn reaches<H: Host>(&mut self, resources: &mut Resources<H>, psn: Psn) -> bool {
        self.acknowledge(resources, psn);
        psn.since(self.requester.unacked) == 0 && self.state != QpState::Err
    }

    fn take_data<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) {
        if self.reaches(resources, header.psn)
            && let Err(failure) = self.store_response(resources, op, header, payload)
        {
            self.fail_oldest(resources, failure);
        }
    }

    fn store_response<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), SendFailure> {
        let work = self.requester.queue.front().ok_or(SendFailure::BadResponse)?;
        let index = self.requester.unacked.since(work.first_psn);
        let own = self.summary.mtu;
        if let Some(peer) = header.sender_mtu()
            && !self.summary.cuts_alike(peer, work.length)
        {
            return Err(SendFailure::MtuMismatch { own, peer });
        }
        let offset = index * own.bytes();
        let length = match (work.request.opcode, op) {
            (WrOpcode::Read, Op::ReadResponse) => {
                let piece_end = self.requester.awaited.front().ok_or(SendFailure::BadResponse)?;
                let left_of_piece =
                    piece_end.since(self.requester.unacked).saturating_mul(own.bytes());
                self.segment.min(work.length - offset).min(left_of_piece)
            }
            (WrOpcode::CompareSwap | WrOpcode::FetchAdd, Op::AtomicResponse) => 8,
            (WrOpcode::AtomicWrite | WrOpcode::Flush, Op::ReadResponse) => 0,
            _ => return Err(SendFailure::BadResponse),
        };
        if payload.len() != length as usize {
            return Err(SendFailure::BadResponse);
        }
        let spans = resources.keys.resolve(
            self.claim(Access::LOCAL_WRITE),
            work.request.list(),
            offset,
            length,
        );
        if resources.watches_memory() {
            resources.watch_list(
                self.number,
                work.request.list(),
                User::Send(work.posted()),
                Use::Write,
            );
        }
        resources.scatter(&spans?, payload).map_err(|_| SendFailure::Unmapped)?;

        let packets = self.summary.packets_for(length);
        let finished = index + packets == work.packets;
        let reached = self.requester.unacked.plus(packets);
        self.requester.progress_to(reached);
        if self.requester.awaited.front() == Some(&reached) {
            self.requester.awaited.pop_front();
            self.requester.asked = self.requester.asked.saturating_sub(1);
        }
        if finished {
            self.complete_oldest(resources, WcStatus::Success);
        }
        Ok(())
    }

    #[cold]
    fn take_refusal<H: Host>(&mut self, resources: &mut Resources<H>, refusal: Syndrome, psn: Psn) {
        let local = !self.route.is_lossy();
        match refusal {
            Syndrome::NotReady(_) => resources.host.count(crate::PortCounter::ReceivedRnrNaks),
            Syndrome::OutOfSequence => {
                resources.host.count(crate::PortCounter::ReceivedSequenceNaks)
            }
            _ => {}
        }
        match refusal {
            Syndrome::Dropped if local => self.lose_outstanding(resources),
            _ if !self.reaches(resources, psn) || self.requester.pause.is_some() => {}
            Syndrome::NotReady(timer) => self.wait_for_receiver(resources, timer),
            Syndrome::OutOfSequence => self.retry(resources),
            Syndrome::InvalidRequest => self.fail_oldest(resources, SendFailure::PeerFoundInvalid),
            Syndrome::AccessError => self.fail_oldest(resources, SendFailure::PeerRefusedAccess),
            Syndrome::OperationError => self.fail_oldest(resources, SendFailure::PeerFailed),
            Syndrome::SendByValue if local => {
                self.requester.by_value_only = true;
                self.requester.rewind();
            }
            Syndrome::Ack | Syndrome::Dropped | Syndrome::SendByValue => {}
        }
    }

    fn wait_for_receiver<H: Host>(&mut self, resources: &mut Resources<H>, timer: u8) {
        let requester = &mut self.requester;
        if self.attributes.rnr_retry < RETRY_FOR_EVER {
            if requester.rnr_retries >= self.attributes.rnr_retry {
                return self.fail_oldest(resources, SendFailure::NoReceive);
            }
            requester.rnr_retries += 1;
        }
        (requester.retries, requester.silence) = (0, Duration::ZERO);
        requester.rewind();
        requester.pause = Some(Pause::ReceiverNotReady(timer));
        resources.set_timer(self.number, &mut requester.deadline, Some(rnr_delay(timer)));
    }

    /// An invited retry is free: another QP of a shared queue may take the receive first.
    fn resume_early<H: Host>(&mut self, resources: &mut Resources<H>) {
        let requester = &mut self.requester;
        if let Some(Pause::ReceiverNotReady(_)) = requester.pause {
            requester.pause = None;
            requester.rnr_retries = requester.rnr_retries.saturating_sub(1);
            resources.set_timer(self.number, &mut requester.deadline, None);
        }
    }

    /// No answer will come. Waits as long as a card would before it tries again.
    pub(crate) fn lose_outstanding<H: Host>(&mut self, resources: &mut Resources<H>) {
        let requester = &mut self.requester;
        if self.service == QpType::RC && requester.pause.is_none() && !requester.is_idle() {
            requester.rewind();
            requester.pause = Some(Pause::Dropped);
            let wait = ack_timeout(self.attributes.timeout);
            let wait = wait.map(|wait| wait / resources.host.time_scale());
            resources.set_timer(self.number, &mut requester.deadline, wait);
        }
    }

    fn retry<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.requester.retries >= self.attributes.retry_cnt {
            return self.fail_oldest(resources, self.why_unanswered());
        }
        self.requester.retries += 1;
        self.go_back(resources);
    }

    fn go_back<H: Host>(&mut self, resources: &mut Resources<H>) {
        resources.host.note(self.route, Incident::Retransmission);
        self.requester.rewind();
        resources.set_timer(self.number, &mut self.requester.deadline, None);
    }

    /// An acknowledgement does not move the timer, so it may fire with nothing amiss.
    pub(crate) fn time_out<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.requester.deadline = None;
        match self.requester.pause.take() {
            Some(Pause::ReceiverNotReady(timer)) => {
                if let Some(work) = self.requester.queue.front().map(Work::posted) {
                    let (qp, psn, delay) = (self.number, self.requester.unacked, rnr_delay(timer));
                    resources.host.observe(Observation::RnrWaited { qp, work, psn, timer, delay });
                }
            }
            None if self.requester.progressed
                || self.requester.is_idle()
                || self.service != QpType::RC => {}
            Some(Pause::Dropped) => self.retry(resources),
            // Only then may the wait be shortened, since a peer that is slow must not time out.
            None if resources.host.time_scale() > 1 && resources.host.is_severed(self.route) => {
                self.lose_outstanding(resources);
            }
            None => match self.lengthen_silence() {
                Silence::Brief => self.go_back(resources),
                Silence::TimedOut => self.retry(resources),
            },
        }
        self.transmit(resources);
    }
}
