//! The packets that a gateway sends and receives itself.

use super::Gateway;
use crate::control::Note;
use crate::receive_batch::{Datagram, KeptDatagram, ReceiveBatch};
use crate::{Counter, Ends};
use softcm_cm_core::handshake::stray_answer;
use softcm_cm_core::host::PortClaim;
use softcm_cm_core::host::next_look_for_listener;
use softcm_cm_core::{DeviceId, PortSpace};
use softcm_fabric::ProcessId;
use softcm_verbs::{Plug, Qpn};
use softcm_wire::cm::{Gid, IpHeader, MAD_LEN, Mad, MadBytes, Message, RejectReason, Req};
use softcm_wire::roce::{Headers, MANAGEMENT_QKEY, MANAGEMENT_QP, Opcode, Packet};

use std::time::Instant;

const MAX_HELD: usize = 256;

pub(super) struct Held {
    packet: KeptDatagram,
    mad: Mad,
    since: Instant,
}

impl Gateway {
    /// One batch, so that a flood keeps no caller waiting.
    pub(super) fn receive(&mut self, receive_batch: &mut ReceiveBatch) {
        receive_batch.refill(self.sockets.own());
        // Each process gets its own copy of what is sent to a group.
        while let Some(packet) = receive_batch.take() {
            if !packet.ends.local.is_multicast()
                && self.shaper.as_mut().is_none_or(|shaper| shaper.admits(packet, &self.counters))
            {
                self.counters.add(Counter::Received, 1);
                self.dispatch(packet);
            }
        }
    }

    pub(super) fn dispatch(&mut self, packet: Datagram<'_>) {
        let Packet { headers, payload } = match Packet::parse(&packet.flow(), packet.bytes) {
            Ok(packet) => packet,
            Err(error) => return self.counters.add(error, 1),
        };
        match (headers.dest_qp, headers.opcode, headers.q_key) {
            // Another softcm, looking for its neighbour.
            (0, Opcode::DATAGRAM, 0) if payload.is_empty() => {}
            (MANAGEMENT_QP, Opcode::DATAGRAM, MANAGEMENT_QKEY) => match Mad::parse(payload) {
                Ok(mad) => self.dispatch_message(packet, mad),
                Err(_) => self.counters.add(Counter::Malformed, 1),
            },
            (qp, ..) => self.pass_on(self.registry.qpn_owner(Qpn(qp)), Note::Packet(packet)),
        }
    }

    fn dispatch_message(&mut self, packet: Datagram<'_>, mad: Mad) {
        let ends = packet.ends;
        // With its device unplugged or down, a host is silent.
        if self.device(ends).is_none_or(|device| self.registry.is_port_down(device)) {
            return self.counters.add(Counter::Undeliverable, 1);
        }
        if !Self::names_its_own_path(ends, &mad.message) {
            self.counters.add(Counter::InvalidRequest, 1);
            return self.refuse(ends, &mad, RejectReason::CONSUMER);
        }
        match (self.addressee(ends, &mad), &mad.message) {
            (Some(process), _) => self.pass_on(Some(process), Note::Packet(packet)),
            (None, Message::Req(_) | Message::SidrReq(_)) if self.held.len() < MAX_HELD => {
                self.held.push(Held { packet: packet.keep(), mad, since: Instant::now() });
            }
            (None, message) => {
                // Its sender may be taking back a request.
                let sender = (ends, message.sender());
                self.held
                    .retain(|held| (held.packet.get().ends, held.mad.message.sender()) != sender);
                self.refuse(ends, &mad, RejectReason::INVALID_SERVICE_ID);
            }
        }
    }

    fn device(&self, ends: Ends) -> Option<Plug> {
        self.endpoint.device_for(ends, &self.registry, &self.network)
    }

    /// A request says again whom it is from and for, and that is what a process goes by. Other
    /// addresses there would reach a listener on loopback, or aim a QP at a third party.
    fn names_its_own_path(ends: Ends, message: &Message) -> bool {
        let ends = [ends.remote, ends.local];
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

    /// Takes the delayed packets that are due. Hands over the held requests that have a listener by
    /// now, and rejects the overdue.
    pub(super) fn review_held(&mut self) {
        while let Some(packet) = self.shaper.as_mut().and_then(|shaper| shaper.take_due()) {
            self.counters.add(Counter::Received, 1);
            self.dispatch(packet.get());
        }
        for held in std::mem::take(&mut self.held) {
            let (packet, mad) = (held.packet.get(), &held.mad);
            match self.addressee(packet.ends, mad) {
                None if next_look_for_listener(held.since.elapsed(), 1).is_some() => {
                    self.held.push(held)
                }
                None => self.refuse(packet.ends, mad, RejectReason::INVALID_SERVICE_ID),
                process => self.pass_on(process, Note::Packet(packet)),
            }
        }
    }

    fn addressee(&mut self, ends: Ends, mad: &Mad) -> Option<ProcessId> {
        let device = DeviceId(self.device(ends)?.0);
        self.exchanges.incoming((ends, mad), self.started.elapsed(), || {
            let service = match &mad.message {
                Message::Req(request) => request.service_id,
                Message::SidrReq(request) => request.service_id,
                _ => return None,
            };
            let space = service.port_space().and_then(PortSpace::from_raw)?;
            let called = (ends.local, service.port()).into();
            let welcome = |claim: &PortClaim| claim.welcome(device, space, called);
            let process = ProcessId(self.registry.ports().best_claimant(service.port(), welcome)?);
            // A process that was not started with the address is not on the network.
            Self::caller_of(&mut self.callers, process).map(|_| process)
        })
    }

    /// Answers a message that is for no process, if it calls for an answer.
    fn refuse(&mut self, host: Ends, mad: &Mad, reason: RejectReason) {
        let is_request = matches!(mad.message, Message::Req(_) | Message::SidrReq(_));
        match stray_answer(mad, is_request.then_some(reason)) {
            Some(answer) => self.send(host, &answer.to_bytes()),
            None => self.counters.add(Counter::Undeliverable, 1),
        }
    }

    pub(super) fn send_for(&mut self, process: ProcessId, to: Ends, bytes: &MadBytes) {
        if let Ok(mad) = Mad::parse(bytes) {
            self.exchanges.outgoing(process, (to, &mad), self.started.elapsed());
        }
        self.send(to, bytes);
    }

    pub(super) fn send(&mut self, to: Ends, mad: &MadBytes) {
        if self.device(to).is_some_and(|device| self.registry.is_port_down(device)) {
            return self.counters.add(Counter::Unsent, 1);
        }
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
