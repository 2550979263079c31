//! All of a process's verbs objects, and the calls by which a host drives them.

use crate::address::Ah;
use crate::choices::Choices;
use crate::completion::Cq;
use crate::context::{Context, Pd};
use crate::events::Channel;
use crate::handles::Table;
use crate::hot_path::{rarely, usually};
use crate::keys::Keys;
use crate::lateness::Lateness;
use crate::limits::MAX_KEYS;
use crate::qp::{Qp, QpTable};
use crate::registered::Registered;
use crate::shared_queue::Srq;
use crate::strict_cq::Holds;
use crate::timers::Timers;
use crate::watch::DeviceWrites;
use crate::{
    AhId, CallSite, Card, ChannelId, ContextId, CqId, Header, Host, Op, Path, PdId, Qpn, Route,
    SrqId, responder,
};
use softcm_abi::QpType;
use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv6Addr;

pub struct Engine<H> {
    pub(crate) qps: QpTable,
    pub(crate) groups: BTreeMap<Ipv6Addr, Vec<Qpn>>,
    pub(crate) resources: Resources<H>,
}

/// Everything that a QP may use while it is borrowed itself.
pub(crate) struct Resources<H> {
    pub host: H,
    pub card: Card,
    pub contexts: Table<ContextId, Context>,
    pub pds: Table<PdId, Pd>,
    pub keys: Keys,
    pub channels: Table<ChannelId, Channel>,
    pub cqs: Table<CqId, Cq>,
    pub srqs: Table<SrqId, Srq>,
    pub ahs: Table<AhId, Ah>,
    pub timers: Timers,
    /// QPs that wait for room on a route, in the order they came.
    pub blocked: BTreeMap<Route, VecDeque<Qpn>>,
    /// QPs that owe an acknowledgement at the end of this batch.
    pub owing: Vec<Qpn>,
    /// How many packets are unacknowledged, for each remote host that has any.
    pub flights: BTreeMap<u32, u32>,
    /// Routes whose window has opened in this batch.
    pub roomy: Vec<Route>,
    /// Of the call that is posting.
    pub call_site: CallSite,
    /// Present if the host watches memory.
    pub device_writes: Option<Box<DeviceWrites>>,
    pub registered: Registered,
    pub choices: Choices,
    pub lateness: Lateness,
    pub holds: Holds,
}

impl<H: Host> Engine<H> {
    pub(crate) fn new(host: H) -> Self {
        let card = host.card();
        let resources = Resources {
            device_writes: host.watches_memory().then(Box::default),
            call_site: CallSite::default(),
            host,
            card,
            contexts: Table::new(u32::MAX),
            pds: Table::new(card.max_pd),
            keys: Keys::new(MAX_KEYS),
            channels: Table::new(u32::MAX),
            cqs: Table::new(card.max_cq),
            srqs: Table::new(card.max_srq),
            ahs: Table::new(card.max_ah),
            timers: Timers::new(),
            blocked: BTreeMap::new(),
            owing: Vec::new(),
            flights: BTreeMap::new(),
            roomy: Vec::new(),
            registered: Registered::default(),
            choices: Choices::new(card.seed),
            lateness: Lateness::default(),
            holds: Holds::default(),
        };
        Self { qps: QpTable::new(card.max_qp), groups: BTreeMap::new(), resources }
    }

    #[inline]
    pub fn host(&mut self) -> &mut H {
        &mut self.resources.host
    }

    /// Requests that are posted from now on keep this, for an observer.
    #[inline]
    pub fn set_call_site(&mut self, site: CallSite) {
        self.resources.call_site = site;
    }

    #[inline]
    pub(crate) fn with_qp(&mut self, qpn: Qpn, act: impl FnOnce(&mut Qp, &mut Resources<H>)) {
        if let Ok(qp) = self.qps.get_mut(qpn) {
            act(qp, &mut self.resources);
        }
    }

    /// Takes one packet, and returns whether a QP was there to look at it. After a batch of these,
    /// and before the lock is released, call [`flush_acks`](Self::flush_acks).
    #[inline(always)]
    pub fn receive(&mut self, from: Route, header: &Header, payload: &[u8]) -> bool {
        let Some(op) = usually(Op::from_raw(header.op)) else { return false };
        self.resources.host.count(crate::PortCounter::ReceivedPackets);
        if header.service == QpType::UD.0 {
            rarely();
            return op == Op::Send && self.receive_datagram(header, payload);
        }
        match self.qps.get_mut(Qpn(header.dest_qp)) {
            Ok(qp) if qp.accepts(from, header) => {
                if op.is_for_requester() {
                    qp.take_response(&mut self.resources, op, header, payload);
                    return true;
                }
                qp.follow_copies(header);
                if op != Op::Send
                    || qp.try_receive_whole(&mut self.resources, header, payload).is_none()
                {
                    qp.take_request(&mut self.resources, op, header, payload);
                }
                true
            }
            Ok(qp) => {
                rarely();
                qp.take_unexpected(&mut self.resources, from, op, header, payload)
            }
            Err(_) => {
                rarely();
                responder::report_drop(&mut self.resources.host, from, op, header);
                false
            }
        }
    }

    #[inline(never)]
    fn receive_datagram(&mut self, header: &Header, payload: &[u8]) -> bool {
        let Some(path) = payload.first_chunk().and_then(Path::from_grh) else { return false };
        let addressed = [Qpn(header.dest_qp)];
        let receivers = match addressed {
            [Qpn::MULTICAST] => self.groups.get(&path.destination).map_or(&[][..], Vec::as_slice),
            _ => &addressed,
        };
        let mut delivered = false;
        for qpn in receivers {
            if let Ok(qp) = self.qps.get_mut(*qpn)
                && self.resources.host.reaches(&path, qp.device)
            {
                delivered |= qp.take_datagram(&mut self.resources, header, payload);
            }
        }
        delivered
    }

    /// Sends one acknowledgement for each QP that received something in this batch. The program
    /// cannot see a completion before this, so a peer's send succeeds whatever it does next.
    #[inline]
    pub fn flush_acks(&mut self) {
        while let Some(qpn) = self.resources.owing.pop() {
            self.with_qp(qpn, Qp::pay_ack);
        }
        self.give_turns();
    }

    #[inline]
    fn give_turns(&mut self) {
        while let Some(route) = self.resources.roomy.pop() {
            self.resume(route);
        }
    }

    /// There is room again on `route`, or its peer has gone.
    pub fn resume(&mut self, route: Route) {
        let Some(mut waiting) = self.resources.blocked.remove(&route) else { return };
        while let Some(qpn) = waiting.pop_front() {
            self.with_qp(qpn, Qp::unblock);
            if let Some(blocked_again) = self.resources.blocked.get_mut(&route) {
                waiting.append(blocked_again);
                *blocked_again = waiting;
                return;
            }
        }
    }

    /// The process at `route` has died, and all that it sent has been received.
    pub fn peer_died(&mut self, route: Route) {
        for qpn in self.qps.numbers_where(|qp| qp.route == route) {
            self.with_qp(qpn, Qp::lose_outstanding);
        }
        self.resume(route);
    }

    pub fn run_timers(&mut self) {
        let now = self.resources.host.now();
        while let Some(&(deadline, qpn)) = self.resources.timers.first() {
            if deadline > now {
                self.resources.host.wake_at(deadline);
                break;
            }
            self.resources.timers.pop_first();
            self.with_qp(qpn, Qp::time_out);
        }
        self.run_late_timers(now);
        self.give_turns();
    }
}
