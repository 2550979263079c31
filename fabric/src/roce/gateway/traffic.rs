//! The packets that a gateway sends and receives itself.

use super::Gateway;
use crate::ProcessId;
use crate::roce::Counter;
use crate::roce::control::Note;
use crate::roce::inbox::Inbox;
use softcm_cm_core::handshake::stray_answer;
use softcm_cm_core::{DeviceId, PortSpace};
use softcm_verbs::Qpn;
use softcm_wire::cm::{MAD_LEN, Mad, MadBytes, Message, RejectReason};
use softcm_wire::roce::{Headers, MANAGEMENT_QKEY, MANAGEMENT_QP, Opcode, Packet};
use std::net::{IpAddr, SocketAddr};

impl Gateway {
    /// One batch, so that a flood keeps no caller waiting.
    pub(super) fn receive(&mut self, inbox: &mut Inbox) {
        inbox.refill(self.sockets.own());
        while let Some((from, bytes)) = inbox.take() {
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
        let note = Note::Packet { from, bytes };
        match (headers.dest_qp, headers.opcode, headers.key) {
            // Another softcm, looking for its neighbour.
            (0, Opcode::DATAGRAM, 0) if payload.is_empty() => {}
            (MANAGEMENT_QP, Opcode::DATAGRAM, MANAGEMENT_QKEY) => match Mad::parse(payload) {
                Ok(mad) => self.dispatch_letter(from.ip(), &mad, note),
                Err(_) => self.counters.add(Counter::Malformed, 1),
            },
            (qp, ..) => self.pass_on(self.registry.qpn_owner(Qpn(qp)), note),
        }
    }

    fn dispatch_letter(&mut self, host: IpAddr, mad: &Mad, note: Note<'_>) {
        let Some(plug) = self.registry.serving_plug() else { return self.pass_on(None, note) };
        let listener = || {
            let service = match &mad.message {
                Message::Req(request) => request.service_id,
                Message::SidrReq(request) => request.service_id,
                _ => return None,
            };
            let space = service.port_space().and_then(PortSpace::from_raw)?;
            let called = (self.endpoint.address, service.port()).into();
            let process = self.registry.best_claimant(service.port(), |claim| {
                claim.welcome(DeviceId(plug.0), space, called)
            })?;
            // A process that was not started with the address is not on the network.
            Self::caller_of(&mut self.callers, process).map(|_| process)
        };
        let owner = self.exchanges.incoming((host, mad), self.started.elapsed(), listener);
        let is_request = matches!(mad.message, Message::Req(_) | Message::SidrReq(_));
        let reason = is_request.then_some(RejectReason::INVALID_SERVICE_ID);
        match stray_answer(mad, reason).filter(|_| owner.is_none()) {
            Some(answer) => self.send(host, &answer.to_bytes()),
            None => self.pass_on(owner, note),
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
        let pushed = self.outbox.push(to, &headers, (MAD_LEN, 0), |payload| {
            payload.copy_from_slice(mad);
            Ok(())
        });
        self.counters.add(Counter::Unsent, pushed.is_err().into());
        self.outbox.flush(self.sockets.own(), &self.counters);
    }
}
