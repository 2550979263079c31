//! Reads on a strict card: how many are in flight, and the unfenced requests that pass them.
//!
//! On a wire both are matters of timing. A local requester says them in its packets instead, so
//! that they do not depend on how the two processes are scheduled.

use crate::engine::Resources;
use crate::packet::QueryHint;
use crate::qp::Qp;
use crate::{Card, Host, Op, SendRequest};
use softcm_abi::{SendFlags, WrOpcode};

impl Qp {
    /// Whether a write or read may be done by a direct copy, which the responder does not see.
    #[inline]
    pub(super) fn may_copy(&self, card: &Card, request: &SendRequest) -> bool {
        let needs_packets = request.opcode == WrOpcode::Read
            && (card.enforces_read_depth || card.lets_writes_pass_reads);
        !needs_packets && self.requester.late_acks.is_none()
    }

    /// For the header of the read or atomic that is about to be sent.
    pub(super) fn hint_for_query<H: Host>(&mut self, resources: &mut Resources<H>) -> u8 {
        if self.route.is_lossy() {
            return 0;
        }
        if resources.card.lets_writes_pass_reads
            && !self.requester.holds_reads
            && self.is_read_that_can_be_passed()
        {
            self.requester.holds_reads = resources.choices.pass_read.takes_chance();
        }
        QueryHint { ahead: self.requester.asked as u8, is_held: self.requester.holds_reads }
            .to_raw()
    }

    /// Whether the current work is a read, and something else will be sent before it is answered.
    fn is_read_that_can_be_passed(&self) -> bool {
        let requester = &self.requester;
        let depth = usize::from(self.attributes.max_rd_atomic).saturating_sub(requester.asked);
        let later = requester.queue.range(requester.cursor + 1..).take(depth);
        let mut unfenced = later.take_while(|work| !work.request.flags.contains(SendFlags::FENCE));
        self.current().request.opcode == WrOpcode::Read
            && unfenced.any(|work| work.request.opcode != WrOpcode::Read)
    }

    /// Call when nothing more is to pass the reads that have been held.
    #[inline(always)]
    pub(super) fn let_reads_proceed<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.requester.holds_reads {
            self.send_proceed(resources);
        }
    }

    #[cold]
    fn send_proceed<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.requester.holds_reads = false;
        resources.host.send_control(self.route, &self.header(Op::Proceed), &[]);
    }
}
