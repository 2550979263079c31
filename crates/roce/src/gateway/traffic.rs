//! The packets that a gateway sends and receives itself.

use super::Gateway;
use crate::Counter;
use crate::control::Note;
use crate::receive_batch::{Datagram, ReceiveBatch};
use softcm_cm_core::handshake::stray_answer;
use softcm_cm_core::host::PortClaim;
use softcm_cm_core::host::next_look_for_listener;
use softcm_cm_core::{DeviceId, PortSpace};
use softcm_fabric::ProcessId;
use softcm_verbs::Qpn;
use softcm_wire::cm::{Gid, IpHeader, MAD_LEN, Mad, MadBytes, Message, RejectReason, Req};
use softcm_wire::roce::{Headers, MANAGEMENT_QKEY, MANAGEMENT_QP, Opcode, Packet};
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

const MAX_HELD: usize = 256;

pub(super) struct Held {
    from: SocketAddr,
    mad: Mad,
    bytes: Vec<u8>,
    since: Instant,
}

impl Gateway {
    /// One batch, so that a flood keeps no caller waiting.
    pub(super) fn receive(&mut self, receive_batch: &mut ReceiveBatch) {
        receive_batch.refill(self.sockets.own());
        while let Some(Datagram { from, bytes, .. }) = receive_batch.take() {
            self.counters.add(Counter::Received, 1);
            self.dispatch(from, bytes);
        }
    }

    pub(super) fn dispatch(&mut self, from: SocketAddr, bytes: &[u8]) {
        let Packet { headers, payload } = match Packet::parse(&self.endpoint.flow_from(from), bytes)
        {
            Ok(packet) => packet,
            Err(error) => return self.counters.add(error, 1),
        };
        match (headers.dest_qp, headers.opcode, headers.q_key) {
            // Another softcm, looking for its neighbour.
            (0, Opcode::DATAGRAM, 0) if payload.is_empty() => {}
            (MANAGEMENT_QP, Opcode::DATAGRAM, MANAGEMENT_QKEY) => match Mad::parse(payload) {
                Ok(mad) => self.dispatch_letter(from, mad, bytes),
                Err(_) => self.counters.add(Counter::Malformed, 1),
            },
            (qp, ..) => {
                self.pass_on(self.registry.qpn_owner(Qpn(qp)), Note::Packet { from, bytes })
            }
        }
    }

    fn dispatch_letter(&mut self, from: SocketAddr, mad: Mad, bytes: &[u8]) {
        if !self.names_its_own_path(from.ip(), &mad.message) {
            self.counters.add(Counter::InvalidRequest, 1);
            return self.refuse(from.ip(), &mad, RejectReason::CONSUMER);
        }
        let note = Note::Packet { from, bytes };
        match (self.addressee(from.ip(), &mad), &mad.message) {
            (Some(process), _) => self.pass_on(Some(process), note),
            // With its device unplugged, a host is silent.
            _ if self.registry.serving_plug().is_none() => self.pass_on(None, note),
            (None, Message::Req(_) | Message::SidrReq(_)) if self.held.len() < MAX_HELD => {
                self.held.push(Held { from, mad, bytes: bytes.into(), since: Instant::now() });
            }
            (None, message) => {
                // Its sender may be taking back a request.
                let sender = (from.ip(), message.sender());
                self.held.retain(|held| (held.from.ip(), held.mad.message.sender()) != sender);
                self.refuse(from.ip(), &mad, RejectReason::INVALID_SERVICE_ID);
            }
        }
    }

    /// A request says again whom it is from and for, and that is what a process goes by. Other
    /// addresses there would reach a listener on loopback, or aim a QP at a third party.
    fn names_its_own_path(&self, host: IpAddr, message: &Message) -> bool {
        let ends = [host, self.endpoint.address];
        let has_true_gids = match message {
            Message::Req(Req { path, .. }) => {
                [path.local_gid, path.remote_gid] == ends.map(Gid::from)
            }
            Message::SidrReq(_) => true,
            _ => return true,
        };
        let header = IpHeader::parse(message.private_data());
        has_true_gids && header.is_none_or(|header| [header.source, header.destination] == ends)
    }

    /// Hands over the held requests that have a listener by now, and rejects the overdue.
    pub(super) fn review_held(&mut self) {
        for held in std::mem::take(&mut self.held) {
            let Held { from, ref mad, ref bytes, since } = held;
            match self.addressee(from.ip(), mad) {
                None if next_look_for_listener(since.elapsed(), 1).is_some() => {
                    self.held.push(held)
                }
                None => self.refuse(from.ip(), mad, RejectReason::INVALID_SERVICE_ID),
                process => self.pass_on(process, Note::Packet { from, bytes }),
            }
        }
    }

    fn addressee(&mut self, host: IpAddr, mad: &Mad) -> Option<ProcessId> {
        let device = DeviceId(self.registry.serving_plug()?.0);
        self.exchanges.incoming((host, mad), self.started.elapsed(), || {
            let service = match &mad.message {
                Message::Req(request) => request.service_id,
                Message::SidrReq(request) => request.service_id,
                _ => return None,
            };
            let space = service.port_space().and_then(PortSpace::from_raw)?;
            let called = (self.endpoint.address, service.port()).into();
            let welcome = |claim: &PortClaim| claim.welcome(device, space, called);
            let process = ProcessId(self.registry.ports().best_claimant(service.port(), welcome)?);
            // A process that was not started with the address is not on the network.
            Self::caller_of(&mut self.callers, process).map(|_| process)
        })
    }

    /// Answers a message that is for no process, if it calls for an answer.
    fn refuse(&mut self, host: IpAddr, mad: &Mad, reason: RejectReason) {
        let is_request = matches!(mad.message, Message::Req(_) | Message::SidrReq(_));
        match stray_answer(mad, is_request.then_some(reason)) {
            Some(answer) => self.send(host, &answer.to_bytes()),
            None => self.counters.add(Counter::Undeliverable, 1),
        }
    }

    pub(super) fn send_for(&mut self, process: ProcessId, to: IpAddr, bytes: &MadBytes) {
        if let Ok(mad) = Mad::parse(bytes) {
            self.exchanges.outgoing(process, (to, &mad), self.started.elapsed());
        }
        self.send(to, bytes);
    }

    pub(super) fn send(&mut self, to: IpAddr, mad: &MadBytes) {
        let headers = Headers::management(self.next_psn);
        self.next_psn = self.next_psn.wrapping_add(1);
        let pushed = self.send_batch.push(to, &headers, (MAD_LEN, 0), |payload| {
            payload.copy_from_slice(mad);
            Ok(())
        });
        self.counters.add(Counter::Unsent, pushed.is_err().into());
        self.send_batch.flush(self.sockets.own(), &self.counters);
    }
}
