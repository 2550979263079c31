//! The transitions that the local program asks for.

use softcm_wire::cm::{
    CommId, Drep, Dreq, Rej, RejectReason, Rep, Req, Rtu, SidrRep, SidrReq, SidrStatus, Subject,
    Transport,
};

use super::{Handshake, Signal, State, Step, Terms, timing};
use crate::ReadLimits;
use crate::host::{Checked, Refusal};
use crate::refusal::private_field;

impl Handshake {
    /// Starts the active side.
    pub fn connect(request: Req, packet_lifetime: u8) -> (Self, Step) {
        let mut handshake = Self {
            state: State::Idle,
            terms: Terms {
                transport: request.transport,
                is_active: true,
                local_id: request.local_id,
                local_guid: request.ca_guid,
                local_qp: request.qp_num,
                // Linux reads a message's starting PSN as the one that its sender expects.
                receive_psn: request.starting_psn,
                limits: ReadLimits {
                    responder_resources: request.responder_resources,
                    initiator_depth: request.initiator_depth,
                },
                retry_count: request.retry_count,
                mtu: request.path_mtu,
                ack_timeout: packet_lifetime.saturating_add(1),
                ..Terms::default()
            },
            transaction_id: request.local_id.0.into(),
            answer_wait: timing::wait(request.remote_response_timeout)
                + 2 * timing::wait(packet_lifetime),
            max_retries: request.max_cm_retries,
            unanswered: None,
        };
        let step = handshake.send_until_answered(State::ReqSent, request);
        (handshake, step)
    }

    /// Starts the active side of a service lookup.
    pub fn look_up(request: SidrReq) -> (Self, Step) {
        let local_id = request.request_id;
        let terms = Terms { is_active: true, local_id, ..Terms::default() };
        let mut handshake = Self::for_service(State::Idle, terms, local_id.0.into());
        let step = handshake.send_until_answered(State::SidrReqSent, request);
        (handshake, step)
    }

    pub(super) fn for_service(state: State, terms: Terms, transaction_id: u64) -> Self {
        Self {
            state,
            terms,
            transaction_id,
            answer_wait: timing::wait(timing::RESPONSE_TIMEOUT),
            max_retries: timing::MAX_RETRIES,
            unanswered: None,
        }
    }

    pub(crate) fn wrong_state(&self, needed: &'static [State]) -> Refusal {
        Refusal::WrongHandshakeState { found: self.state, needed }
    }

    /// Accepts a request. The communication ids, GUID and PSN in `reply` are filled in here.
    pub fn accept(&mut self, mut reply: Rep) -> Checked<Step> {
        if self.state != State::ReqRcvd {
            return Err(self.wrong_state(&[State::ReqRcvd]));
        }
        let terms = &mut self.terms;
        terms.local_qp = reply.qp_num;
        terms.limits = ReadLimits {
            responder_resources: reply.responder_resources,
            initiator_depth: reply.initiator_depth,
        };
        reply.local_id = terms.local_id;
        reply.remote_id = terms.remote_id;
        reply.ca_guid = terms.local_guid;
        reply.starting_psn = terms.receive_psn;
        if terms.transport == Transport::Xrc {
            reply.eec_num = std::mem::take(&mut reply.qp_num);
            (reply.initiator_depth, reply.flow_control, reply.srq) = (0, false, true);
        }
        Ok(self.send_until_answered(State::RepSent, reply))
    }

    /// Answers a service lookup, with success or with a refusal.
    pub fn answer_lookup(&mut self, reply: SidrRep) -> Checked<Step> {
        if self.state != State::SidrReqRcvd {
            return Err(self.wrong_state(&[State::SidrReqRcvd]));
        }
        let reply = SidrRep { request_id: self.terms.remote_id, ..reply };
        Ok(self.enter(State::Idle).sending(self.transaction_id, reply))
    }

    /// Confirms the peer's reply.
    pub fn confirm(&mut self) -> Checked<Step> {
        if self.state != State::RepRcvd {
            return Err(self.wrong_state(&[State::RepRcvd]));
        }
        Ok(self.enter(State::Established).sending(self.transaction_id, self.rtu()))
    }

