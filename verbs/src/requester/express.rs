//! The common case, without the queue's machinery: one piece of memory, a local peer, and nothing
//! waiting ahead. Whatever is amiss is left to the general path to find again and report.

use super::pipeline::Way;
use crate::engine::Resources;
use crate::hot_path::{rarely, usually};
use crate::qp::Qp;
use crate::{Flags, Host, Local, Op, Part, SendData, SendRequest};
use softcm_abi::{Access, QpState, QpType, SendFlags, WcStatus, WrOpcode};

/// With this much unacknowledged, the program is streaming, and does not wait for each message.
const STREAM: usize = 8;

pub(super) enum Express {
    /// As one packet, with the next sequence number.
    Sent,
    /// Copied without a packet.
    Complete,
}

impl Qp {
    #[inline(always)]
    pub(super) fn try_express<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        request: &SendRequest,
        length: u32,
    ) -> Option<Express> {
        let requester = &self.requester;
        let is_clear = self.state == QpState::Rts
            && self.service == QpType::RC
            && self.route.allows_direct_copies()
            && requester.cursor == requester.queue.len()
            && requester.pause.is_none()
            && requester.room() > 0
            && !self.blocked
            && !request.flags.contains(SendFlags::FENCE);
        if !is_clear {
            rarely();
            return None;
        }
        let need =
            if request.opcode == WrOpcode::Read { Access::LOCAL_WRITE } else { Access::empty() };
        let memory;
        let (part, local) = match &request.data {
            SendData::Inline(bytes) => (Part::Bytes(bytes), Local::Inline(bytes)),
            SendData::Registered(_) => return None,
            SendData::One(only) => {
                memory = [resources
                    .keys
                    .locate(self.claim(need), only.lkey, only.addr, length.into())
                    .ok()?];
                (Part::Memory(memory[0]), Local::Memory(&memory))
            }
        };
        let op = match request.opcode {
            WrOpcode::Send | WrOpcode::SendWithImm => Op::Send,
            WrOpcode::WriteWithImm => Op::Write,
            WrOpcode::Write | WrOpcode::Read
                if requester.copies.have_begun
                    && requester.queue.is_empty()
                    && length > 0
                    && !self.lacks_depth_for(request) =>
            {
                match self.copy_or_pipeline(resources, request, length, local)? {
                    Way::Copied => {
                        self.count_copy(resources, length);
                        self.report(resources, request, length, WcStatus::Success);
                        return Some(Express::Complete);
                    }
                    Way::AsPackets => (request.opcode == WrOpcode::Write).then_some(Op::Write)?,
                }
            }
            WrOpcode::Write | WrOpcode::Read if !requester.queue.is_empty() => {
                self.requester.pipeline.has_backlog = true;
                if request.opcode == WrOpcode::Read {
                    return None;
                }
                self.requester.pipeline.note_packet();
                Op::Write
            }
            _ => return None,
        };
        if length > self.segment {
            rarely();
            return None;
        }
        let mut flags = Flags::FIRST | Flags::LAST;
        flags.set(Flags::STREAMING, self.requester.cursor >= STREAM);

        let header = self.header_for(request, length, op, flags);
        usually(resources.host.send(self.route, &header, &[part]).ok()).map(|()| Express::Sent)
    }
}
