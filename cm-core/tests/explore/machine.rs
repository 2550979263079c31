//! The shipped handshake behind small numbers, so that millions of worlds stay cheap to compare.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use softcm_cm_core::handshake::{Handshake, Signal, Step, Timer, stray_answer, timing};
use softcm_cm_core::{CommId, RejectReason};
use softcm_wire::cm::{Mad, Message, Rep, Req};

/// Stands for a `Handshake`.
pub(crate) type Side = u16;
/// Stands for a `Mad`.
pub(crate) type MadNumber = u16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Input {
    Accept,
    Confirm,
    Reject,
    Disconnect,
    DataArrives,
    Ignore,
    Destroy,
    Expire,
    Receive(MadNumber),
}

#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) side: Side,
    pub(crate) send: Option<MadNumber>,
    pub(crate) timer: Timer,
    pub(crate) signal: Option<Signal>,
}

struct Numbering<T> {
    values: Vec<T>,
    numbers: FxHashMap<T, u16>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    fn new() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }

    fn number(&mut self, value: T) -> u16 {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            u16::try_from(self.values.len() - 1).unwrap()
        })
    }
}

pub(crate) struct Machine {
    sides: Numbering<Handshake>,
    mads: Numbering<Mad>,
    outcomes: FxHashMap<(Side, Input), Option<Outcome>>,
}

impl Machine {
    pub(crate) fn new() -> Self {
        Self { sides: Numbering::new(), mads: Numbering::new(), outcomes: FxHashMap::default() }
    }

    pub(crate) fn side(&self, side: Side) -> &Handshake {
        &self.sides.values[usize::from(side)]
    }

    pub(crate) fn message(&self, mad_number: MadNumber) -> &Message {
        &self.mads.values[usize::from(mad_number)].message
    }

    fn outcome(&mut self, handshake: Handshake, step: Step) -> Outcome {
        let send = step.send.map(|mad| self.mads.number(mad));
        Outcome { side: self.sides.number(handshake), send, timer: step.timer, signal: step.signal }
    }

    pub(crate) fn connect(&mut self, max_cm_retries: u8) -> Outcome {
        let request = Req {
            local_id: CommId(1),
            qp_num: 11,
            starting_psn: 5,
            max_cm_retries,
            ..Req::default()
        };
        let (handshake, step) = Handshake::connect(request, timing::PACKET_LIFETIME);
        self.outcome(handshake, step)
    }

    /// The passive side that `mad_number` starts, if it is a request.
    pub(crate) fn requested(&mut self, mad_number: MadNumber, local_id: u8) -> Option<Side> {
        let Mad { transaction_id, message } = &self.mads.values[usize::from(mad_number)];
        let Message::Req(request) = message else { return None };
        let handshake =
            Handshake::requested(CommId(local_id.into()), 0, 6, *transaction_id, request);
        Some(self.sides.number(handshake))
    }

    pub(crate) fn stray_answer(&mut self, mad_number: MadNumber) -> Option<MadNumber> {
        let answer = stray_answer(&self.mads.values[usize::from(mad_number)], None)?;
        Some(self.mads.number(answer))
    }

    /// `None` if the call is refused or the message is not for this side, which must change nothing.
    pub(crate) fn apply(&mut self, side: Side, input: Input) -> Option<Outcome> {
        if let Some(&known) = self.outcomes.get(&(side, input)) {
            return known;
        }
        let mut handshake = self.side(side).clone();
        let step = match input {
            Input::Accept => handshake.accept(Rep { qp_num: 22, ..Rep::default() }).ok(),
            Input::Confirm => handshake.confirm().ok(),
            Input::Reject => handshake.reject(RejectReason::CONSUMER, &[]).ok(),
            Input::Disconnect => Some(handshake.disconnect()),
            Input::DataArrives => handshake.assume_established().ok(),
            Input::Ignore => Some(handshake.ignore()),
            Input::Destroy => Some(handshake.abandon()),
            Input::Expire => Some(handshake.expire()),
            Input::Receive(mad_number) => {
                let mad = &self.mads.values[usize::from(mad_number)];
                handshake.is_addressed_by(&mad.message).then(|| handshake.receive(mad))
            }
        };
        assert!(step.is_some() || handshake == *self.side(side), "{input:?} failed but had effect");
        let outcome = step.map(|step| self.outcome(handshake, step));
        self.outcomes.insert((side, input), outcome);
        outcome
    }
}
