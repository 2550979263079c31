//! What a responder sends back, always in the order of the requests.

use crate::engine::Resources;
use crate::limits::MAX_RD_ATOMIC;
use crate::qp::Qp;
use crate::{
    Flags, Header, Host, Observation, Op, Part, Psn, Refused, RequestFailure, Route, Syndrome,
};
use softcm_abi::{Access, EventType, QpType};
use std::collections::VecDeque;

#[derive(Clone, Copy)]
pub(super) struct Reply {
    psn: Psn,
    /// Of the request.
    attempt: u8,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// What is left of a read.
    Read {
        key: u32,
        address: u64,
        length: u32,
        begun: bool,
    },
    Atomic(u64),
    /// To an atomic write or a flush.
    Empty,
    Nak(Syndrome),
    Resume,
}

impl Reply {
    pub(super) fn read(request: &Header) -> Self {
        let &Header { psn, attempt, key, address, length, .. } = request;
        Self { psn, attempt, kind: Kind::Read { key, address, length, begun: false } }
    }

    pub(super) fn atomic(op: Op, request: &Header, old: u64) -> Self {
        let kind =
            if matches!(op, Op::AtomicWrite | Op::Flush) { Kind::Empty } else { Kind::Atomic(old) };
        Self { psn: request.psn, attempt: request.attempt, kind }
    }
}

/// Tells a local RC requester that its packet met no QP that would take it.
pub(crate) fn report_drop(host: &mut impl Host, from: Route, op: Op, request: &Header) {
    if op.is_request() {
        turn_back(host, from, request, Syndrome::Dropped);
    }
}

/// Answers whichever local RC requester sent the packet, in the name of no QP.
pub(super) fn turn_back(host: &mut impl Host, from: Route, request: &Header, syndrome: Syndrome) {
    if request.service == QpType::RC.0 && !from.is_lossy() {
        let (dest_qp, src_qp) = (request.src_qp, request.dest_qp);
        let (op, syndrome) = (Op::Ack as u8, syndrome.to_raw());
        host.send_control(
            from,
            &Header { op, syndrome, dest_qp, src_qp, gids: 0, ..*request },
            &[],
        );
    }
}

/// The results of recent atomics, which must not run twice when a request is repeated.
#[derive(Default)]
pub(super) struct AtomicResults(VecDeque<(Psn, u64)>);

impl AtomicResults {
    pub(super) fn remember(&mut self, psn: Psn, old: u64) {
        self.0.truncate(usize::from(MAX_RD_ATOMIC) - 1);
        self.0.push_front((psn, old));
    }

    fn of(&self, psn: Psn) -> Option<u64> {
        self.0.iter().find(|(own, _)| *own == psn).map(|(_, old)| *old)
    }
}

impl Qp {
    #[inline]
    fn response_header(&self, op: Op, psn: Psn, syndrome: Syndrome) -> Header {
        let (flags, word) = ((Flags::FIRST | Flags::LAST).bits(), self.responder.messages_received);
        Header { flags, syndrome: syndrome.to_raw(), psn, word, ..self.header(op) }
    }

    #[inline(always)]
    pub(super) fn owe_ack<H: Host>(&mut self, resources: &mut Resources<H>) {
        if !std::mem::replace(&mut self.responder.owes_ack, true) {
            resources.owing.push(self.number);
        }
    }

    /// An acknowledgement must not overtake a response, so it may have to follow the last of them.
    #[inline]
    pub(crate) fn pay_ack<H: Host>(&mut self, resources: &mut Resources<H>) {
        if self.responder.owes_ack && self.responder.replies.is_empty() {
            self.responder.owes_ack = false;
            let header =
                self.response_header(Op::Ack, self.responder.expected.previous(), Syndrome::Ack);
            resources.host.send_control(self.route, &header, &[]);
        }
    }

