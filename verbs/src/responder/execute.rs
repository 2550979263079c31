//! Checks a request that is in sequence, and carries it out. Every route shares these checks.

use super::replies::Reply;
use crate::engine::Resources;
use crate::limits::{MAX_MESSAGE, MAX_RD_ATOMIC};
use crate::packet::{Reference, packets_for};
use crate::qp::Qp;
use crate::{AtomicOp, Claimant, Direction, Flags, Header, Host, Op, Qpn, Span, Transfer};
use softcm_abi::{Access, QpType, WcFlags, WcOpcode, WcStatus, ibv_wc};
use zerocopy::FromBytes;

/// A message of several packets, part of the way through.
#[derive(Clone, Copy)]
pub(super) enum Message {
    Send { received: u32 },
    Write { received: u32, length: u32, key: u32, address: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refusal {
    NoReceive,
    CannotFetch,
    Invalid,
    Access,
    ReceiveTooShort,
    ReceiveUnwritable,
    Injected(WcStatus),
}

/// The bytes that a packet brings.
#[derive(Clone, Copy)]
enum Content<'a> {
    Here(&'a [u8]),
    AtSender(Reference),
}

impl Content<'_> {
    #[inline]
    fn length(self) -> u32 {
        match self {
            Self::Here(bytes) => bytes.len() as u32,
            Self::AtSender(reference) => reference.length,
        }
    }
}

#[inline]
fn ensure(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}

impl Qp {
    /// Returns how many sequence numbers the request covers.
    #[inline]
    pub(super) fn execute<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> Result<u32, Refusal> {
        ensure(header.has(Flags::FIRST) == self.responder.message.is_none(), Refusal::Invalid)?;
        let packets = match op {
            Op::Send | Op::Write => {
                let content = self.content(header, payload)?;
                match op {
                    Op::Send => self.execute_send(resources, header, content)?,
                    _ => self.execute_write(resources, header, content)?,
                }
                packets_for(content.length(), self.segment)
            }
            _ => self.execute_query(resources, op, header, payload)?,
        };
        if header.has(Flags::LAST) {
            self.responder.message = None;
            self.responder.messages_received = self.responder.messages_received.wrapping_add(1);
        }
        Ok(packets)
    }

