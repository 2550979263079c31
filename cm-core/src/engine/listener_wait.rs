//! Delaying a request briefly when its listener may be about to start.
//!
//! perftest and qperf tell their client to connect and only then listen. The kernel is slow enough
//! for the server to win that race, and we are not.

use std::time::Duration;

use softcm_wire::cm::{Mad, Message};

use super::{Engine, Key};
use crate::Address;

const LONGEST_WAIT: Duration = Duration::from_millis(100);
const FIRST_LOOK: Duration = Duration::from_micros(250);

/// When to look for the listener again, after waiting so long. `None` once the wait is over.
pub fn next_look_for_listener(waited: Duration, time_scale: u32) -> Option<Duration> {
    let left = (LONGEST_WAIT * time_scale).saturating_sub(waited);
    (!left.is_zero()).then(|| waited.max(FIRST_LOOK).min(left))
}

pub(super) struct HeldRequest {
    mad: Mad,
    since: Duration,
    answer_wait: Duration,
}

impl Engine {
    /// Returns whether `mad`, the first message of the id's exchange, is now held.
    pub(super) fn hold_request(&mut self, key: Key, mad: &Mad, answer_wait: Duration) -> bool {
        debug_assert!(matches!(mad.message, Message::Req(_) | Message::SidrReq(_)));
        let holds = self.listener_may_be_late(key);
        if holds && let Some(exchange) = &mut self.ids[key].exchange {
            let since = self.host.now();
            exchange.held = Some(Box::new(HeldRequest { mad: mad.clone(), since, answer_wait }));
            self.start_timer(key, FIRST_LOOK);
        }
        holds
    }

    /// Returns false if the id's timer was not for a held request.
    pub(super) fn look_again(&mut self, key: Key) -> bool {
        let held = self.ids[key].exchange.as_ref().and_then(|exchange| exchange.held.as_ref());
        let Some(held) = held else { return false };
        let waited = self.host.now().saturating_sub(held.since);
        match next_look_for_listener(waited, self.host.time_scale()) {
            Some(delay) if self.listener_may_be_late(key) => self.start_timer(key, delay),
            _ => self.release_request(key),
        }
        true
    }

    /// Sends the held request, if there is one.
    pub(super) fn release_request(&mut self, key: Key) {
        let held = self.ids[key].exchange.as_mut().and_then(|exchange| exchange.held.take());
        if let Some(held) = held {
            self.transmit(key, &held.mad);
            self.start_timer(key, held.answer_wait);
        }
    }

    /// If not, the request must be sent at once, to the peer that this has found.
    fn listener_may_be_late(&mut self, key: Key) -> bool {
        let id = &mut *self.ids[key];
        let (Some(exchange), Some(Address::Ip(destination))) = (&mut id.exchange, id.destination)
        else {
            return false;
        };
        let device = exchange.envelope.device;
        let peer = self.host.listener(device, id.space, destination);
        let is_late = self.host.listener_may_be_late(peer, device, id.space, destination);
        (exchange.envelope.peer, exchange.is_addressed) = (peer, !is_late);
        is_late
    }
}
