//! How much may be in flight to a remote host, and how long to wait for it.
//!
//! The window is the room in the peer's socket, so all QPs to one host share it, taking turns
//! in the route's queue. One whose peer falls silent gives up its share, and holds up no other.

use super::Requester;
use crate::Host;
use crate::engine::Resources;
use crate::qp::Qp;
use crate::timers::ack_timeout;
use softcm_abi::QpType;
use std::time::Duration;

/// A local link has its own flow control. This only keeps sequence numbers comparable.
pub(super) const LOCAL_WINDOW: u32 = 1 << 22;
/// Time-outs are made for lossless networks, and are often half a second. Long before that, one
/// packet goes again at doubling intervals from this one, at no cost to the retry count.
const FIRST_PROBE: Duration = Duration::from_millis(10);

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
        let Some((host, window)) = self.route.shared_window() else { return };
        let requester = &mut self.requester;
        if requester.progressed && !requester.silence.is_zero() {
            requester.silence = Duration::ZERO;
            resources.set_timer(self.number, &mut requester.deadline, None);
        }
        requester.window = if self.service != QpType::RC {
            LOCAL_WINDOW
        } else if !requester.silence.is_zero() {
            1
        } else if resources.blocked.contains_key(&self.route) {
            0
        } else {
            let others = resources.flights.get(&host).map_or(0, |all| all - requester.charged);
            u32::from(window).saturating_sub(others)
        };
    }

    /// Whether a full window opens by taking a turn, and not by this QP's next acknowledgement.
    pub(super) fn shares_window(&self) -> bool {
        self.route.is_lossy() && self.requester.silence.is_zero()
    }

    /// Records that this QP has `packets` unacknowledged.
    fn charge<H: Host>(&mut self, resources: &mut Resources<H>, packets: u32) {
        let before = std::mem::replace(&mut self.requester.charged, packets);
        if let Some((host, window)) = self.route.shared_window()
            && packets != before
        {
            let all = resources.flights.entry(host).or_default();
            *all = *all - before + packets;
            // Short turns would make small batches.
            let is_roomy = packets < before && *all <= u32::from(window) / 4 * 3;
            if is_roomy && !resources.roomy.contains(&self.route) {
                resources.roomy.push(self.route);
            }
            if *all == 0 {
                resources.flights.remove(&host);
            }
        }
    }

    /// The QP is stopping, and its share goes to those that wait.
    pub(crate) fn leave_window<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.requester.charged > 0 {
            self.charge(resources, 0);
            let now = resources.host.now();
            resources.host.wake_at(now);
        }
    }

    /// Call after sending: charges what is in flight, and sees that a timer watches it.
    pub(super) fn watch_flight<H: Host>(&mut self, resources: &mut Resources<H>) {
        let requester = &self.requester;
        let in_flight =
            if requester.is_idle() { 0 } else { requester.next.since(requester.unacked) };
        self.charge(resources, if self.shares_window() { in_flight } else { 0 });
        if in_flight > 0 && self.requester.deadline.is_none() && self.requester.pause.is_none() {
            let patience = self.patience();
            self.requester.progressed = false;
            resources.set_timer(self.number, &mut self.requester.deadline, Some(patience));
        }
    }

    fn timeout(&self) -> Duration {
        ack_timeout(self.attributes.timeout).unwrap_or(Duration::MAX)
    }

    fn patience(&self) -> Duration {
        let (timeout, silence) = (self.timeout(), self.requester.silence);
        if silence < timeout { silence.max(FIRST_PROBE).min(timeout - silence) } else { timeout }
    }

    /// The timer has run out with nothing acknowledged.
    pub(super) fn lengthen_silence(&mut self) -> Silence {
        self.requester.silence += self.patience();
        if self.requester.silence < self.timeout() { Silence::Brief } else { Silence::TimedOut }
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
