//! One side of the InfiniBand handshake, as a pure state machine. Internal to softcm.
//!
//! The caller supplies calls, messages and the expiry of the one timer. Each gives a [`Step`].
//! Linux's MRA_REQ_SENT and MRA_REP_SENT are folded into REQ_RCVD and REP_RCVD: its RDMA CM always
//! enters them at once, and sends the MRA only when a duplicate comes.

mod calls;
mod messages;
pub mod timing;
mod tracker;

use std::time::Duration;

use softcm_wire::cm::{CommId, Mad, Message, Transport};

pub use self::messages::stray_answer;
pub use self::tracker::HandshakeTracker;
use crate::ReadLimits;

/// Where one side is in the exchange of messages: Linux's `enum ib_cm_state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HandshakeState {
    /// The exchange is over.
    Idle,
    /// Our request is unanswered.
    ReqSent,
    /// The peer has our request and needs more time.
    MraReqRcvd,
    /// The program has yet to accept or reject.
    ReqRcvd,
    /// Our reply is unconfirmed.
    RepSent,
    /// The peer has our reply and needs more time.
    MraRepRcvd,
    /// The program has yet to confirm or reject.
    RepRcvd,
    /// Connected.
    Established,
    /// Our request to disconnect is unanswered.
    DreqSent,
    /// The program has yet to answer a request to disconnect.
    DreqRcvd,
    /// Waiting for stray packets to leave the network.
    Timewait,
    /// Our request for a datagram service is unanswered.
    SidrReqSent,
    /// The program has yet to answer a request for a datagram service.
    SidrReqRcvd,
}

impl HandshakeState {
    /// Every state, in the order of declaration.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::Idle,
        Self::ReqSent,
        Self::MraReqRcvd,
        Self::ReqRcvd,
        Self::RepSent,
        Self::MraRepRcvd,
        Self::RepRcvd,
        Self::Established,
        Self::DreqSent,
        Self::DreqRcvd,
        Self::Timewait,
        Self::SidrReqSent,
        Self::SidrReqRcvd,
    ];

    /// The states of a connection that has been requested and is not yet established.
    const CONNECTING: &[Self] = &[
        Self::ReqSent,
        Self::MraReqRcvd,
        Self::ReqRcvd,
        Self::RepSent,
        Self::MraRepRcvd,
        Self::RepRcvd,
    ];

    /// Linux's name, less its `IB_CM_`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "IDLE",
            Self::ReqSent => "REQ_SENT",
            Self::MraReqRcvd => "MRA_REQ_RCVD",
            Self::ReqRcvd => "REQ_RCVD",
            Self::RepSent => "REP_SENT",
            Self::MraRepRcvd => "MRA_REP_RCVD",
            Self::RepRcvd => "REP_RCVD",
            Self::Established => "ESTABLISHED",
            Self::DreqSent => "DREQ_SENT",
            Self::DreqRcvd => "DREQ_RCVD",
            Self::Timewait => "TIMEWAIT",
            Self::SidrReqSent => "SIDR_REQ_SENT",
            Self::SidrReqRcvd => "SIDR_REQ_RCVD",
        }
    }

    /// Whether the peer's identifiers are forgotten, so that a late duplicate looks new.
    pub(crate) fn is_over(self) -> bool {
        matches!(self, Self::Idle | Self::Timewait)
    }
}

use HandshakeState as State;

/// What to do with the one timer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timer {
    #[default]
    Keep,
    Stop,
    Start(Duration),
}

/// What to tell the layer above. The details are in the message that caused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signal {
    Replied,
    Established,
    Rejected,
    Unreachable,
    Disconnected { timed_out: bool },
    TimewaitOver,
    ServiceAnswered,
}

/// What the caller must do after one input.
#[derive(Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Step {
    pub send: Option<Mad>,
    pub timer: Timer,
    pub signal: Option<Signal>,
}

impl Step {
    fn sending(self, transaction_id: u64, message: impl Into<Message>) -> Self {
        Self { send: Some(Mad::new(transaction_id, message)), ..self }
    }

    fn signalling(self, signal: Signal) -> Self {
        Self { signal: Some(signal), ..self }
    }
}

/// What the two sides have agreed so far, from this side.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    pub transport: Transport,
    pub is_active: bool,
    pub local_id: CommId,
    pub remote_id: CommId,
    pub local_guid: u64,
    pub remote_guid: u64,
    pub local_qp: u32,
    pub remote_qp: u32,
    pub send_psn: u32,
    pub receive_psn: u32,
    pub limits: ReadLimits,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub mtu: u8,
    /// Also the exponent of the timewait.
    pub ack_timeout: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Unanswered {
    mad: Mad,
    retries_left: u8,
    wait: Duration,
}

/// One side of one connection or service lookup.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handshake {
    state: State,
    terms: Terms,
    transaction_id: u64,
    answer_wait: Duration,
    max_retries: u8,
    unanswered: Option<Box<Unanswered>>,
}

impl Handshake {
    pub fn state(&self) -> State {
        self.state
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    /// Moves to a state that waits for no answer.
    fn enter(&mut self, state: State) -> Step {
        self.state = state;
        self.unanswered = None;
        let timer = match state {
            State::Timewait => Timer::Start(timing::wait(self.terms.ack_timeout)),
            _ => Timer::Stop,
        };
        Step { timer, ..Step::default() }
    }

    /// Moves to a state in which `message` is sent until it is answered.
    fn send_until_answered(&mut self, state: State, message: impl Into<Message>) -> Step {
        let mad = Mad::new(self.transaction_id, message);
        let wait = self.answer_wait;
        self.state = state;
        self.unanswered =
            Some(Box::new(Unanswered { mad: mad.clone(), retries_left: self.max_retries, wait }));
        Step { send: Some(mad), timer: Timer::Start(wait), signal: None }
    }

    /// The timer expired.
    pub fn expire(&mut self) -> Step {
        if let Some(unanswered) = &mut self.unanswered
            && unanswered.retries_left > 0
        {
            unanswered.retries_left -= 1;
            let timer = Timer::Start(unanswered.wait);
            return Step { send: Some(unanswered.mad.clone()), timer, signal: None };
        }
        match self.state {
            // Even a passive side that gives up sends no REJ.
            State::ReqSent
            | State::MraReqRcvd
            | State::RepSent
            | State::MraRepRcvd
            | State::SidrReqSent => self.enter(State::Idle).signalling(Signal::Unreachable),
            State::DreqSent => {
                self.enter(State::Timewait).signalling(Signal::Disconnected { timed_out: true })
            }
            State::Timewait => self.enter(State::Idle).signalling(Signal::TimewaitOver),
            _ => Step::default(),
        }
    }
}
