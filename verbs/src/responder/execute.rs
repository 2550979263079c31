//! Checks a request that is in sequence, and carries it out. Every route shares these checks.

use super::replies::Reply;
use crate::engine::Resources;
use crate::limits::MAX_RD_ATOMIC;
use crate::packet::{QueryHint, Reference};
use crate::qp::Qp;
use crate::strict_cq::Origin;
use crate::watch::Use;
use crate::{
    AtomicOp, Claimant, Direction, Flags, FlushScope, Header, Host, Local, Op, RequestFailure,
    Transfer, User, require,
};
use softcm_abi::{Access, QpType, Span, WcFlags, WcOpcode, ibv_wc};
use zerocopy::FromBytes;

/// A message of several packets, part of the way through.
#[derive(Clone, Copy)]
pub(super) enum Message {
    Send { received: u32 },
    Write { received: u32, length: u32, key: u32, address: u64 },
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

impl Qp {
    /// Returns how many sequence numbers the request covers.
    #[inline]
    pub(super) fn execute<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> Result<u32, RequestFailure> {
        require(
            header.has(Flags::FIRST) == self.responder.message.is_none(),
            RequestFailure::Malformed,
        )?;
        let packets = match op {
            Op::Send | Op::Write => {
                let content = self.content(resources.card.max_message, header, payload)?;
                match op {
                    Op::Send => self.execute_send(resources, header, content)?,
                    _ => self.execute_write(resources, header, content)?,
                }
                self.summary.packets_for(content.length())
            }
            _ => self.execute_query(resources, op, header, payload)?,
        };
        if header.has(Flags::LAST) {
            self.responder.message = None;
            self.responder.messages_received = self.responder.messages_received.wrapping_add(1);
        }
        Ok(packets)
    }

    /// How many sequence numbers a packet of a send or a write covers.
    pub(super) fn packets_in(&self, longest: u32, header: &Header, payload: &[u8]) -> u32 {
        self.summary.packets_for(self.content(longest, header, payload).map_or(0, Content::length))
    }

