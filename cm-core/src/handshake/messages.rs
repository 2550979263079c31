//! The transitions that the peer's messages cause.

use softcm_wire::cm::{
    CommId, Drep, Dreq, Mad, Message, Mra, RejectReason, Rep, Req, SidrRep, SidrReq, SidrStatus,
    Subject, Transport,
};

use super::calls::{rejection, with_guid_if_timeout};
use super::{Handshake, Signal, State, Step, Terms, Timer, timing};
use crate::ReadLimits;

impl Handshake {
    /// Starts the passive side. Its QP needs `receive_psn` before the reply is sent.
    pub fn requested(
        local_id: CommId,
        local_guid: u64,
        receive_psn: u32,
        transaction_id: u64,
        request: &Req,
    ) -> Self {
        let theirs = ReadLimits {
            responder_resources: request.responder_resources,
            initiator_depth: request.initiator_depth,
        };
        Self {
            state: State::ReqRcvd,
            terms: Terms {
                transport: request.transport,
                local_id,
                remote_id: request.local_id,
                local_guid,
                remote_guid: request.ca_guid,
                remote_qp: request.qp_num,
                send_psn: request.starting_psn,
                receive_psn,
                limits: theirs.swapped(),
                retry_count: request.retry_count,
                rnr_retry_count: request.rnr_retry_count,
                mtu: request.path_mtu,
                ack_timeout: request.path.ack_timeout,
                ..Terms::default()
            },
            transaction_id,
            answer_wait: timing::wait(request.local_response_timeout),
            max_retries: request.max_cm_retries,
            unanswered: None,
        }
    }

    /// Starts the passive side of a service lookup.
    pub fn looked_up(local_id: CommId, transaction_id: u64, request: &SidrReq) -> Self {
        let terms = Terms { local_id, remote_id: request.request_id, ..Terms::default() };
        Self::for_service(State::SidrReqRcvd, terms, transaction_id)
    }

    /// Whether the names in `message` are this handshake's.
    pub fn is_addressed_by(&self, message: &Message) -> bool {
        let Terms { local_id, remote_id, .. } = self.terms;
        let to_us = message.receiver() == Some(local_id);
        let from_peer = message.sender() == Some(remote_id);
        let before_reply = remote_id == CommId(0);
        match message {
            Message::Req(_) | Message::SidrReq(_) => from_peer && !self.state.is_over(),
            Message::Rej(rej) if rej.reason == RejectReason::TIMEOUT => {
                from_peer && !self.state.is_over()
            }
            Message::Rej(rej) if rej.subject == Subject::REQ => to_us && before_reply,
            Message::Mra(mra) if mra.subject == Subject::REQ => to_us && before_reply,
            Message::Rep(_) => to_us && (before_reply || from_peer),
            Message::SidrRep(_) => to_us,
            _ => to_us && from_peer,
        }
    }

    /// The QP that `reply` would connect us to, if it is the first answer to our request.
    pub fn offered_qp(&self, reply: &Rep) -> Option<u32> {
        matches!(self.state, State::ReqSent | State::MraReqRcvd).then_some(
            if self.terms.transport == Transport::Xrc { reply.eec_num } else { reply.qp_num },
        )
    }

    /// Takes a message that [is addressed to](Self::is_addressed_by) this handshake.
    pub fn receive(&mut self, mad: &Mad) -> Step {
        use State::*;
        let answer = |message: Message| Step::default().sending(mad.transaction_id, message);
        match (self.state, &mad.message) {
            (ReqSent | MraReqRcvd, Message::Rep(reply)) => self.take_reply(reply),
            (RepSent | MraRepRcvd, Message::Rtu(_)) => {
                self.enter(Established).signalling(Signal::Established)
            }
            (SidrReqSent, Message::SidrRep(_)) => {
                self.enter(Idle).signalling(Signal::ServiceAnswered)
            }

            // A duplicate shows that the peer is still waiting, or that our RTU was lost.
            (ReqRcvd, Message::Req(_)) => answer(self.mra(Subject::REQ).into()),
            (RepRcvd, Message::Rep(_)) => answer(self.mra(Subject::REP).into()),
            (Established, Message::Rep(_)) if self.terms.is_active => answer(self.rtu().into()),
            (ReqSent, Message::Mra(mra)) if mra.subject == Subject::REQ => {
                self.wait_longer(MraReqRcvd, mra)
            }
            (RepSent, Message::Mra(mra)) if mra.subject == Subject::REP => {
                self.wait_longer(MraRepRcvd, mra)
            }

            (ReqSent | MraReqRcvd | ReqRcvd | RepSent | MraRepRcvd, Message::Rej(rej)) => {
                let stale = rej.reason == RejectReason::STALE_CONNECTION;
                self.enter(if stale { Timewait } else { Idle }).signalling(Signal::Rejected)
            }
            // A rejection counts even after the reply, and after our RTU.
            (RepRcvd | Established | DreqSent, Message::Rej(_)) => {
                self.enter(Timewait).signalling(Signal::Rejected)
            }

            (_, Message::Dreq(request)) if request.remote_qp_num != self.terms.local_qp => {
                Step::default()
            }
            // The RTU may have been lost, or the two requests may have crossed.
            (RepSent | MraRepRcvd | Established | DreqSent, Message::Dreq(_)) => {
                self.transaction_id = mad.transaction_id;
                self.enter(DreqRcvd).signalling(Signal::Disconnected { timed_out: false })
            }
            // Our DREP was lost.
            (Timewait, Message::Dreq(_)) => answer(self.drep().into()),
            (DreqSent | DreqRcvd, Message::Drep(_)) => {
                self.enter(Timewait).signalling(Signal::Disconnected { timed_out: false })
            }

            _ => Step::default(),
        }
    }

