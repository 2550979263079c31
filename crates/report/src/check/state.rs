//! The state of an id's handshake or of a QP, parsed from the name that a record gives it.

use softcm_abi::QpState;
use softcm_cm_core::HandshakeState;
use softcm_lab::trace::Layer;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum State {
    /// No state has been recorded: an id has begun no handshake, or a QP has not been modified.
    #[default]
    Initial,
    Handshake(HandshakeState),
    Qp(QpState),
    /// A name that this version does not know. The checker assumes that events can still come.
    Unknown,
}

impl State {
    pub(super) fn parse(layer: Layer, name: &str) -> Self {
        let known = match layer {
            _ if name.is_empty() => Some(Self::Initial),
            Layer::Cm => {
                let mut all = HandshakeState::ALL.iter().copied();
                all.find(|state| state.name() == name).map(Self::Handshake)
            }
            Layer::Qp => {
                let mut all = QpState::ALL.iter().copied();
                all.find(|state| state.c_name().strip_prefix("IBV_QPS_") == Some(name))
                    .map(Self::Qp)
            }
            _ => None,
        };
        known.unwrap_or(Self::Unknown)
    }

    /// Whether a QP in this state can have work that is yet to complete.
    pub(super) fn can_complete_work(self) -> bool {
        !matches!(self, Self::Initial | Self::Qp(QpState::Reset | QpState::Init | QpState::Err))
    }
}

#[cfg(test)]
mod tests {
    use softcm_lab::trace::{Entry, Trace};

    use super::*;

    #[test]
    fn every_state_in_a_version_1_trace_is_known() {
        let sample = include_bytes!("../../../lab/tests/samples/v1.jsonl");
        for record in Trace::read(&sample[..]).unwrap().records {
            if let Entry::State { layer: layer @ (Layer::Cm | Layer::Qp), state, .. } = record.entry
            {
                assert_ne!(State::parse(layer, &state), State::Unknown, "{layer} {state}");
            }
        }
        assert_eq!(State::parse(Layer::Qp, "RESET"), State::Qp(QpState::Reset));
    }
}
