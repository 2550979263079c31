//! Following a process's messages, so that its connections can be ended for it if it dies.

use softcm_wire::cm::{CommId, Mad, Message, RejectReason};

use super::{Handshake, State, timing};

/// Follows one side of one exchange from outside, as a gateway does for a local process.
///
/// Key it by the remote host and [`HandshakeTracker::local_id`] or [`HandshakeTracker::remote_id`].
#[derive(Clone, Debug)]
pub struct HandshakeTracker(Handshake);

impl HandshakeTracker {
    /// From a request that the process sent. `None` for any other message.
    pub fn of_sent(mad: &Mad) -> Option<Self> {
        match &mad.message {
            Message::Req(request) => {
                Some(Self(Handshake::connect(request.clone(), timing::PACKET_LIFETIME).0))
            }
            Message::SidrReq(request) => Some(Self(Handshake::look_up(request.clone()).0)),
            _ => None,
        }
    }

    /// From a request that the process was given. `None` for any other message.
    pub fn of_received(mad: &Mad) -> Option<Self> {
        let (unknown, transaction_id) = (CommId(0), mad.transaction_id);
        match &mad.message {
            Message::Req(req) => {
                Some(Self(Handshake::requested(unknown, 0, 0, transaction_id, req)))
            }
            Message::SidrReq(req) => Some(Self(Handshake::looked_up(unknown, transaction_id, req))),
            _ => None,
        }
    }

    /// The process's communication id; zero until it has sent a REQ or a REP.
    pub fn local_id(&self) -> CommId {
        self.0.terms.local_id
    }

    /// The remote host's communication id; zero until it has sent a REQ or a REP.
    pub fn remote_id(&self) -> CommId {
        self.0.terms.remote_id
    }

    /// The process sent a later message of this exchange. Retransmissions change nothing.
    pub fn sent(&mut self, mad: &Mad) {
        let handshake = &mut self.0;
        let _already_sent = match (handshake.state, &mad.message) {
            (State::ReqRcvd, Message::Rep(reply)) => {
                handshake.terms.local_id = reply.local_id;
                handshake.accept(reply.clone())
            }
            (_, Message::Rtu(_)) => handshake.confirm(),
            (_, Message::Rej(_)) => handshake.reject(RejectReason::CONSUMER, &[]),
            (_, Message::Dreq(_)) => Ok(handshake.enter(State::DreqSent)),
            (_, Message::Drep(_) | Message::SidrRep(_)) => Ok(handshake.enter(State::Idle)),
            _ => return,
        };
    }

    /// The process was given a later message of this exchange.
    pub fn received(&mut self, mad: &Mad) {
        if self.0.is_addressed_by(&mad.message) {
            let _answered_by_the_process = self.0.receive(mad);
        }
    }

    /// Whether a death would no longer need a message, so that the tracker can be dropped.
    pub fn is_over(&self) -> bool {
        self.0.state.is_over() || matches!(self.0.state, State::DreqSent | State::SidrReqSent)
    }

    /// What Linux sends when the process dies now.
    pub fn final_message(mut self) -> Option<Mad> {
        self.0.abandon().send
    }
}