    /// Refuses the expected packet, which acknowledges all before it.
    pub(super) fn nak<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        syndrome: Syndrome,
        attempt: u8,
    ) {
        let replies = &mut self.responder.replies;
        replies.retain(|reply| !matches!(reply.kind, Kind::Nak(_)));
        replies.push_back(Reply {
            psn: self.responder.expected,
            attempt,
            kind: Kind::Nak(syndrome),
        });
        self.responder.owes_ack = false;
        self.send_replies(resources);
    }

    /// It must not overtake the NAK that it takes back.
    #[cold]
    pub(super) fn send_resume<H: Host>(&mut self, resources: &mut Resources<H>) {
        let resume = Reply { psn: self.responder.expected, attempt: 0, kind: Kind::Resume };
        self.responder.replies.push_back(resume);
        self.send_replies(resources);
    }

    /// The requester missed the answer to a request that has been carried out.
    pub(super) fn answer_again<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
    ) {
        let responder = &mut self.responder;
        let reply = match op {
            Op::Send | Op::Write => return self.owe_ack(resources),
            Op::Read => {
                let carried_out =
                    self.summary.packets_for(header.length) <= responder.expected.since(header.psn);
                carried_out.then(|| Reply::read(header))
            }
            _ => {
                let result = responder.atomic_results.as_ref().and_then(|it| it.of(header.psn));
                result.map(|old| Reply::atomic(op, header, old))
            }
        };
        responder.replies.retain(|pending| pending.psn.is_before(header.psn));
        if responder.replies.len() <= MAX_RD_ATOMIC.into() {
            responder.replies.extend(reply);
        }
        self.send_replies(resources);
    }

    pub(crate) fn send_replies<H: Host>(&mut self, resources: &mut Resources<H>) {
        while let Some(&Reply { psn, attempt, kind }) = self.responder.replies.front() {
            let mut reply = |op, syndrome, payload: &[u8]| {
                let header = Header { attempt, ..self.response_header(op, psn, syndrome) };
                resources.host.send_control(self.route, &header, payload);
            };
            match kind {
                Kind::Atomic(old) => reply(Op::AtomicResponse, Syndrome::Ack, &old.to_ne_bytes()),
                Kind::Empty => reply(Op::ReadResponse, Syndrome::Ack, &[]),
                Kind::Nak(syndrome) => reply(Op::Ack, syndrome, &[]),
                Kind::Resume => {
                    resources.host.send_control(self.route, &self.header(Op::Resume), &[])
                }
                Kind::Read { key, address, length, begun } => {
                    let size = length.min(self.segment);
                    let mut flags = Flags::empty();
                    flags.set(Flags::FIRST, !begun);
                    flags.set(Flags::LAST, size == length);
                    let header = Header {
                        flags: flags.bits(),
                        ..self.response_header(Op::ReadResponse, psn, Syndrome::Ack)
                    };
                    // The key is checked for each packet: the region may go while the read waits for room.
                    let memory = match self.remote_memory(
                        resources,
                        Access::REMOTE_READ,
                        key,
                        address,
                        size,
                    ) {
                        Ok(memory) => memory,
                        Err(failure) => return self.fail_read(resources, (psn, attempt), failure),
                    };
                    match resources.host.send(self.route, &header, &[Part::Memory(memory)]) {
                        Err(Refused::Full) => return self.block_on(resources, self.route),
                        Err(Refused::Fault) => {
                            return self.fail_read(
                                resources,
                                (psn, attempt),
                                RequestFailure::Unmapped,
                            );
                        }
                        Ok(()) if size < length => {
                            let (address, length) =
                                (address.wrapping_add(size.into()), length - size);
                            let kind = Kind::Read { key, address, length, begun: true };
                            let psn = psn.plus(self.summary.packets_for(size));
                            self.responder.replies[0] = Reply { psn, attempt, kind };
                            continue;
                        }
                        Ok(()) | Err(Refused::Gone) => {}
                    }
                }
            }
            self.responder.replies.pop_front();
        }
        self.pay_ack(resources);
    }

    fn fail_read<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        (psn, attempt): (Psn, u8),
        failure: RequestFailure,
    ) {
        resources.host.observe(Observation::RequestFailed {
            qp: self.number,
            failure,
            receive: None,
        });
        let header =
            Header { attempt, ..self.response_header(Op::Ack, psn, Syndrome::AccessError) };
        resources.host.send_control(self.route, &header, &[]);
        self.responder.replies.clear();
        self.responder.owes_ack = false;
        self.raise_for(resources, failure, EventType::QpAccessErr);
        self.fail(resources);
    }

    /// The QP is stopping. A local requester must not be left waiting for what will never come.
    pub(crate) fn abandon_replies<H: Host>(&mut self, resources: &mut Resources<H>) {
        self.pay_ack(resources);
        if let Some(&Reply { psn, attempt, .. }) = self.responder.replies.front()
            && !self.route.is_lossy()
        {
            let header =
                Header { attempt, ..self.response_header(Op::Ack, psn, Syndrome::Dropped) };
            resources.host.send_control(self.route, &header, &[]);
        }
        self.responder.replies.clear();
        (self.responder.owes_ack, self.responder.starved) = (false, false);
    }
}