    #[inline]
    fn content<'a>(&self, header: &Header, payload: &'a [u8]) -> Result<Content<'a>, Refusal> {
        if header.has(Flags::BY_REFERENCE) {
            let reference = Reference::read_from_bytes(payload).map_err(|_| Refusal::Invalid)?;
            let whole = header.has(Flags::FIRST) && header.has(Flags::LAST);
            ensure(
                whole && !self.route.is_lossy() && reference.length <= MAX_MESSAGE,
                Refusal::Invalid,
            )?;
            return Ok(Content::AtSender(reference));
        }
        let segment = self.segment as usize;
        ensure(
            payload.len() == segment || payload.len() < segment && header.has(Flags::LAST),
            Refusal::Invalid,
        )?;
        Ok(Content::Here(payload))
    }

    /// Copies the content to `spans`. `fault` is the refusal if they are no longer mapped.
    fn place<H: Host>(
        &self,
        resources: &mut Resources<H>,
        spans: &[Span],
        content: Content<'_>,
        fault: Refusal,
    ) -> Result<(), Refusal> {
        match content {
            Content::Here(bytes) => resources.scatter(spans, bytes).map_err(|_| fault),
            Content::AtSender(Reference { address, length, key }) => {
                let (direction, service, own_qp, peer_qp) =
                    (Direction::Fetch, self.service, self.number, self.peer());
                let transfer = Transfer {
                    direction,
                    service,
                    own_qp,
                    peer_qp,
                    key,
                    address,
                    length,
                    local: spans,
                };
                ensure(resources.host.transfer(self.route, &transfer), Refusal::CannotFetch)
            }
        }
    }

    #[inline]
    fn take_receive<H>(&mut self, resources: &mut Resources<H>) -> Result<(), Refusal> {
        if self.responder.filling.is_none() {
            self.responder.filling = match self.srq {
                Some(srq) => resources.take_shared_receive(srq),
                None => self.responder.receives.posted.pop_front(),
            };
        }
        let receive = self.responder.filling.as_ref().ok_or(Refusal::NoReceive)?;
        receive.failure.map_or(Ok(()), |status| Err(Refusal::Injected(status)))
    }

    #[inline]
    fn execute_send<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        content: Content<'_>,
    ) -> Result<(), Refusal> {
        let offset = match self.responder.message {
            None => 0,
            Some(Message::Send { received }) => received,
            Some(Message::Write { .. }) => return Err(Refusal::Invalid),
        };
        self.take_receive(resources)?;
        let receive = self.responder.filling.as_ref().ok_or(Refusal::NoReceive)?;
        let received = offset + content.length();
        ensure(
            u64::from(received) <= receive.capacity() && received <= MAX_MESSAGE,
            Refusal::ReceiveTooShort,
        )?;

        let pd = self.srq.map_or(self.pd, |srq| resources.srqs[srq].pd);
        let claimant = Claimant { pd, ..self.claim(Access::LOCAL_WRITE) };
        let spans = resources.keys.resolve(claimant, &receive.list, offset, content.length());
        let unwritable = Refusal::ReceiveUnwritable;
        self.place(resources, &spans.ok_or(unwritable)?, content, unwritable)?;
        if !header.has(Flags::LAST) {
            self.responder.message = Some(Message::Send { received });
            return Ok(());
        }
        if header.has(Flags::INVALIDATE) {
            resources.invalidate(self.pd, header.word).map_err(|_| Refusal::Invalid)?;
        }
        self.complete_receive(resources, header, WcOpcode::Recv, received);
        Ok(())
    }

    fn execute_write<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        content: Content<'_>,
    ) -> Result<(), Refusal> {
        let (offset, length, key, address) = match self.responder.message {
            None => (0, header.length, header.key, header.address),
            Some(Message::Write { received, length, key, address }) => {
                (received, length, key, address)
            }
            Some(Message::Send { .. }) => return Err(Refusal::Invalid),
        };
        let received = offset + content.length();
        let adds_up = if header.has(Flags::LAST) { received == length } else { received < length };
        ensure(
            adds_up && length <= MAX_MESSAGE && !header.has(Flags::INVALIDATE),
            Refusal::Invalid,
        )?;
        let start = self.remote_memory(resources, Access::REMOTE_WRITE, key, address, length)?;
        let notifies = header.has(Flags::IMMEDIATE) && header.has(Flags::LAST);
        if notifies {
            self.take_receive(resources)?;
        }
        if content.length() > 0 {
            let span = Span { address: start + u64::from(offset), length: content.length().into() };
            self.place(resources, &[span], content, Refusal::Access)?;
        }
        self.responder.message = Some(Message::Write { received, length, key, address });
        if notifies {
            self.complete_receive(resources, header, WcOpcode::RecvWriteWithImm, length);
        }
        Ok(())
    }

    /// The real address of the bytes that a peer names. No key is checked for none at all.
    pub(super) fn remote_memory<H>(
        &self,
        resources: &Resources<H>,
        need: Access,
        key: u32,
        address: u64,
        length: u32,
    ) -> Result<u64, Refusal> {
        ensure(self.remote_access().contains(need), Refusal::Invalid)?;
        if length == 0 {
            return Ok(0);
        }
        resources.keys.locate(self.claim(need), key, address, length.into()).ok_or(Refusal::Access)
    }

    /// Queues the response to a read or an atomic.
    fn execute_query<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> Result<u32, Refusal> {
        let whole = header.has(Flags::FIRST) && header.has(Flags::LAST);
        ensure(whole && self.responder.replies.len() <= MAX_RD_ATOMIC.into(), Refusal::Invalid)?;
        let (need, atomic) =
            match (op, <[u64; 2]>::read_from_bytes(payload), u64::read_from_bytes(payload)) {
                (Op::Read, ..) if payload.is_empty() && header.length <= MAX_MESSAGE => {
                    self.remote_memory(
                        resources,
                        Access::REMOTE_READ,
                        header.key,
                        header.address,
                        header.length,
                    )?;
                    self.responder.replies.push_back(Reply::read(header));
                    return Ok(packets_for(header.length, self.segment));
                }
                (Op::CompareSwap, Ok([swap, compare]), _) => {
                    (Access::REMOTE_ATOMIC, AtomicOp::CompareSwap { compare, swap })
                }
                (Op::FetchAdd, Ok([amount, _]), _) => {
                    (Access::REMOTE_ATOMIC, AtomicOp::Add(amount))
                }
                (Op::AtomicWrite, _, Ok(value)) => (Access::REMOTE_WRITE, AtomicOp::Store(value)),
                _ => return Err(Refusal::Invalid),
            };
        let address = self.remote_memory(resources, need, header.key, header.address, 8)?;
        ensure(address.is_multiple_of(8), Refusal::Invalid)?;
        let old = resources.host.atomic(address, atomic).map_err(|_| Refusal::Access)?;
        if self.route.is_lossy() {
            let results = &mut self.responder.atomic_results;
            results.truncate(usize::from(MAX_RD_ATOMIC) - 1);
            results.push_front((header.psn, old));
        }
        self.responder.replies.push_back(Reply::atomic(op, header, old));
        Ok(1)
    }

    #[inline]
    fn complete_receive<H>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        opcode: WcOpcode,
        length: u32,
    ) {
        if let Some(receive) = self.responder.filling.take() {
            self.report_receive(resources, receive.wr_id, header, opcode, length);
        }
    }

    #[inline(always)]
    pub(super) fn report_receive<H>(
        &self,
        resources: &mut Resources<H>,
        wr_id: u64,
        header: &Header,
        opcode: WcOpcode,
        length: u32,
    ) {
        let is_datagram = self.service == QpType::UD;
        let mut flags = WcFlags::empty();
        flags.set(WcFlags::GRH, is_datagram);
        flags.set(WcFlags::WITH_IMM, header.has(Flags::IMMEDIATE));
        flags.set(WcFlags::WITH_INV, header.has(Flags::INVALIDATE));
        let completion = ibv_wc {
            wr_id,
            opcode: opcode as u32,
            byte_len: length,
            imm_data: if header.has(Flags::IMMEDIATE | Flags::INVALIDATE) {
                header.word
            } else {
                0
            },
            qp_num: self.number.0,
            src_qp: if is_datagram { Qpn(header.src_qp) } else { self.peer() }.0,
            wc_flags: flags.bits(),
            ..ibv_wc::default()
        };
        resources.complete(self.recv_cq, completion, header.has(Flags::SOLICITED));
    }
}
