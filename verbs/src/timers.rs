//! The deadlines of QPs: at most one each.

use crate::Qpn;
use crate::engine::Resources;
use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) type Timers = BTreeSet<(Duration, Qpn)>;

/// The acknowledgement time-out for a QP's `timeout` attribute. Zero means none.
pub(crate) fn ack_timeout(code: u8) -> Option<Duration> {
    (code != 0).then(|| Duration::from_nanos(4096 << code.min(31)))
}

/// The wait for an RNR timer code: 10, 20, 30, 40, 60, 80, 120 µs and so on, with 0 the longest.
pub(crate) fn rnr_delay(code: u8) -> Duration {
    let tens_of_micros = match code & 0x1f {
        0 => 1 << 16,
        1 => 1,
        code => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

impl<H: crate::Host> Resources<H> {
    pub(crate) fn set_timer(
        &mut self,
        qp: Qpn,
        slot: &mut Option<Duration>,
        delay: Option<Duration>,
    ) {
        if let Some(old) = slot.take() {
            self.timers.remove(&(old, qp));
        }
        if let Some(delay) = delay {
            let deadline = self.host.now() + delay;
            *slot = Some(deadline);
            self.timers.insert((deadline, qp));
            self.host.wake_at(deadline);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_delays_are_those_of_the_specification() {
        for (code, micros) in
            [(0, 655_360), (1, 10), (2, 20), (3, 30), (5, 60), (12, 640), (13, 960), (31, 491_520)]
        {
            assert_eq!(rnr_delay(code), Duration::from_micros(micros), "code {code}");
        }
    }
}