    #[inline]
    fn content<'a>(
        &self,
        longest: u32,
        header: &Header,
        payload: &'a [u8],
    ) -> Result<Content<'a>, RequestFailure> {
        if header.has(Flags::BY_REFERENCE) {
            let reference =
                Reference::read_from_bytes(payload).map_err(|_| RequestFailure::Malformed)?;
            let whole = header.has(Flags::FIRST) && header.has(Flags::LAST);
            require(
                whole && !self.route.is_lossy() && reference.length <= longest,
                RequestFailure::Malformed,
            )?;
            return Ok(Content::AtSender(reference));
        }
        Ok(Content::Here(payload))
    }

    /// Only a message's last packet may be shorter than the path MTU, and none longer.
    #[inline]
    fn check_size(&self, header: &Header, content: Content<'_>) -> Result<(), RequestFailure> {
        let (length, segment) = (content.length(), self.segment);
        let is_cut_right = matches!(content, Content::AtSender(_))
            || length == segment
            || length == self.summary.mtu.bytes()
            || length < segment && header.has(Flags::LAST);
        let agrees = header.sender_mtu().is_none_or(|mtu| self.summary.cuts_alike(mtu, length));
        require(is_cut_right && agrees, RequestFailure::MtuMismatch { own: self.summary.mtu })
    }

    /// Copies the content to `spans`. `fault` is the refusal if they are no longer mapped.
    fn place<H: Host>(
        &self,
        resources: &mut Resources<H>,
        spans: &[Span],
        content: Content<'_>,
        fault: RequestFailure,
    ) -> Result<(), RequestFailure> {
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
                    path: self.summary,
                    key,
                    address,
                    length,
                    local: Local::Memory(spans),
                };
                require(resources.host.transfer(self.route, &transfer), RequestFailure::CannotFetch)
            }
        }
    }

    #[inline]
    fn take_receive<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
    ) -> Result<(), RequestFailure> {
        if self.responder.filling.is_none() {
            self.responder.filling = match self.srq {
                Some(srq) => resources.take_shared_receive(srq),
                None => self.responder.receives.posted.pop_front(),
            };
        }
        let receive = self.responder.filling.as_ref().ok_or(RequestFailure::NoReceive)?;
        receive.failure.map_or(Ok(()), |status| Err(RequestFailure::InjectedAtReceive(status)))
    }

    #[inline]
    fn execute_send<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        content: Content<'_>,
    ) -> Result<(), RequestFailure> {
        let offset = match self.responder.message {
            None => 0,
            Some(Message::Send { received }) => received,
            Some(Message::Write { .. }) => return Err(RequestFailure::Malformed),
        };
        self.take_receive(resources)?;
        self.check_size(header, content)?;
        let receive = self.responder.filling.as_ref().ok_or(RequestFailure::NoReceive)?;
        let received = offset.saturating_add(content.length());
        let capacity = receive.capacity().min(resources.card.max_message.into());
        require(
            u64::from(received) <= capacity,
            RequestFailure::ReceiveTooShort { length: received, capacity },
        )?;

        let pd = self.srq.map_or(self.pd, |srq| resources.srqs[srq].pd);
        let claimant = Claimant { pd, ..self.claim(Access::LOCAL_WRITE) };
        let spans = resources.keys.resolve(claimant, &receive.list, offset, content.length());
        if resources.watches_memory() && content.length() > 0 {
            resources.watch_list(
                self.number,
                &receive.list,
                User::Receive(receive.site),
                Use::Write,
            );
        }
        self.place(
            resources,
            &spans.map_err(RequestFailure::ReceiveKey)?,
            content,
            RequestFailure::ReceiveUnmapped,
        )?;
        if !header.has(Flags::LAST) {
            self.responder.message = Some(Message::Send { received });
            return Ok(());
        }
        if header.has(Flags::INVALIDATE) {
            resources.invalidate(self.pd, header.word).map_err(RequestFailure::Invalidate)?;
        }
        self.complete_receive(resources, header, WcOpcode::Recv, received)
    }

    fn execute_write<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        content: Content<'_>,
    ) -> Result<(), RequestFailure> {
        let (offset, length, key, address) = match self.responder.message {
            None => (0, header.length, header.key, header.address),
            Some(Message::Write { received, length, key, address }) => {
                (received, length, key, address)
            }
            Some(Message::Send { .. }) => return Err(RequestFailure::Malformed),
        };
        let received = offset.saturating_add(content.length());
        self.check_enabled(Access::REMOTE_WRITE)?;
        // The packet with the immediate data takes a receive before it is checked. Where a local
        // packet stands for several, the first of those would have been checked before that.
        let notifies = header.has(Flags::IMMEDIATE) && header.has(Flags::LAST);
        if notifies && header.sender_mtu().is_none_or(|mtu| content.length() <= mtu.bytes()) {
            self.take_receive(resources)?;
        }
        self.check_size(header, content)?;
        let adds_up = if header.has(Flags::LAST) { received == length } else { received < length };
        require(
            adds_up && length <= resources.card.max_message && !header.has(Flags::INVALIDATE),
            RequestFailure::Malformed,
        )?;
        let whole = self.remote_memory(resources, Access::REMOTE_WRITE, key, address, length)?;
        if notifies {
            self.take_receive(resources)?;
        }
        if content.length() > 0 {
            let span = whole
                .part(offset.into(), content.length().into())
                .ok_or(RequestFailure::Malformed)?;
            self.watch_peer(resources, key, span, Use::Write);
            self.place(resources, &[span], content, RequestFailure::Unmapped)?;
        }
        self.responder.message = Some(Message::Write { received, length, key, address });
        if notifies {
            self.complete_receive(resources, header, WcOpcode::RecvWriteWithImm, length)?;
        }
        Ok(())
    }

    #[inline]
    fn check_enabled(&self, need: Access) -> Result<(), RequestFailure> {
        require(self.remote_access().contains(need), RequestFailure::NotEnabled(need))
    }

    /// The bytes that a peer names. No key is checked for none at all.
    #[inline(always)]
    pub(super) fn remote_memory<H: Host>(
        &self,
        resources: &Resources<H>,
        need: Access,
        key: u32,
        address: u64,
        length: u32,
    ) -> Result<Span, RequestFailure> {
        self.check_enabled(need)?;
        if length == 0 {
            return Ok(Span::EMPTY);
        }
        resources
            .keys
            .locate_for_peer(self.claim(need), key, address, length.into())
            .map_err(RequestFailure::Key)
    }

    /// Queues the response to a read, an atomic or a flush.
    fn execute_query<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> Result<u32, RequestFailure> {
        let whole = header.has(Flags::FIRST) && header.has(Flags::LAST);
        require(whole, RequestFailure::Malformed)?;
        require(
            self.responder.replies.len() <= MAX_RD_ATOMIC.into(),
            RequestFailure::TooManyReads,
        )?;
        if op == Op::Flush {
            self.check_flush(resources, header)?;
            return Ok(self.answer_once(op, header, 0));
        }
        require(self.attributes.max_dest_rd_atomic > 0, RequestFailure::NoReadResources)?;
        if resources.card.enforces_read_depth {
            self.check_read_depth(header)?;
        }
        let (need, atomic) =
            match (op, <[u64; 2]>::read_from_bytes(payload), u64::read_from_bytes(payload)) {
                (Op::Read, ..)
                    if payload.is_empty() && header.length <= resources.card.max_message =>
                {
                    let memory = self.remote_memory(
                        resources,
                        Access::REMOTE_READ,
                        header.key,
                        header.address,
                        header.length,
                    )?;
                    self.watch_peer(resources, header.key, memory, Use::Read);
                    self.responder.replies.push_back(Reply::read(header));
                    return Ok(self.summary.packets_for(header.length));
                }
                (Op::CompareSwap, Ok([swap, compare]), _) => {
                    (Access::REMOTE_ATOMIC, AtomicOp::CompareSwap { compare, swap })
                }
                (Op::FetchAdd, Ok([amount, _]), _) => {
                    (Access::REMOTE_ATOMIC, AtomicOp::Add(amount))
                }
                (Op::AtomicWrite, _, Ok(value)) => (Access::REMOTE_WRITE, AtomicOp::Store(value)),
                _ => return Err(RequestFailure::Malformed),
            };
        let word = self.remote_memory(resources, need, header.key, header.address, 8)?;
        require(word.address().is_multiple_of(8), RequestFailure::Misaligned)?;
        self.watch_peer(resources, header.key, word, Use::Write);
        let old = resources.host.atomic(word, atomic).map_err(|_| RequestFailure::Unmapped)?;
        Ok(self.answer_once(op, header, old))
    }

    /// A local requester says how many it has in flight. Of another host's, only those whose
    /// answers wait here are known.
    fn check_read_depth(&self, header: &Header) -> Result<(), RequestFailure> {
        let ahead = match self.route.is_lossy() {
            true => self.responder.replies.len() as u8,
            false => QueryHint::from_raw(header.syndrome).ahead,
        };
        let limit = self.attributes.max_dest_rd_atomic;
        require(ahead < limit, RequestFailure::ReadDepthExceeded { outstanding: ahead + 1, limit })
    }

    /// Earlier writes are visible as soon as they are carried out, so a flush has only to be allowed.
    fn check_flush<H: Host>(
        &self,
        resources: &Resources<H>,
        header: &Header,
    ) -> Result<(), RequestFailure> {
        let (scope, keys) = (FlushScope(header.word), &resources.keys);
        self.check_enabled(scope.needs())?;
        let (address, length) = match scope.is_whole_region() {
            true => (keys.first_address(header.key).unwrap_or(0), 0),
            false => (header.address, header.length.into()),
        };
        let located = keys.locate_for_peer(self.claim(scope.needs()), header.key, address, length);
        located.map(drop).map_err(RequestFailure::Key)
    }

    /// Queues the one response to a request that must not run twice.
    fn answer_once(&mut self, op: Op, header: &Header, old: u64) -> u32 {
        if self.route.is_lossy() {
            self.responder.atomic_results.get_or_insert_default().remember(header.psn, old);
        }
        self.responder.replies.push_back(Reply::atomic(op, header, old));
        1
    }

    #[inline]
    fn complete_receive<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        header: &Header,
        opcode: WcOpcode,
        length: u32,
    ) -> Result<(), RequestFailure> {
        let receive = self.responder.filling.take().ok_or(RequestFailure::NoReceive)?;
        self.report_receive(resources, receive.wr_id, header, opcode, length)
    }

    #[inline(always)]
    pub(super) fn report_receive<H: Host>(
        &self,
        resources: &mut Resources<H>,
        wr_id: u64,
        header: &Header,
        opcode: WcOpcode,
        length: u32,
    ) -> Result<(), RequestFailure> {
        // Every RoCE packet has a network header, though only a datagram's is in the buffer.
        let mut flags = WcFlags::GRH;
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
            src_qp: if self.service == QpType::UD { header.src_qp } else { 0 },
            wc_flags: flags.bits(),
            ..ibv_wc::default()
        };
        let solicited = header.has(Flags::SOLICITED);
        let fitted = resources.complete(self.recv_cq, completion, solicited, || Origin::Receive);
        require(fitted, RequestFailure::CqOverrun)
    }
}
