//! Queue pairs: what one holds, and how it is made, failed and destroyed.

mod modify;
mod table;
mod transitions;

pub(crate) use table::QpTable;

use crate::engine::Resources;
use crate::error::{require, unused, within};
use crate::events::Tally;
use crate::keys::Entry;
use crate::network::PathState;
use crate::requester::{Intake, Requester};
use crate::responder::Responder;
use crate::{
    Card, Claimant, ContextId, CqId, Engine, Error, EventSource, Header, Host, Observation, Path,
    PathSummary, PdId, Plug, Qpn, Result, Route, SrqId,
};
use softcm_abi::{Access, EventType, Mtu, QpState, QpType, ibv_qp_attr, ibv_qp_cap};

/// What to create.
#[derive(Clone, Copy)]
pub struct QpSpec {
    pub service: QpType,
    pub pd: PdId,
    pub send_cq: CqId,
    pub recv_cq: CqId,
    pub srq: Option<SrqId>,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    /// Comes back with the QP's asynchronous events.
    pub cookie: usize,
}

/// A QP as a listing shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSummary {
    pub number: Qpn,
    pub service: QpType,
    pub state: QpState,
    pub peer: Option<Qpn>,
}

pub(crate) struct Qp {
    pub number: Qpn,
    pub service: QpType,
    pub state: QpState,
    pub context: ContextId,
    pub device: Plug,
    pub pd: PdId,
    pub send_cq: CqId,
    pub recv_cq: CqId,
    pub srq: Option<SrqId>,
    pub signal_all: bool,
    /// As the program last set them.
    pub attributes: ibv_qp_attr,
    pub path: Option<Path>,
    pub path_state: PathState,
    pub route: Route,
    /// The largest payload of one packet.
    pub segment: u32,
    /// Of the packets that this QP sends.
    pub summary: PathSummary,
    /// The digest of the GIDs in the packets that it takes.
    peer_gids: u16,
    /// It was connected before its last reset, so a peer's sequence numbers may be from then.
    pub is_reused: bool,
    /// A type 2 window may be bound to it.
    pub has_bound: bool,
    /// Whether the QP is in the queue for room on some route.
    pub blocked: bool,
    pub intake: Intake,
    pub requester: Requester,
    pub responder: Responder,
    pub groups: u32,
    pub async_events: Tally,
    cookie: usize,
    published: bool,
    pub retired: bool,
}

fn checked_capacity(card: &Card, spec: &QpSpec) -> Result<ibv_qp_cap> {
    let wanted = spec.cap;
    let (max_recv_wr, max_recv_sge) =
        if spec.srq.is_some() { (0, 0) } else { (wanted.max_recv_wr, wanted.max_recv_sge) };
    within("max_send_wr", wanted.max_send_wr, 0..=card.max_queue_depth)?;
    within("max_recv_wr", max_recv_wr, 0..=card.max_queue_depth)?;
    within("max_send_sge", wanted.max_send_sge, 0..=card.max_sge)?;
    within("max_recv_sge", max_recv_sge, 0..=card.max_sge)?;
    within("max_inline_data", wanted.max_inline_data, 0..=card.max_inline)?;
    // A send queue entry has room for either a list or inline data, whichever is larger.
    let entry = wanted.max_inline_data.max(wanted.max_send_sge * 16);
    let (max_send_sge, max_inline_data) = match card.rounds_queues_up {
        true => ((entry / 16).min(card.max_sge), entry.min(card.max_inline)),
        false => (wanted.max_send_sge, wanted.max_inline_data),
    };
    Ok(ibv_qp_cap {
        max_send_wr: card.depth_for(wanted.max_send_wr, card.max_queue_depth),
        max_recv_wr: card.depth_for(max_recv_wr, card.max_queue_depth),
        max_send_sge,
        max_recv_sge,
        max_inline_data,
    })
}

impl<H: Host> Engine<H> {
    /// Returns the QP and its real capacities.
    pub fn create_qp(&mut self, spec: QpSpec) -> Result<(Qpn, ibv_qp_cap)> {
        let resources = &mut self.resources;
        let (context, device) = resources.live_pd(spec.pd)?;
        for cq in [spec.send_cq, spec.recv_cq] {
            let cq = resources.cqs.get(cq)?;
            require(!cq.retired, Error::NoSuchObject)?;
            require(cq.context == context, Error::OtherOwner("the CQ"))?;
        }
        if let Some(srq) = spec.srq {
            let srq = resources.srqs.get(srq)?;
            require(!srq.retired, Error::NoSuchObject)?;
            require(srq.context == context, Error::OtherOwner("the SRQ"))?;
        }
        let cap = checked_capacity(&resources.card, &spec)?;
        let QpSpec { service, pd, send_cq, recv_cq, srq, signal_all, cookie, .. } = spec;
        let intake = Intake::new(resources, &cap);
        let qpn = self.qps.insert(&mut resources.host, |number| Qp {
            number,
            service,
            state: QpState::Reset,
            context,
            device,
            pd,
            send_cq,
            recv_cq,
            srq,
            signal_all,
            attributes: ibv_qp_attr { cap, ..Default::default() },
            path: None,
            path_state: PathState::Open,
            route: Route::Nowhere,
            segment: Route::Nowhere.segment(Mtu::B4096),
            summary: PathSummary::UNSET,
            peer_gids: 0,
            is_reused: false,
            has_bound: false,
            blocked: false,
            intake,
            requester: Requester::default(),
            responder: Responder::new(&cap),
            groups: 0,
            async_events: Tally::default(),
            cookie,
            published: false,
            retired: false,
        })?;
        self.qps.get_mut(qpn)?.count_uses(resources, |users| *users += 1);
        Ok((qpn, cap))
    }

