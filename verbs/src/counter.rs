//! What a port counts.

use crate::{Incident, Observation, SendFailure};
use softcm_abi::WcStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PortCounter {
    SentPackets,
    ReceivedPackets,
    Sends,
    Receives,
    DuplicateRequests,
    OutOfSequenceRequests,
    ReceivedRnrNaks,
    SentRnrNaks,
    ReceivedSequenceNaks,
    RetriesExceeded,
    RnrRetriesExceeded,
    Retries,
    SendErrors,
    QkeyViolations,
}

impl PortCounter {
    pub fn of_incident(incident: Incident) -> Option<Self> {
        match incident {
            Incident::Duplicate => Some(Self::DuplicateRequests),
            Incident::OutOfSequence => Some(Self::OutOfSequenceRequests),
            Incident::NoReceive => Some(Self::SentRnrNaks),
            Incident::Retransmission => Some(Self::Retries),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn of_observation(observation: &Observation<'_>) -> Option<Self> {
        /// The bit that every receive's opcode has.
        const RECEIVE: u32 = 1 << 7;
        match observation {
            Observation::Completed { completion, .. } => (completion.opcode & RECEIVE != 0
                && completion.status == WcStatus::Success as u32)
                .then_some(Self::Receives),
            Observation::SendFailed { failure: SendFailure::NoAnswer, .. } => {
                Some(Self::RetriesExceeded)
            }
            Observation::SendFailed { failure: SendFailure::NoReceive, .. } => {
                Some(Self::RnrRetriesExceeded)
            }
            _ => None,
        }
    }
}
