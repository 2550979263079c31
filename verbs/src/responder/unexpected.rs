//! Packets for a QP that is not ready for them, or that names another peer or other GIDs.

use super::replies::{report_drop, turn_back};
use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Flags, Header, Host, Op, RequestFailure, Route, Syndrome};

impl Qp {
    /// Returns whether the request was looked at.
    ///
    /// On a wire, a connected packet does not say which QP sent it. So one with the right GIDs is
    /// carried out, and the answer goes to the QP that this one names.
    #[cold]
    pub(crate) fn take_unexpected<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        from: Route,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> bool {
        if op == Op::Proceed {
            // The reads that it is for may have been taken here.
            self.send_replies(resources);
        }
        let is_heard = op.is_request() && !from.is_lossy() && self.listens_to(header);
        let is_taken = is_heard && !self.route.is_lossy() && self.has_gids_of(header);
        if is_taken && header.has(Flags::BY_REFERENCE) {
            turn_back(&mut resources.host, from, header, Syndrome::SendByValue);
            return true;
        }
        if is_taken {
            self.take_request(resources, op, header, payload);
        } else if is_heard {
            self.note_failure(resources, RequestFailure::GidMismatch);
        }
        report_drop(&mut resources.host, from, op, header);
        is_taken
    }
}
