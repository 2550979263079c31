//! The common case, without the general path's bookkeeping: a whole send, in sequence, for a
//! receive of one piece. Whatever is amiss is left to the general path to find again and report.

use crate::engine::Resources;
use crate::hot_path::{rarely, usually};
use crate::qp::Qp;
use crate::{Flags, Header, Host};
use softcm_abi::{Access, QpState, QpType, WcOpcode};

impl Qp {
    /// Gives `None`, with nothing changed, unless the send took a receive.
    #[inline(always)]
    pub(crate) fn try_receive_whole<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        payload: &[u8],
    ) -> Option<()> {
        let whole = Flags::FIRST | Flags::LAST;
        let shape = Flags::from_bits_retain(header.flags)
            & (whole | Flags::BY_REFERENCE | Flags::INVALIDATE);
        let responder = &self.responder;
        let receive = usually(responder.receives.posted.front())?;
        let [only] = usually(<&[_; 1]>::try_from(receive.list.as_slice()).ok())?;
        let is_plain = shape == whole
            && (self.state == QpState::Rts || responder.established)
            && self.service == QpType::RC
            && header.psn == responder.expected
            && responder.peer_run.is_some()
            && header.sender_mtu().is_none_or(|mtu| mtu == self.summary.mtu)
            && responder.message.is_none()
            && responder.filling.is_none()
            && receive.failure.is_none()
            && !resources.watches_memory()
            && payload.len() <= self.segment.min(only.length) as usize;
        if !is_plain {
            rarely();
            return None;
        }
        let (claimant, wr_id) = (self.claim(Access::LOCAL_WRITE), receive.wr_id);
        let buffer =
            resources.keys.locate(claimant, only.lkey, only.addr, only.length.into()).ok()?;
        usually(resources.host.write(buffer, payload).ok())?;

        self.responder.receives.posted.pop_front();
        let length = payload.len() as u32;
        if let Err(failure) = self.report_receive(resources, wr_id, header, WcOpcode::Recv, length)
        {
            rarely();
            self.refuse(resources, failure, header);
            return Some(());
        }
        let responder = &mut self.responder;
        (responder.refused, responder.starved) = (false, false);
        responder.expected = responder.expected.plus(self.summary.packets_for(length));
        responder.messages_received = responder.messages_received.wrapping_add(1);
        self.owe_ack(resources);
        Some(())
    }
}