    /// The first half of destruction: the QP stops, and lets go of what it used.
    pub(crate) fn retire_qp(&mut self, qpn: Qpn) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        if self.resources.live_context(qp.context).is_ok() {
            unused(qp.groups)?;
            if qp.has_bound {
                let is_its = |entry: &Entry| entry.grant.is_some_and(|it| it.only_qp == Some(qpn));
                unused(self.resources.keys.ids_where(is_its).len() as u32)?;
            }
        } else if qp.groups > 0 {
            self.detach_everywhere(qpn);
        }
        let qp = self.qps.get_mut(qpn)?;
        if !std::mem::replace(&mut qp.retired, true) {
            qp.reset(&mut self.resources);
            qp.count_uses(&mut self.resources, |users| *users -= 1);
            self.resources.note_orphans(qp.send_cq);
            self.resources.note_orphans(qp.recv_cq);
            self.resources.forget_events(qp.context, EventSource::Qp(qpn));
        }
        Ok(())
    }

    pub fn qp_summaries(&self) -> Vec<QpSummary> {
        let summary = |qp: &Qp| QpSummary {
            number: qp.number,
            service: qp.service,
            state: qp.state,
            peer: Some(qp.peer()).filter(|peer| peer.0 != 0),
        };
        self.qps.iter().map(summary).collect()
    }
}

impl Qp {
    fn count_uses<H: Host>(&self, resources: &mut Resources<H>, change: impl Fn(&mut u32)) {
        change(&mut resources.pds[self.pd].users);
        change(&mut resources.cqs[self.send_cq].users);
        change(&mut resources.cqs[self.recv_cq].users);
        if let Some(srq) = self.srq {
            change(&mut resources.srqs[srq].users);
        }
    }

    #[inline]
    pub(crate) fn peer(&self) -> Qpn {
        Qpn(self.attributes.dest_qp_num)
    }

    #[inline]
    pub(crate) fn claim(&self, need: Access) -> Claimant {
        Claimant { pd: self.pd, qp: self.number, need }
    }

    #[inline]
    pub(crate) fn is_receiving(&self) -> bool {
        matches!(self.state, QpState::Rtr | QpState::Rts | QpState::Sqd)
    }

    /// Whether a connected packet is from this QP's peer, and the QP is ready for it.
    #[inline(always)]
    pub(crate) fn accepts(&self, from: Route, header: &Header) -> bool {
        self.listens_to(header)
            && from == self.route
            && (from.is_lossy()
                || header.src_qp == self.attributes.dest_qp_num && self.has_gids_of(header))
    }

    #[inline]
    pub(crate) fn listens_to(&self, header: &Header) -> bool {
        self.is_receiving() && header.service == self.service.0
    }

    /// A packet that reports a drop is from no QP, and has no GIDs.
    #[inline]
    pub(crate) fn has_gids_of(&self, header: &Header) -> bool {
        header.gids == self.peer_gids || header.gids == 0
    }

    /// A header addressed to the peer.
    #[inline]
    pub(crate) fn header(&self, op: crate::Op) -> Header {
        let (dest_qp, src_qp) = (self.attributes.dest_qp_num, self.number.0);
        let mtu_and_run = self.summary.mtu as u8 | self.requester.copies.run << 3;
        Header {
            op: op as u8,
            service: self.service.0,
            dest_qp,
            src_qp,
            mtu_and_run,
            gids: self.summary.gids,
            ..Header::default()
        }
    }

    pub(crate) fn raise<H: Host>(&self, resources: &mut Resources<H>, kind: EventType) {
        resources.raise(self.context, kind, EventSource::Qp(self.number), self.cookie);
    }

    pub(crate) fn block_on<H: Host>(&mut self, resources: &mut Resources<H>, route: Route) {
        if !std::mem::replace(&mut self.blocked, true) {
            resources.blocked.entry(route).or_default().push_back(self.number);
        }
    }

    pub(crate) fn unblock<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.blocked = false;
        self.send_replies(resources);
        self.transmit(resources);
    }

    /// Peers stop reaching memory through this QP, before any buffer goes back to the program.
    pub(crate) fn withdraw<H: Host>(&mut self, resources: &mut Resources<H>) {
        if std::mem::take(&mut self.published) {
            resources.host.withdraw_qp(self.number);
        }
    }

    /// Enters the error state and flushes both queues.
    pub(crate) fn fail<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.state == QpState::Err {
            return;
        }
        self.stop(resources);
        if let Some(next) = self.after_untold_copies(resources) {
            self.responder.expect(next);
        }
        self.state = QpState::Err;
        resources.host.observe(Observation::QpChanged { qp: self.number, state: self.state });
        self.flush_sends(resources);
        self.flush_receives(resources);
        if self.srq.is_some() {
            self.raise(resources, EventType::LastWqeReached);
        }
    }

    /// Forgets all work, with no completions.
    fn reset<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.stop(resources);
        self.is_reused |= self.path.is_some();
        self.state = QpState::Reset;
        self.route = Route::Nowhere;
        self.path = None;
        self.blocked = false;
        // A query still shows where the sequence numbers stood.
        let (sent, received) = (self.requester.next(), self.responder.shown_psn());
        resources.forget_slots(self.send_cq, self.number);
        self.intake = Intake::new(resources, &self.attributes.cap);
        self.requester = Requester::default();
        self.responder = Responder::new(&self.attributes.cap);
        self.requester.skip_to(sent);
        self.responder.expect(received);
    }

    fn stop<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.withdraw(resources);
        self.abandon_replies(resources);
        self.end_copies(resources);
        self.forget_late_acks();
        resources.release_held(self.number);
        self.leave_window(resources);
        resources.set_timer(self.number, &mut self.requester.deadline, None);
    }
}
