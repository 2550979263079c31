//! Ports that a command or a fault rule has taken down.

use super::devices::OUTAGE;
use super::{DeviceError, Registry};
use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const END_BITS: u32 = 48;
const FOR_EVER: u64 = (1 << END_BITS) - 1;

/// A port's outages, in one word. Its end is shared so that it comes whoever dies meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outage {
    /// How many have begun, by which a process notices one that it slept through.
    pub count: u16,
    /// In microseconds of the monotonic clock, or zero while the port is up.
    end: u64,
}

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

impl Outage {
    fn decode(word: u64) -> Self {
        Self { count: (word >> END_BITS) as u16, end: word & FOR_EVER }
    }

    fn encode(self) -> u64 {
        u64::from(self.count) << END_BITS | self.end
    }

    #[inline]
    pub fn is_on(self) -> bool {
        self.end != 0
    }

    /// `None` unless it is on and ends by itself.
    pub fn time_left(self) -> Option<Duration> {
        let is_timed = self.is_on() && self.end != FOR_EVER;
        is_timed.then(|| Duration::from_micros(self.end).saturating_sub(now()))
    }

    fn is_due(self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }
}

impl Registry {
    #[inline]
    pub(super) fn outage_at(&self, position: usize) -> Outage {
        Outage::decode(self.device_word(position, OUTAGE).load(SeqCst))
    }

    /// For `time`, or else until it is brought up. An outage that is on is never cut short.
    pub fn take_port_down(&self, name: &str, time: Option<Duration>) -> Result<(), DeviceError> {
        let end = time.map_or(FOR_EVER, |time| (now() + time).as_micros() as u64).min(FOR_EVER);
        self.change_outage(name, |old| Outage {
            count: old.count.wrapping_add(u16::from(!old.is_on() || old.is_due())),
            end: old.end.max(end),
        })
    }

    pub fn bring_port_up(&self, name: &str) -> Result<(), DeviceError> {
        self.change_outage(name, |old| Outage { end: 0, ..old })
    }

    /// Brings up the ports whose time has come. Any process may.
    pub fn end_due_outages(&self) {
        for device in self.devices().filter(|device| device.outage.is_due()) {
            let end = |old: Outage| if old.is_due() { Outage { end: 0, ..old } } else { old };
            // It may have been removed.
            let _ = self.change_outage(&device.name, end);
        }
    }

    fn change_outage(
        &self,
        name: &str,
        change: impl Fn(Outage) -> Outage,
    ) -> Result<(), DeviceError> {
        self.change_device(name, |position| {
            let change = |word| Some(change(Outage::decode(word)).encode());
            self.device_word(position, OUTAGE).fetch_update(SeqCst, SeqCst, change).is_ok()
        })
    }
}
