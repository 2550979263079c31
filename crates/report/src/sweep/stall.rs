//! Tells the time-outs that a busy machine causes from those that a fault does.

use std::collections::HashMap;

use softcm_cm_core::HandshakeState;
use softcm_lab::trace::{Entry, Layer, Trace, Way};

/// Half of the sixteen transmissions that make a time-out.
const BACKLOG: usize = 8;

/// Whether a process gave up on a message that was only waiting for its peer to be run. With
/// faster timers a second's stall is enough for that, where Linux would wait over a minute.
pub fn timed_out_by_stall(trace: &Trace) -> bool {
    // For each message, its unread copies, and how many were read after a time-out had found many.
    let mut copies: HashMap<&[u8], (usize, Option<usize>)> = HashMap::new();
    for record in &trace.records {
        match &record.entry {
            Entry::Message { way: Way::Sent, bytes, .. } => copies.entry(bytes).or_default().0 += 1,
            Entry::Message { bytes, way, .. } => {
                if let Some((unread, late)) = copies.get_mut(&bytes[..]) {
                    *unread = unread.saturating_sub(1);
                    *late = late.map(|late| late + usize::from(*way == Way::Received));
                }
            }
            Entry::Event { status, .. } if *status == -libc::ETIMEDOUT => {
                for (_, late) in copies.values_mut().filter(|(unread, _)| *unread >= BACKLOG) {
                    late.get_or_insert(0);
                }
            }
            _ => {}
        }
    }
    copies.values().any(|(_, late)| late.is_some_and(|late| late >= BACKLOG))
}

/// Whether the run ended during a handshake that an MRA had prolonged. A peer sends one when it is
/// slow to answer, and each retransmission then takes sixteen times as long.
pub fn ended_after_mra(trace: &Trace) -> bool {
    let mut states = HashMap::new();
    for record in &trace.records {
        match &record.entry {
            Entry::State { object, layer: Layer::Cm, state } => {
                states.insert((record.pid, *object), state);
            }
            Entry::Destroyed { object } => drop(states.remove(&(record.pid, *object))),
            Entry::Gone => states.retain(|(pid, _), _| *pid != record.pid),
            _ => {}
        }
    }
    let prolonged = [HandshakeState::MraReqRcvd, HandshakeState::MraRepRcvd].map(|it| it.name());
    states.values().any(|state| prolonged.contains(&state.as_str()))
}