    fn take_reply(&mut self, reply: &Rep) -> Step {
        let remote_qp = self.offered_qp(reply).unwrap_or_default();
        let theirs = ReadLimits {
            responder_resources: reply.responder_resources,
            initiator_depth: reply.initiator_depth,
        };
        let terms = &mut self.terms;
        terms.remote_id = reply.local_id;
        terms.remote_guid = reply.ca_guid;
        terms.remote_qp = remote_qp;
        terms.send_psn = reply.starting_psn;
        terms.limits = theirs.swapped();
        terms.rnr_retry_count = reply.rnr_retry_count;
        terms.ack_timeout = timing::ack_timeout(reply.target_ack_delay, terms.ack_timeout - 1);
        self.enter(State::RepRcvd).signalling(Signal::Replied)
    }

    fn wait_longer(&mut self, state: State, mra: &Mra) -> Step {
        let wait = timing::wait(mra.service_timeout) + timing::wait(self.terms.ack_timeout);
        self.state = state;
        if let Some(unanswered) = &mut self.unanswered {
            unanswered.wait = wait;
        }
        Step { timer: Timer::Start(wait), ..Step::default() }
    }

    fn mra(&self, subject: Subject) -> Mra {
        let Terms { local_id, remote_id, .. } = self.terms;
        let service_timeout = timing::SERVICE_TIMEOUT;
        Mra { local_id, remote_id, subject, service_timeout, ..Mra::default() }
    }

    /// What Linux would send for the peer if its process died now, with all our messages read.
    pub fn message_for_dead_peer(&self) -> Option<Mad> {
        // The message is the peer's, so the local and remote communication ids swap.
        let Terms { local_id: remote_id, remote_id: local_id, .. } = self.terms;
        let reject = |subject, reason| {
            let rejection = rejection(local_id, remote_id, subject, reason);
            with_guid_if_timeout(rejection, self.terms.remote_guid).into()
        };
        let message: Message = match self.state {
            State::ReqSent | State::MraReqRcvd => reject(Subject::REQ, RejectReason::CONSUMER),
            State::ReqRcvd => reject(Subject::OTHER, RejectReason::TIMEOUT),
            State::RepSent | State::MraRepRcvd => reject(Subject::REP, RejectReason::CONSUMER),
            State::RepRcvd => reject(Subject::OTHER, RejectReason::CONSUMER),
            State::Established => {
                let remote_qp_num = self.terms.local_qp;
                Dreq { local_id, remote_id, remote_qp_num, ..Dreq::default() }.into()
            }
            State::DreqSent => Drep { local_id, remote_id, ..Drep::default() }.into(),
            State::SidrReqSent => SidrRep {
                request_id: remote_id,
                status: SidrStatus::REJECTED,
                ..SidrRep::default()
            }
            .into(),
            State::Idle | State::DreqRcvd | State::Timewait | State::SidrReqRcvd => return None,
        };
        Some(Mad::new(self.transaction_id, message))
    }
}

/// The answer to a message that no handshake takes. `reason` says why a REQ or REP is refused.
pub fn stray_answer(mad: &Mad, reason: Option<RejectReason>) -> Option<Mad> {
    let message: Message = match (&mad.message, reason) {
        (Message::Req(request), Some(reason)) => {
            rejection(CommId(0), request.local_id, Subject::REQ, reason).into()
        }
        (Message::Rep(reply), Some(reason)) => {
            rejection(reply.remote_id, reply.local_id, Subject::REP, reason).into()
        }
        (Message::SidrReq(request), Some(reason)) => {
            let status = match reason {
                RejectReason::INVALID_SERVICE_ID => SidrStatus::UNSUPPORTED,
                _ => SidrStatus::REJECTED,
            };
            let SidrReq { request_id, service_id, .. } = *request;
            SidrRep { request_id, service_id, status, ..SidrRep::default() }.into()
        }
        // The connection is already gone here, so the DREQ can be confirmed.
        (Message::Dreq(request), _) => {
            Drep { local_id: request.remote_id, remote_id: request.local_id, ..Drep::default() }
                .into()
        }
        _ => return None,
    };
    Some(Mad::new(mad.transaction_id, message))
}
