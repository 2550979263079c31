//! How much may be in flight to a remote host, and how long to wait for it.
//!
//! The window is the room in the peer's socket, so all QPs to one host share it. Each may always
//! have one packet out, so that a QP whose peer has gone holds up no other.

use super::Requester;
use crate::engine::Resources;
use crate::qp::Qp;
use crate::timers::ack_timeout;
use crate::{Host, Route};
use std::time::Duration;

/// A local link has its own flow control. This only keeps sequence numbers comparable.
pub(super) const LOCAL_WINDOW: u32 = 1 << 22;
/// Time-outs are made for lossless networks, and are often half a second. Long before that, one
/// packet goes again at doubling intervals from this one, at no cost to the retry count.
const FIRST_PROBE: Duration = Duration::from_millis(10);

/// What is unacknowledged to one host.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flight {
    packets: u32,
    senders: u32,
}

pub(super) enum Silence {
    Brief,
    TimedOut,
}

impl Requester {
    /// How many more packets may go now.
    #[inline]
    pub(super) fn room(&self) -> u32 {
        self.window.saturating_sub(self.next.since(self.unacked))
    }

    /// Whether to ask for an acknowledgement of the next packet, the `index`th of its message.
    #[inline]
    pub(super) fn wants_ack(&self, index: u32) -> bool {
        self.room() == 1 || (index + 1).is_multiple_of(self.window.div_ceil(2))
    }
}

impl Qp {
    pub(super) fn size_window<H: Host>(&mut self, resources: &mut Resources<H>) {
        let Route::Remote { host, window } = self.route else { return };
        let requester = &mut self.requester;
        if requester.progressed && !requester.silence.is_zero() {
            requester.silence = Duration::ZERO;
            resources.set_timer(self.number, &mut requester.deadline, None);
        }
        let (whole, flight) = (u32::from(window), resources.flights.get(&host));
        let Flight { packets, senders } = flight.copied().unwrap_or_default();
        let share = whole / (senders + u32::from(requester.charged == 0));
        let left = whole.saturating_sub(packets - requester.charged);
        requester.window = if requester.silence.is_zero() { share.min(left).max(1) } else { 1 };
    }

    /// Records that this QP has `packets` unacknowledged.
    pub(crate) fn charge<H>(&mut self, resources: &mut Resources<H>, packets: u32) {
        let before = self.requester.charged;
        if let Route::Remote { host, .. } = self.route
            && packets != before
        {
            let flight = resources.flights.entry(host).or_default();
            flight.packets = flight.packets - before + packets;
            flight.senders = flight.senders - u32::from(before > 0) + u32::from(packets > 0);
            self.requester.charged = packets;
            if flight.senders == 0 {
                resources.flights.remove(&host);
            }
        }
    }

    /// Call after sending: charges what is in flight, and sees that a timer watches it.
    pub(super) fn watch_flight<H: Host>(&mut self, resources: &mut Resources<H>) {
        let requester = &self.requester;
        let in_flight =
            if requester.is_idle() { 0 } else { requester.next.since(requester.unacked) };
        self.charge(resources, in_flight);
        if in_flight > 0 && self.requester.deadline.is_none() && self.requester.pause.is_none() {
            let patience = self.patience();
            self.requester.progressed = false;
            resources.set_timer(self.number, &mut self.requester.deadline, patience);
        }
    }

    fn patience(&self) -> Option<Duration> {
        let (timeout, silence) = (ack_timeout(self.attributes.timeout)?, self.requester.silence);
        Some(match silence < timeout {
            true => silence.max(FIRST_PROBE).min(timeout - silence),
            false => timeout,
        })
    }

    /// The timer has run out with nothing acknowledged.
    pub(super) fn lengthen_silence(&mut self) -> Silence {
        self.requester.silence += self.patience().unwrap_or_default();
        match ack_timeout(self.attributes.timeout) {
            Some(timeout) if self.requester.silence >= timeout => Silence::TimedOut,
            _ => Silence::Brief,
        }
    }

    /// How many of a read's `remaining` packets to ask for now, if any. A long read goes in pieces
    /// so that the responses fit the window, and a repeated piece ends where it did before.
    pub(super) fn read_piece(&self, remaining: u32) -> Option<u32> {
        let requester = &self.requester;
        if let Some(end) = requester.awaited.get(requester.asked) {
            return Some(end.since(requester.next));
        }
        let pieces = if self.attributes.max_rd_atomic > 1 { 2 } else { 1 };
        Some(remaining.min(requester.window.div_ceil(pieces)))
            .filter(|piece| *piece <= requester.room())
    }
}
