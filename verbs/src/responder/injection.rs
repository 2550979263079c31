//! Receives that a fault rule makes fail, and the responder's half of an injected remote error.

use super::execute::Refusal;
use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Engine, Header, Host, Qpn, Result, SrqId, Syndrome};
use softcm_abi::{EventType, WcStatus, ibv_sge};

impl<H: Host> Engine<H> {
    /// Whether the QP would take this receive.
    #[cold]
    pub fn check_recv(&mut self, qpn: Qpn, list: &[ibv_sge]) -> Result<()> {
        self.qps.get_mut(qpn)?.own_receives()?.check(list)
    }

    #[cold]
    pub fn check_srq_recv(&self, id: SrqId, list: &[ibv_sge]) -> Result<()> {
        self.resources.srqs.get(id)?.queue.check(list)
    }

    /// The receive just posted completes with `status` when a message comes for it.
    #[cold]
    pub fn doom_last_recv(&mut self, qpn: Qpn, status: WcStatus) {
        let posted = self.qps.get_mut(qpn).map(|qp| &mut qp.responder.receives.posted);
        if let Some(receive) = posted.ok().and_then(|posted| posted.back_mut()) {
            receive.failure = Some(status);
        }
    }

    /// The same on a shared queue.
    #[cold]
    pub fn doom_last_srq_recv(&mut self, id: SrqId, status: WcStatus) {
        let posted = self.resources.srqs.get_mut(id).map(|srq| &mut srq.queue.posted);
        if let Some(receive) = posted.ok().and_then(|posted| posted.back_mut()) {
            receive.failure = Some(status);
        }
    }
}

impl Qp {
    /// A plain touch has no syndrome.
    #[cold]
    pub(super) fn take_touch<H: Host>(&mut self, resources: &mut Resources<H>, header: &Header) {
        match Syndrome::from_raw(header.syndrome) {
            Some(Syndrome::InvalidRequest) => self.refuse(resources, Refusal::Invalid, header),
            Some(Syndrome::AccessError) => self.refuse(resources, Refusal::Access, header),
            Some(Syndrome::OperationError) => {
                self.raise(resources, EventType::QpFatal);
                self.refuse(resources, Refusal::ReceiveUnwritable, header);
            }
            _ => {}
        }
    }
}
