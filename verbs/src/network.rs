//! What becomes of QPs and address handles when a link or an address goes.

use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Engine, EventSource, Host, Path, Plug, Route};
use softcm_abi::{EventType, PORT};
use std::net::Ipv6Addr;

/// Whether packets can leave by a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathState {
    Open,
    NoCarrier,
    LinkDown,
    /// For good: if the address comes back, it is another entry of the GID table.
    SourceGone,
}

impl PathState {
    pub(crate) fn fails_work(self) -> bool {
        matches!(self, Self::LinkDown | Self::SourceGone)
    }

    pub(crate) fn loses_packets(self) -> bool {
        self == Self::NoCarrier
    }
}

impl Qp {
    /// Without a route the QP neither sends nor receives, by packets or by direct copies.
    fn lose_route<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.withdraw(resources);
        self.abandon_replies(resources);
        self.leave_window(resources);
        self.route = Route::Nowhere;
        self.lose_outstanding(resources);
    }
}

impl<H: Host> Engine<H> {
    /// Tells every context of the device something about its port.
    pub fn raise_port_event(&mut self, device: Plug, kind: EventType) {
        let resources = &mut self.resources;
        for context in resources.contexts.ids_where(|open| open.device == device) {
            if resources.live_context(context).is_ok() {
                resources.raise(context, kind, EventSource::Device, PORT.into());
            }
        }
    }

    /// A link is being disabled. Its QPs are flushed, with those that have no path yet.
    pub fn disable_link(&mut self, device: Plug, is_on_link: impl Fn(&Path) -> bool) {
        let on_link = self
            .qps
            .numbers_where(|qp| qp.device == device && qp.path.as_ref().is_none_or(&is_on_link));
        for qpn in on_link {
            self.with_qp(qpn, |qp, resources| qp.fail(resources));
        }
        self.mark_handles(PathState::LinkDown, |owner, path| owner == device && is_on_link(path));
    }

    /// A link has lost its carrier. Its QPs keep trying for as long as their attributes say.
    pub fn lose_carrier(&mut self, device: Plug, is_on_link: impl Fn(&Path) -> bool) {
        // The network loses the packets for other hosts by itself.
        let is_cut = |qp: &Qp| {
            qp.device == device && !qp.route.is_lossy() && qp.path.as_ref().is_some_and(&is_on_link)
        };
        for qpn in self.qps.numbers_where(is_cut) {
            self.with_qp(qpn, Qp::lose_route);
        }
        self.mark_handles(PathState::NoCarrier, |owner, path| owner == device && is_on_link(path));
    }

    /// The link's paths work again. QPs that failed meanwhile stay in the error state.
    pub fn enable_link(&mut self, device: Plug, is_on_link: impl Fn(&Path) -> bool) {
        let is_cut = |qp: &Qp| {
            (qp.device, qp.route, qp.path_state) == (device, Route::Nowhere, PathState::Open)
        };
        for qpn in self.qps.numbers_where(is_cut) {
            self.with_qp(qpn, |qp, resources| {
                if let Some(path) = qp.path.filter(&is_on_link) {
                    qp.route = resources.host.route(&path, qp.peer());
                    qp.publish(resources);
                }
            });
        }
        self.mark_handles(PathState::Open, |owner, path| owner == device && is_on_link(path));
    }

    /// An address has left the GID table. QPs that send from it hear nothing more, and their next
    /// packet fails.
    pub fn end_paths_from(&mut self, source: Ipv6Addr) {
        for qpn in self.qps.numbers_where(|qp| qp.path.is_some_and(|path| path.source == source)) {
            self.with_qp(qpn, |qp, resources| {
                qp.path_state = PathState::SourceGone;
                qp.lose_route(resources);
            });
        }
        self.mark_handles(PathState::SourceGone, |_, path| path.source == source);
    }

    fn mark_handles(&mut self, state: PathState, is_chosen: impl Fn(Plug, &Path) -> bool) {
        let resources = &mut self.resources;
        let chosen = resources.ahs.ids_where(|ah| {
            ah.state != PathState::SourceGone
                && resources.live_pd(ah.pd).is_ok_and(|(_, device)| is_chosen(device, &ah.path))
        });
        chosen.into_iter().for_each(|id| resources.ahs[id].state = state);
    }
}
