//! Chooses between direct copies and packets for small writes and reads.
//!
//! A lone request is copied, so that it lands while the peer spins on its memory or is stopped. Each
//! copy costs a system call, though, so a pipeline of requests does better as packets. It changes
//! over only once the peer has taken an invitation, which shows that the peer is running. Later
//! requests then follow as packets for as long as any is unanswered.

use super::transmit::LARGE;
use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Flags, Header, Host, Local, Op, SendRequest};
use std::time::Duration;

/// This many copies, back to back, are a pipeline. A shorter burst is not worth waking the peer.
const LEAST_LENGTH: u16 = 16;
/// Reading the clock slows a small copy, so after a lone request this many go untimed.
const UNTIMED: u16 = 15;
const MAX_FALSE_STARTS: u8 = 10;
/// Half of the largest ring. Room in a full ring is announced to the progress thread, which is much
/// slower than an acknowledgement that the polling thread finds.
const MOST_IN_FLIGHT: usize = 128 << 10;

#[derive(Default)]
pub(super) struct Pipeline {
    /// A request that comes before this is back to back with the last copy.
    expected_by: Duration,
    /// How many requests have come back to back.
    length: u16,
    /// How many requests have gone as packets since the last copy.
    packets: u16,
    /// How often in a row it has run dry at once, as when the program waits for each completion.
    /// Each time doubles the number of copies before the next try.
    false_starts: u8,
    /// How many copies are still to go by without a look at the clock.
    untimed: u16,
    has_invited: bool,
    /// Work that is waiting in the queue belongs to the pipeline, even once nothing is ahead of it.
    pub has_backlog: bool,
}

impl Pipeline {
    #[inline(always)]
    pub(super) fn note_packet(&mut self) {
        self.packets = self.packets.saturating_add(1);
    }

    /// A pipeline that has run dry for a moment is likely to go on.
    #[inline(always)]
    fn may_go_on(&self) -> bool {
        self.packets >= LEAST_LENGTH
    }

    #[inline(always)]
    fn skips_timing(&mut self) -> bool {
        if self.untimed == 0 || self.may_go_on() {
            self.untimed = 0;
            return false;
        }
        (self.untimed, self.packets) = (self.untimed - 1, 0);
        true
    }
}

pub(super) enum Way {
    Copied,
    /// The pipeline begins with this request.
    AsPackets,
}

impl Qp {
    /// Whether queued work should wait for answers. Those ahead of it are taken to be of its size.
    #[inline(always)]
    pub(super) fn is_pipeline_full(&self, length: u32) -> bool {
        length <= LARGE && self.requester.cursor * length as usize >= MOST_IN_FLIGHT
    }

    /// For a request with nothing ahead of it. `None` if the copy was refused.
    #[inline(always)]
    pub(super) fn copy_or_pipeline<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: &SendRequest,
        length: u32,
        local: Local<'_>,
    ) -> Option<Way> {
        if length > LARGE || self.requester.pipeline.skips_timing() {
            return self.copy_with_peer(resources, request, length, local).then_some(Way::Copied);
        }
        let (mut began, pipeline) = (resources.host.now(), &mut self.requester.pipeline);
        if began >= pipeline.expected_by {
            let goes_on = pipeline.may_go_on();
            if pipeline.length == 1 && !goes_on {
                (pipeline.length, pipeline.packets, pipeline.untimed) = (0, 0, UNTIMED);
                return self
                    .copy_with_peer(resources, request, length, local)
                    .then_some(Way::Copied);
            }
            pipeline.false_starts = if goes_on { 0 } else { pipeline.false_starts };
            (pipeline.length, pipeline.has_invited) =
                (if goes_on { LEAST_LENGTH } else { 0 }, false);
        }
        (pipeline.length, pipeline.packets) = (pipeline.length.saturating_add(1), 0);
        if pipeline.length > LEAST_LENGTH && resources.host.is_drained(self.route) {
            if std::mem::replace(&mut pipeline.has_invited, true) {
                let false_starts = MAX_FALSE_STARTS.min(pipeline.false_starts + 1);
                let untimed = (LEAST_LENGTH << false_starts) - LEAST_LENGTH;
                *pipeline =
                    Pipeline { false_starts, untimed, has_backlog: true, ..Pipeline::default() };
                return Some(Way::AsPackets);
            }
            let (flags, psn) = (Flags::STREAMING.bits(), self.requester.next);
            let invitation = Header { flags, psn, ..self.header(Op::Touch) };
            resources.host.send_control(self.route, &invitation, &[]);
            self.requester.copies.is_untold = false;
            // Waking the peer is no part of the copy's time.
            began = resources.host.now();
        }
        let is_copied = self.copy_with_peer(resources, request, length, local);
        // An answer from the peer would take at least as long as this copy did.
        let ended = resources.host.now();
        self.requester.pipeline.expected_by = ended + (ended - began) / 2;
        is_copied.then_some(Way::Copied)
    }
}
