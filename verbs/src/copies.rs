//! Keeps sequence numbers right across direct copies, which the responder does not see.
//!
//! A copy takes the numbers that its packets would have. Copies with no packet between them are a
//! run, and every packet names the last run. A responder that sees a new run takes the packet's
//! number as the one to expect: the copies were allowed only because the two ends were in step.

use crate::engine::Resources;
use crate::hot_path::rarely;
use crate::qp::Qp;
use crate::{Header, Host, Op, Psn, Qpn};

/// A header has five bits for a run's number, and 0 says that there has been none.
const LAST_RUN: u8 = 31;

/// How far a QP's copies have got, for a peer whose program asks before a packet tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyMark {
    pub peer: Qpn,
    pub run: u8,
    pub next: Psn,
}

/// A requester's side.
#[derive(Default)]
pub(crate) struct Copies {
    pub run: u8,
    /// No packet has followed the last copy.
    pub is_untold: bool,
    /// The peer has been told of the first.
    pub have_begun: bool,
}

impl Qp {
    #[inline(always)]
    pub(crate) fn count_copy<H: Host>(&mut self, resources: &mut Resources<H>, length: u32) {
        let next = self.requester.next().plus(self.summary.packets_for(length));
        self.requester.skip_to(next);
        let copies = &mut self.requester.copies;
        if !std::mem::replace(&mut copies.is_untold, true) {
            copies.run = copies.run % LAST_RUN + 1;
        }
        let run = copies.run;
        resources.host.publish_copies(self.number, Some(CopyMark { peer: self.peer(), run, next }));
    }

    pub(crate) fn touch_peer<H: Host>(&mut self, resources: &mut Resources<H>, syndrome: u8) {
        let header = Header { psn: self.requester.next(), syndrome, ..self.header(Op::Touch) };
        resources.host.send_control(self.route, &header, &[]);
        self.requester.copies.is_untold = false;
    }

    /// The QP is stopping, so no request will tell the peer of the last copies.
    pub(crate) fn end_copies<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.requester.copies.is_untold {
            self.touch_peer(resources, 0);
        }
        if std::mem::take(&mut self.requester.copies.have_begun) {
            resources.host.publish_copies(self.number, None);
        }
    }

    /// The number to expect, if the peer has made copies that no packet has told of yet.
    pub(crate) fn after_untold_copies<H: Host>(&self, resources: &Resources<H>) -> Option<Psn> {
        let seen = self.responder.peer_run.filter(|_| self.responder.is_touched)?;
        let mark = resources.host.copies_of(self.route, self.peer())?;
        (self.is_receiving() && mark.peer == self.number && mark.run != seen).then_some(mark.next)
    }

    /// Call for each request of the peer's, before its number is looked at.
    #[inline(always)]
    pub(crate) fn follow_copies(&mut self, header: &Header) {
        if self.responder.peer_run.is_some_and(|seen| seen != header.copy_run()) {
            rarely();
            self.responder.peer_run = Some(header.copy_run());
            if header.copy_run() != 0 {
                self.responder.expect(header.psn);
            }
        }
    }
}
