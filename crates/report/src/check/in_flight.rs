//! Whether a cluster may yet deliver something, so that a run in which all sleep has not stopped.

use softcm_lab::cluster::{Change, Shape};
use softcm_lab::trace::Micros;

/// TCP's first retransmissions come within this time.
const RETRANSMISSION: Micros = 1_500_000;

/// A packet that is delayed by this much still arrives before a run counts as stopped.
const HARMLESS_DELAY: Micros = 10_000;

#[derive(Debug, Default)]
pub struct InFlight {
    /// When the first failure began that has no time.
    cut_since: Option<Micros>,
    until: Micros,
    /// The longest that a shape delays a packet.
    longest_delay: Micros,
}

impl InFlight {
    pub fn note(&mut self, change: Change, now: Micros) {
        // TCP doubles its waits, so after an outage it may wait for as long again.
        let recovery = |outage: Micros| now + outage + RETRANSMISSION;
        let until = match (change, change.time()) {
            (_, Some(time)) => recovery(2 * time.as_micros() as Micros),
            (Change::Shape { shape: Shape { delay, .. }, .. }, _) => {
                self.longest_delay = self.longest_delay.max(delay.as_micros() as Micros);
                return;
            }
            (Change::Heal | Change::HostResume { .. }, _) => {
                recovery(self.cut_since.map_or(0, |since| now.saturating_sub(since)))
            }
            _ => {
                self.cut_since.get_or_insert(now);
                return;
            }
        };
        self.until = self.until.max(until);
    }

    /// A packet that is delayed for long can arrive at any time.
    pub fn may_arrive(&self, now: Micros) -> bool {
        now < self.until || self.longest_delay > HARMLESS_DELAY
    }
}

#[test]
fn a_run_is_given_time_to_recover_from_a_failure_that_has_ended() {
    let (host, mut in_flight) = ("b".parse().ok(), InFlight::default());
    in_flight.note(Change::HostPause { host, time: None }, 1_000_000);
    assert!(!in_flight.may_arrive(2_000_000));
    in_flight.note(Change::HostResume { host }, 5_000_000);
    assert!(in_flight.may_arrive(10_000_000) && !in_flight.may_arrive(11_000_000));
}
