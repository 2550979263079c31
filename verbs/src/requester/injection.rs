//! Sends that a fault rule makes fail.

use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Engine, Host, Qpn, Result, SendFailure, SendRequest, Syndrome};
use softcm_abi::{QpType, WcStatus};

impl<H: Host> Engine<H> {
    /// Posts a request that is never carried out. Once all earlier work has completed it completes
    /// with `status`, and the QP fails.
    #[cold]
    pub fn post_failing_send(
        &mut self,
        qpn: Qpn,
        request: SendRequest,
        status: WcStatus,
    ) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let length = qp.check_send(&self.resources.card, &request, 0)?;
        qp.queue_behind(
            &mut self.resources,
            request,
            length,
            Some(Box::new(SendFailure::Injected(status))),
        );
        Ok(())
    }
}

impl Qp {
    /// A remote error is one that the responder found, so it fails too. A request that was never
    /// sent can have one only by injection.
    #[cold]
    pub(super) fn share_injected_failure<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        status: WcStatus,
    ) {
        let syndrome = match status {
            WcStatus::RemInvReqErr => Syndrome::InvalidRequest,
            WcStatus::RemAccessErr => Syndrome::AccessError,
            WcStatus::RemOpErr => Syndrome::OperationError,
            _ => return,
        };
        if self.service == QpType::RC && self.route.allows_direct_copies() {
            self.touch_peer(resources, syndrome.to_raw());
        }
    }
}
