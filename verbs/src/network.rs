//! What becomes of QPs and address handles when a link or an address goes.

use crate::{Engine, EventSource, Host, Path, Plug, Route};
use softcm_abi::{EventType, PORT};
use std::net::Ipv6Addr;

/// Whether packets can leave by a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathState {
    Open,
    LinkDown,
    /// For good: if the address comes back, it is another entry of the GID table.
    SourceGone,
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

    /// The link's address handles work again. Its QPs stay in the error state.
    pub fn enable_link(&mut self, device: Plug, is_on_link: impl Fn(&Path) -> bool) {
        self.mark_handles(PathState::Open, |owner, path| owner == device && is_on_link(path));
    }

    /// An address has left the GID table. QPs that send from it hear nothing more, and their next
    /// packet fails.
    pub fn end_paths_from(&mut self, source: Ipv6Addr) {
        for qpn in self.qps.numbers_where(|qp| qp.path.is_some_and(|path| path.source == source)) {
            self.with_qp(qpn, |qp, resources| {
                qp.withdraw(resources);
                qp.abandon_replies(resources);
                qp.leave_window(resources);
                (qp.route, qp.path_state) = (Route::Nowhere, PathState::SourceGone);
                qp.lose_outstanding(resources);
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
