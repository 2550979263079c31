//! Turning work into packets, or into a copy that needs none.

use super::Work;
use super::injection::Fate;
use crate::engine::Resources;
use crate::host::Spans;
use crate::network::PathState;
use crate::packet::Reference;
use crate::qp::Qp;
use crate::watch::Use;
use crate::{
    Direction, Flags, Header, Host, Local, Op, Part, Path, Psn, Refused, Route, SendData,
    SendFailure, SendRequest, Target, Transfer, User,
};
use smallvec::SmallVec;
use softcm_abi::{Access, EventType, QpState, QpType, SendFlags, WcStatus, WrOpcode};
use zerocopy::IntoBytes;

/// Beyond this, one copy by system call beats two through a ring.
pub(super) const LARGE: u32 = 32 << 10;
/// With this bit set, a request's Q_Key stands for the QP's own.
const OWN_QKEY: u32 = 1 << 31;

/// Why the work at the cursor goes no further for now.
pub(super) enum Stop {
    /// Until earlier work completes.
    Wait,
    Full(Route),
    Gone,
    Failed(SendFailure),
}

type Step = Result<(), Stop>;

impl Qp {
    /// Sends as much as the route, the window and the ordering rules allow.
    #[inline]
    pub(crate) fn transmit<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.route.is_lossy() {
            self.size_window(resources);
        }
        while self.requester.cursor < self.requester.queue.len()
            && self.requester.pause.is_none()
            && !self.blocked
        {
            if let Err(stop) = self.step(resources) {
                self.halt(resources, stop);
                break;
            }
        }
        if self.route.is_lossy() {
            self.watch_flight(resources);
        }
        self.let_reads_proceed(resources);
        let requester = &mut self.requester;
        requester.pipeline.has_backlog &= requester.cursor < requester.queue.len();
        if requester.announce_drained && requester.is_idle() {
            requester.announce_drained = false;
            self.raise(resources, EventType::SqDrained);
        }
    }

    fn halt<H: Host>(&mut self, resources: &mut Resources<H>, stop: Stop) {
        match stop {
            Stop::Wait => {}
            Stop::Full(route) => self.block_on(resources, route),
            Stop::Gone => self.lose_outstanding(resources),
            Stop::Failed(failure) if self.requester.cursor == 0 => {
                self.share_injected_failure(resources, failure.status());
                self.fail_oldest(resources, failure)
            }
            Stop::Failed(failure) => {
                self.requester.queue[self.requester.cursor].fate =
                    Some(Box::new(Fate::Fails(failure)))
            }
        }
    }

    #[inline]
    pub(super) fn current(&self) -> &Work {
        &self.requester.queue[self.requester.cursor]
    }

    #[inline]
    fn step<H: Host>(&mut self, resources: &mut Resources<H>) -> Step {
        let work = self.current();
        if let Some(fate) = &work.fate {
            return self.meet_fate(resources, **fate);
        }
        if work.packets == 0 {
            if self.state != QpState::Rts {
                return Err(Stop::Wait);
            }
            if self.finish_without_connection(resources)? {
                self.complete_oldest(resources, WcStatus::Success);
                return Ok(());
            }
            let work = &mut self.requester.queue[self.requester.cursor];
            if matches!(work.request.target, Target::Atomic { .. }) {
                work.length = 8;
            }
            (work.first_psn, work.packets) =
                (self.requester.next, self.summary.packets_for(work.length));
        }
        if self.requester.room() == 0 {
            return Err(if self.shares_window() { Stop::Full(self.route) } else { Stop::Wait });
        }
        let sent = match self.current().request.needs_response() {
            true => self.send_query(resources)?,
            false => self.send_data(resources)?,
        };
        self.advance(resources, sent);
        Ok(())
    }

    /// A read or atomic of a QP with a `max_rd_atomic` of 0 waits for ever.
    #[inline(always)]
    pub(super) fn lacks_depth_for(&self, request: &SendRequest) -> bool {
        self.attributes.max_rd_atomic == 0
            && request.needs_response()
            && request.opcode != WrOpcode::Flush
    }

    /// Does work that needs no answer from the peer, and returns whether this was such work.
    #[inline]
    fn finish_without_connection<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
    ) -> Result<bool, Stop> {
        let Work { request, length, .. } = self.current();
        let alone = self.requester.cursor == 0;
        if request.flags.contains(SendFlags::FENCE) && !self.requester.awaited.is_empty() {
            return Err(Stop::Wait);
        }
        if !request.is_offered_by(self.service) {
            let (opcode, service) = (request.opcode, self.service);
            return Err(Stop::Failed(SendFailure::OpcodeNotOffered { opcode, service }));
        }
        if self.lacks_depth_for(request) {
            return Err(Stop::Wait);
        }
        // After a reset, only an acknowledgement shows that the peer expects these numbers.
        let is_in_step = !self.is_reused || self.requester.progressed || self.service != QpType::RC;
        let outcome = match (request.opcode, &request.target) {
            (_, Target::Datagram { .. }) => self.send_datagram(resources),
            (WrOpcode::Write | WrOpcode::Read, _)
                if *length > 0
                    && is_in_step
                    && self.may_copy(&resources.card, request)
                    && resources.host.can_transfer(self.route) =>
            {
                let worth_waiting = match request.opcode {
                    // As packets, a large read would be copied twice.
                    WrOpcode::Read => *length > LARGE,
                    _ => self.is_pipeline_full(*length),
                };
                let is_pipelined = self.requester.pipeline.has_backlog && *length <= LARGE;
                return if alone && !is_pipelined {
                    Ok(self.transfer(resources))
                } else if worth_waiting {
                    Err(Stop::Wait)
                } else {
                    self.requester.pipeline.note_packet();
                    Ok(false)
                };
            }
            (WrOpcode::Send | WrOpcode::SendWithImm | WrOpcode::WriteWithImm, _)
                if self.route.allows_direct_copies() && self.is_pipeline_full(*length) =>
            {
                Err(Stop::Wait)
            }
            (WrOpcode::SendWithInv, _) => {
                // It may invalidate the key of an earlier read.
                self.let_reads_proceed(resources);
                return Ok(false);
            }
            (WrOpcode::BindMw | WrOpcode::LocalInv, _) if !alone => Err(Stop::Wait),
            (WrOpcode::BindMw, Target::Window(binding)) => resources
                .bind(self.pd, self.number, binding)
                .map(|()| self.has_bound = true)
                .map_err(|error| Stop::Failed(SendFailure::Bind(error))),
            (WrOpcode::LocalInv, _) => resources
                .invalidate(self.pd, request.word)
                .map_err(|error| Stop::Failed(SendFailure::Invalidate(error))),
            _ => return Ok(false),
        };
        outcome.map(|()| true)
    }

    /// Tries a write or read without the responder's help.
    fn transfer<H: Host>(&mut self, resources: &mut Resources<H>) -> bool {
        let Work { request, length, .. } = self.current();
        let need =
            if request.opcode == WrOpcode::Read { Access::LOCAL_WRITE } else { Access::empty() };
        let memory;
        let local = match &request.data {
            SendData::Inline(bytes) => Local::Inline(bytes),
            SendData::One(_) | SendData::Registered(_) => {
                // Packets find a bad key at the right moment: a read's, only when the answer comes.
                let Ok(spans) = self.local_memory(resources, need, 0, *length) else {
                    return false;
                };
                memory = spans;
                Local::Memory(&memory)
            }
        };
        let (done, length) = (self.copy_with_peer(resources, request, *length, local), *length);
        if done {
            self.count_copy(resources, length);
            if !std::mem::replace(&mut self.requester.copies.have_begun, true) {
                self.touch_peer(resources, 0);
            }
        }
        done
    }

    #[inline(always)]
    pub(super) fn copy_with_peer<H: Host>(
        &self,
        resources: &mut Resources<H>,
        request: &SendRequest,
        length: u32,
        local: Local<'_>,
    ) -> bool {
        let Target::Memory { address, key } = request.target else { return false };
        let first_psn = Psn::new(self.attributes.sq_psn);
        let direction = match request.opcode {
            WrOpcode::Read => Direction::Read { first_psn },
            _ => Direction::Write { first_psn },
        };
        let (service, own_qp, peer_qp) = (self.service, self.number, self.peer());
        let transfer = Transfer {
            direction,
            service,
            own_qp,
            peer_qp,
            path: self.summary,
            key,
            address,
            length,
            local,
        };
        resources.host.transfer(self.route, &transfer)
    }

    #[inline]
    fn local_memory<H: Host>(
        &self,
        resources: &Resources<H>,
        need: Access,
        offset: u32,
        length: u32,
    ) -> Result<Spans, Stop> {
        let spans =
            resources.keys.resolve(self.claim(need), self.current().request.list(), offset, length);
        spans.map_err(|failure| Stop::Failed(failure.into()))
    }

    /// Sends `prefix` and then `length` bytes of the current work from `offset` on.
    #[inline]
    fn emit<H: Host>(
        &self,
        resources: &mut Resources<H>,
        to: Route,
        header: &Header,
        prefix: &[u8],
        (offset, length): (u32, u32),
    ) -> Step {
        let prefix = Part::Bytes(prefix);
        let sent = match &self.current().request.data {
            SendData::Inline(bytes) => resources.host.send(
                to,
                header,
                &[prefix, Part::Bytes(&bytes[offset as usize..][..length as usize])],
            ),
            SendData::One(_) | SendData::Registered(_) => {
                if resources.watches_memory() && length > 0 {
                    self.watch_reading(resources, offset + length);
                }
                match self.local_memory(resources, Access::empty(), offset, length)?.as_slice() {
                    [only] => resources.host.send(to, header, &[prefix, Part::Memory(*only)]),
                    spans => {
                        let memory = spans.iter().copied().map(Part::Memory);
                        let parts: SmallVec<[Part<'_>; 8]> =
                            std::iter::once(prefix).chain(memory).collect();
                        resources.host.send(to, header, &parts)
                    }
                }
            }
        };
        match sent {
            Ok(()) => Ok(()),
            Err(Refused::Gone) if self.path_state != PathState::Open => {
                Err(Stop::Failed(SendFailure::NoPath))
            }
            Err(Refused::Gone) if self.service != QpType::RC => Ok(()),
            Err(Refused::Gone) => Err(Stop::Gone),
            Err(Refused::Full) => Err(Stop::Full(to)),
            Err(Refused::Fault) => Err(Stop::Failed(SendFailure::Unmapped)),
        }
    }

    /// The current work's buffer is about to be read up to `end`.
    #[inline(never)]
    fn watch_reading<H: Host>(&self, resources: &mut Resources<H>, end: u32) {
        let (work, requester) = (self.current(), &self.requester);
        resources.watch_list(
            self.number,
            work.request.list(),
            User::Send(work.posted()),
            Use::Read,
        );
        // Another host may have had the packet, and its reply may have freed the buffer.
        let may_have_arrived = self.route.is_lossy() && requester.next.is_before(requester.highest);
        if let Some(contents) = work.contents.filter(|_| end == work.length && !may_have_arrived) {
            resources.compare(self.number, work.posted(), contents);
        }
    }

    /// The header for the next packet of the current work.
    #[inline]
    fn request_header(&self, op: Op, flags: Flags) -> Header {
        self.header_for(&self.current().request, self.current().length, op, flags)
    }

    #[inline(always)]
    pub(super) fn header_for(
        &self,
        request: &SendRequest,
        length: u32,
        op: Op,
        flags: Flags,
    ) -> Header {
        let (address, key, length) = match request.target {
            Target::Memory { address, key } | Target::Atomic { address, key, .. } => {
                (address, key, length)
            }
            Target::Range { address, key, length } => (address, key, length),
            _ => (0, 0, length),
        };
        let mut closing = match request.opcode {
            WrOpcode::SendWithImm | WrOpcode::WriteWithImm => Flags::IMMEDIATE,
            WrOpcode::SendWithInv => Flags::INVALIDATE,
            _ => Flags::empty(),
        };
        closing.set(Flags::SOLICITED, request.flags.contains(SendFlags::SOLICITED));
        closing.set(Flags::ACK_WANTED, self.service == QpType::RC);
        let flags = if flags.contains(Flags::LAST) { flags | closing } else { flags }.bits();
        let (psn, attempt) = (self.requester.next, self.requester.attempt);
        Header { flags, psn, word: request.word, key, length, attempt, address, ..self.header(op) }
    }

    /// A datagram longer than the MTU is dropped, and still succeeds.
    fn send_datagram<H: Host>(&mut self, resources: &mut Resources<H>) -> Step {
        let work = self.current();
        if work.length > resources.host.port(self.device).mtu.bytes() {
            self.requester.start(self.requester.next.plus(1));
            return Ok(());
        }
        let failed = Stop::Failed(SendFailure::BadAddressHandle);
        let Target::Datagram { ah, qp, qkey } = work.request.target else { return Err(failed) };
        let ah = resources.ahs.get(ah).ok().filter(|ah| ah.pd == self.pd).ok_or(failed)?;
        if ah.state.fails_work() {
            return Err(Stop::Failed(SendFailure::NoPath));
        }
        let (path, is_lost) = (ah.path, ah.state.loses_packets());
        if !is_lost {
            let route = if Path::is_multicast(path.destination) {
                Route::Multicast
            } else {
                resources.host.route(&path, qp)
            };
            let key = if qkey & OWN_QKEY != 0 { self.attributes.qkey } else { qkey };
            let header = Header {
                dest_qp: qp.0,
                key,
                ..self.request_header(Op::Send, Flags::FIRST | Flags::LAST)
            };
            self.emit(
                resources,
                route,
                &header,
                &path.grh(work.length as usize),
                (0, work.length),
            )?;
        }
        self.requester.start(self.requester.next.plus(1));
        Ok(())
    }

    /// Sends the next packet of a send or write. Returns how many sequence numbers it covers.
    #[inline]
    fn send_data<H: Host>(&mut self, resources: &mut Resources<H>) -> Result<u32, Stop> {
        let work = self.current();
        let op = if matches!(work.request.opcode, WrOpcode::Write | WrOpcode::WriteWithImm) {
            Op::Write
        } else {
            Op::Send
        };
        let index = self.requester.next.since(work.first_psn);
        if index == 0 && work.length > LARGE && self.send_by_reference(resources, op)? {
            return Ok(work.packets);
        }
        let mtu = self.summary.mtu.bytes();
        match self.send_piece(resources, op, index, self.segment) {
            // The packets ahead of the one that leaves its region still go, as on a wire.
            Err(Stop::Failed(SendFailure::Key(_))) if self.segment > mtu => {
                self.send_piece(resources, op, index, mtu)
            }
            sent => sent,
        }
    }

    /// Sends up to `most` bytes, from the start of the work's packet `index`.
    #[inline(always)]
    fn send_piece<H: Host>(
        &self,
        resources: &mut Resources<H>,
        op: Op,
        index: u32,
        most: u32,
    ) -> Result<u32, Stop> {
        let (work, offset) = (self.current(), index * self.summary.mtu.bytes());
        let size = most.min(work.length - offset);
        let mut flags = Flags::empty();
        flags.set(Flags::FIRST, index == 0);
        flags.set(Flags::LAST, offset + size == work.length);
        if self.route.is_lossy() && self.service == QpType::RC {
            flags.set(Flags::ACK_WANTED, self.requester.wants_ack(index));
        } else if self.service == QpType::RC {
            // At a small MTU, one message can fill even a local window.
            flags.set(Flags::ACK_WANTED, self.requester.room() <= self.summary.packets_for(size));
        }
        self.emit(resources, self.route, &self.request_header(op, flags), &[], (offset, size))?;
        Ok(self.summary.packets_for(size))
    }

    fn send_by_reference<H: Host>(
        &self,
        resources: &mut Resources<H>,
        op: Op,
    ) -> Result<bool, Stop> {
        let [element] = self.current().request.list() else { return Ok(false) };
        if self.service != QpType::RC
            || self.requester.by_value_only
            || self.current().packets > self.requester.room()
            || !resources.host.can_transfer(self.route)
            || self.local_memory(resources, Access::empty(), 0, element.length).is_err()
        {
            return Ok(false);
        }
        let key = resources.card.rkey_of(element.lkey);
        let reference = Reference { address: element.addr, length: element.length, key };
        let header = self.request_header(op, Flags::FIRST | Flags::LAST | Flags::BY_REFERENCE);
        self.emit(resources, self.route, &header, reference.as_bytes(), (0, 0)).map(|()| true)
    }

    /// Sends a read or atomic request. Returns how many responses it asks for.
    fn send_query<H: Host>(&mut self, resources: &mut Resources<H>) -> Result<u32, Stop> {
        if self.requester.asked >= self.attributes.max_rd_atomic.max(1).into() {
            return Err(Stop::Wait);
        }
        let opcode = self.current().request.opcode;
        if resources.card.lacks(opcode) {
            return Err(Stop::Failed(SendFailure::NotSupported(opcode)));
        }
        let syndrome = self.hint_for_query(resources);
        let work = self.current();
        let header_of =
            |op| Header { syndrome, ..self.request_header(op, Flags::FIRST | Flags::LAST) };
        let mut responses = 1;
        match (work.request.opcode, &work.request.target) {
            (WrOpcode::AtomicWrite, _) => {
                self.emit(resources, self.route, &header_of(Op::AtomicWrite), &[], (0, 8))?
            }
            (WrOpcode::Flush, _) => {
                let header = header_of(Op::Flush);
                self.emit(resources, self.route, &header, &[], (0, 0))?
            }
            (opcode, Target::Atomic { operand, compare, .. }) => {
                let op = if opcode == WrOpcode::FetchAdd { Op::FetchAdd } else { Op::CompareSwap };
                self.emit(
                    resources,
                    self.route,
                    &header_of(op),
                    [*operand, *compare].as_bytes(),
                    (0, 0),
                )?;
            }
            _ => {
                let index = self.requester.next.since(work.first_psn);
                responses = self.read_piece(work.packets - index).ok_or(Stop::Wait)?;
                let mtu = self.summary.mtu.bytes();
                let offset = index * mtu;
                let mut header = header_of(Op::Read);
                header.address = header.address.wrapping_add(offset.into());
                header.length = (work.length - offset).min(responses * mtu);
                self.emit(resources, self.route, &header, &[], (0, 0))?;
            }
        }
        let requester = &mut self.requester;
        if requester.asked == requester.awaited.len() {
            requester.awaited.push_back(requester.next.plus(responses));
        }
        requester.asked += 1;
        Ok(responses)
    }

    #[inline]
    fn advance<H: Host>(&mut self, resources: &mut Resources<H>, packets: u32) {
        let requester = &mut self.requester;
        requester.next = requester.next.plus(packets);
        requester.copies.is_untold = false;
        if requester.highest.is_before(requester.next) {
            requester.highest = requester.next;
        }
        let work = &requester.queue[requester.cursor];
        let finished = requester.next.since(work.first_psn) == work.packets;
        requester.cursor += usize::from(finished);
        if self.service == QpType::UC {
            requester.unacked = requester.next;
            if finished {
                self.complete_oldest(resources, WcStatus::Success);
            }
        }
    }
}