    /// Data arrived, which shows that the peer took our reply although its RTU has not come.
    pub fn assume_established(&mut self) -> Checked<Step> {
        match self.state {
            State::RepSent | State::MraRepRcvd => {
                Ok(self.enter(State::Established).signalling(Signal::Established))
            }
            State::Established => Err(Refusal::AlreadyEstablished),
            _ => Err(self.wrong_state(&[State::RepSent, State::MraRepRcvd])),
        }
    }

    pub fn reject(&mut self, reason: RejectReason, private_data: &[u8]) -> Checked<Step> {
        let private_data = private_field(private_data)?;
        let (subject, next) = match self.state {
            State::ReqRcvd => (Subject::REQ, State::Idle),
            State::RepRcvd => (Subject::REP, State::Idle),
            State::ReqSent | State::MraReqRcvd => (Subject::OTHER, State::Idle),
            // The peer may have begun to send after our reply, so wait for stray packets.
            State::RepSent | State::MraRepRcvd => (Subject::OTHER, State::Timewait),
            _ => return Err(self.wrong_state(State::CONNECTING)),
        };
        let Terms { local_id, remote_id, local_guid, .. } = self.terms;
        let rejection = Rej { private_data, ..rejection(local_id, remote_id, subject, reason) };
        let rejection = with_guid_if_timeout(rejection, local_guid);
        Ok(self.enter(next).sending(self.transaction_id, rejection))
    }

    /// Asks to disconnect, or answers the peer's DREQ. In any other state it does nothing.
    pub fn disconnect(&mut self) -> Step {
        match self.state {
            State::Established => {
                let Terms { local_id, remote_id, remote_qp, .. } = self.terms;
                self.transaction_id = local_id.0.into();
                let request =
                    Dreq { local_id, remote_id, remote_qp_num: remote_qp, ..Dreq::default() };
                self.send_until_answered(State::DreqSent, request)
            }
            State::DreqRcvd => {
                self.enter(State::Timewait).sending(self.transaction_id, self.drep())
            }
            _ => Step::default(),
        }
    }

    /// For an id being destroyed: enters IDLE, and sends the peer any message that is due, once.
    pub fn abandon(&mut self) -> Step {
        let last_step = match self.state {
            State::ReqSent | State::MraReqRcvd => self.reject(RejectReason::TIMEOUT, &[]),
            State::ReqRcvd | State::RepSent | State::MraRepRcvd | State::RepRcvd => {
                self.reject(RejectReason::CONSUMER, &[])
            }
            // An XRC target's QP outlives the id that connected it.
            State::Established
                if self.terms.transport == Transport::Xrc && !self.terms.is_active =>
            {
                Ok(Step::default())
            }
            State::Established | State::DreqRcvd => Ok(self.disconnect()),
            State::SidrReqRcvd => {
                self.answer_lookup(SidrRep { status: SidrStatus::REJECTED, ..SidrRep::default() })
            }
            State::Idle | State::DreqSent | State::Timewait | State::SidrReqSent => {
                Ok(Step::default())
            }
        };
        Step { send: last_step.ok().and_then(|step| step.send), ..self.enter(State::Idle) }
    }

    /// Drops an unanswered connection request in silence, so that the peer sends it again.
    pub fn ignore(&mut self) -> Step {
        if self.state == State::ReqRcvd { self.enter(State::Idle) } else { Step::default() }
    }

    pub(super) fn rtu(&self) -> Rtu {
        Rtu { local_id: self.terms.local_id, remote_id: self.terms.remote_id, ..Rtu::default() }
    }

    pub(super) fn drep(&self) -> Drep {
        Drep { local_id: self.terms.local_id, remote_id: self.terms.remote_id, ..Drep::default() }
    }
}

pub(super) fn rejection(
    local_id: CommId,
    remote_id: CommId,
    subject: Subject,
    reason: RejectReason,
) -> Rej {
    Rej { local_id, remote_id, subject, reason, ..Rej::default() }
}

/// A requester that times out may not know the peer's communication id, so it adds its own GUID,
/// by which the peer can find the connection.
pub(super) fn with_guid_if_timeout(mut rejection: Rej, guid: u64) -> Rej {
    if rejection.reason == RejectReason::TIMEOUT {
        rejection.info[..8].copy_from_slice(&guid.to_be_bytes());
        rejection.info_len = 8;
    }
    rejection
}
