//! Finding the id that a message is for, or making one.

use std::net::{IpAddr, SocketAddr};

use softcm_wire::cm::{IpHeader, Mad, Message, RejectReason, Rep, Req, ServiceId, SidrReq};

use super::work::Work;
use super::{Engine, Key, LOW_24, PKEY, RemoteName};
use crate::handshake::{Handshake, stray_answer};
use crate::host::{Attempt, Envelope, Observation, OfferStanding, Peer, QpOffer, Welcome};
use crate::{Address, Device, Event, IbAddress, IdState, Offer, PathRecord, PortSpace, QpType};

/// Why a request or a reply is rejected without an event for the program.
type Admission<T> = Result<T, RejectReason>;

/// The parts that a REQ and a SIDR_REQ share.
struct Request<'a> {
    envelope: &'a Envelope,
    device: Device,
    service: ServiceId,
    qp_type: QpType,
    private_data: &'a [u8],
}

struct Child<'a> {
    key: Key,
    listener: Key,
    /// The private data after the IP header, which is the program's part.
    private_data: &'a [u8],
}

fn connection_names(QpOffer { guid, qp_num, id }: QpOffer) -> [RemoteName; 2] {
    [RemoteName::Connection { guid, id }, RemoteName::Qp { guid, number: qp_num }]
}

impl Engine {
    pub(crate) fn receive(&mut self, envelope: &Envelope, mad: &Mad) {
        let Some(device) = self.device(envelope.device) else { return };
        let outcome = match (self.addressee(envelope, &mad.message), &mad.message) {
            (Some(key), Message::Rep(reply)) => self.take_reply(key, envelope, mad, reply),
            (Some(key), message) => {
                return self.drive(key, Some(message), |handshake| handshake.receive(mad));
            }
            (None, Message::Req(request)) => {
                self.take_request(envelope, device, mad.transaction_id, request)
            }
            (None, Message::SidrReq(request)) => {
                self.take_lookup(envelope, device, mad.transaction_id, request)
            }
            (None, _) => Ok(()),
        };
        if let Some(answer) = stray_answer(mad, outcome.err()) {
            self.host.send(&envelope.reversed(), &answer.to_bytes());
        }
    }

    fn addressee(&self, envelope: &Envelope, message: &Message) -> Option<Key> {
        let by_connection = |guid, id| self.by_remote.get(&RemoteName::Connection { guid, id });
        let &key = match message {
            Message::Req(request) => by_connection(request.ca_guid, request.local_id),
            Message::SidrReq(request) => self
                .by_remote
                .get(&RemoteName::Lookup { source: envelope.source, id: request.request_id }),
            Message::Rej(rejection) if rejection.reason == RejectReason::TIMEOUT => by_connection(
                u64::from_be_bytes(*rejection.info.first_chunk()?),
                rejection.local_id,
            ),
            _ => self.by_local_id.get(&message.receiver()?),
        }?;
        self.ids[key].exchange.as_ref()?.handshake.is_addressed_by(message).then_some(key)
    }

    /// A peer that offers a QP which is already connected here has lost the old connection. That
    /// one is disconnected, and the new one is rejected as stale.
    /// False for a duplicate of an offer that another process has taken.
    fn claim_offer(&mut self, offer: QpOffer) -> Admission<bool> {
        if self.end_stale_connection(offer.guid, offer.qp_num) {
            return Err(RejectReason::STALE_CONNECTION);
        }
        match self.host.claim_offer(offer) {
            OfferStanding::New => Ok(true),
            OfferStanding::Duplicate => Ok(false),
            OfferStanding::Stale => Err(RejectReason::STALE_CONNECTION),
        }
    }

    /// Returns whether an id has been offered this QP.
    pub(crate) fn end_stale_connection(&mut self, guid: u64, number: u32) -> bool {
        let Some(&stale) = self.by_remote.get(&RemoteName::Qp { guid, number }) else {
            return false;
        };
        self.drive(stale, None, |handshake| match handshake.state() {
            crate::HandshakeState::Established => handshake.disconnect(),
            _ => Default::default(),
        });
        true
    }

    fn take_reply(
        &mut self,
        key: Key,
        envelope: &Envelope,
        mad: &Mad,
        reply: &Rep,
    ) -> Admission<()> {
        let exchange = self.ids[key].exchange.as_ref();
        if let Some(qp_num) = exchange.and_then(|exchange| exchange.handshake.offered_qp(reply)) {
            let offered = QpOffer { guid: reply.ca_guid, qp_num, id: reply.local_id };
            let [connection, qp] = connection_names(offered);
            if self.by_remote.contains_key(&connection) || !self.claim_offer(offered)? {
                return Ok(());
            }
            self.remember_peer(key, [Some(connection), Some(qp)]);
            if let Some(exchange) = &mut self.ids[key].exchange {
                exchange.envelope.peer = envelope.peer;
            }
        }
        self.drive(key, Some(&mad.message), |handshake| handshake.receive(mad));
        Ok(())
    }

    fn take_request(
        &mut self,
        envelope: &Envelope,
        device: Device,
        transaction_id: u64,
        request: &Req,
    ) -> Admission<()> {
        let offered =
            QpOffer { guid: request.ca_guid, qp_num: request.qp_num, id: request.local_id };
        if !self.claim_offer(offered)? {
            return Ok(());
        }
        let [connection, qp] = connection_names(offered);
        let child = self.spawn(&Request {
            envelope,
            device,
            service: request.service_id,
            qp_type: crate::params::answering_qp_type(request.transport),
            private_data: &request.private_data,
        });
        let child = child.inspect_err(|_| self.host.release_offer(offered))?;
        let path = &request.path;
        self.ids[child.key].path = Some(PathRecord {
            service_id: request.service_id.0,
            source: path.remote_gid,
            destination: path.local_gid,
            flow_label: path.flow_label,
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
            service_level: path.service_level,
            mtu: request.path_mtu,
            rate: path.packet_rate,
            packet_lifetime: path.ack_timeout.saturating_sub(1),
        });
        let (local_id, psn) = (self.host.next_comm_id(), self.host.random() & LOW_24);
        let handshake = Handshake::requested(local_id, device.guid, psn, transaction_id, request);
        let offer = Offer {
            qp_num: request.qp_num,
            private_data: child.private_data.into(),
            our_limits: handshake.terms().limits,
            retry_count: request.retry_count,
            rnr_retry_count: request.rnr_retry_count,
            flow_control: request.flow_control,
            srq: request.srq,
            ece: request.ece,
        };
        self.begin_exchange(child.key, handshake, envelope.reversed());
        self.remember_peer(child.key, [Some(connection), Some(qp)]);
        self.announce(&child, offer);
        Ok(())
    }

    fn take_lookup(
        &mut self,
        envelope: &Envelope,
        device: Device,
        transaction_id: u64,
        request: &SidrReq,
    ) -> Admission<()> {
        let child = self.spawn(&Request {
            envelope,
            device,
            service: request.service_id,
            qp_type: QpType::UD,
            private_data: &request.private_data,
        })?;
        let handshake = Handshake::looked_up(self.host.next_comm_id(), transaction_id, request);
        let name = RemoteName::Lookup { source: envelope.source, id: request.request_id };
        self.begin_exchange(child.key, handshake, envelope.reversed());
        self.remember_peer(child.key, [Some(name), None]);
        self.announce(
            &child,
            Offer { private_data: child.private_data.into(), ..Offer::default() },
        );
        Ok(())
    }

    fn find_listener(&self, request: &Request<'_>, destination: IpAddr) -> Admission<Key> {
        let space = request.service.port_space().and_then(PortSpace::from_raw);
        let destination = SocketAddr::new(destination, request.service.port());
        let welcomes =
            self.listeners.get(&request.service).into_iter().flatten().filter_map(|&key| {
                let (_, claim) = self.ids[key].claim(|flags| flags)?;
                Some((claim.welcome(request.device.id, space?, destination)?, key))
            });
        match welcomes.max() {
            None => Err(RejectReason::INVALID_SERVICE_ID),
            Some((Welcome::Address, key))
                if [request.qp_type, QpType::ANY].contains(&self.ids[key].qp_type) =>
            {
                Ok(key)
            }
            Some(_) => Err(RejectReason::CONSUMER),
        }
    }

    fn spawn<'a>(&mut self, request: &Request<'a>) -> Admission<Child<'a>> {
        let header = IpHeader::parse(request.private_data);
        let called = header.map_or(request.envelope.destination, |header| header.destination);
        let listener = self.find_listener(request, called)?;
        let interface = self.host.interface(called, 0).or(Err(RejectReason::CONSUMER))?;

        let parent = &self.ids[listener];
        let (source, destination, private_data) = match (parent.source, header) {
            (Some(Address::Ib(own)), _) => {
                let at = |ip: IpAddr| IbAddress { pkey: PKEY, gid: ip.into(), ..own };
                let caller =
                    IbAddress { service_id: 0, service_mask: 0, ..at(request.envelope.source) };
                (at(called).into(), caller.into(), request.private_data)
            }
            (_, Some(header)) => (
                (called, request.service.port()).into(),
                (header.source, header.source_port).into(),
                &request.private_data[IpHeader::LEN..],
            ),
            _ => return Err(RejectReason::CONSUMER),
        };

        let key = self.insert(parent.space, request.qp_type);
        let id = &mut self.ids[key];
        (id.source, id.destination) = (Some(source), Some(destination));
        (id.device, id.interface) = (Some(request.device), Some(interface));
        Ok(Child { key, listener, private_data })
    }

    fn announce(&mut self, child: &Child<'_>, offer: Offer) {
        let [listener, number] = [child.listener, child.key].map(|key| self.ids[key].number);
        self.observe(Observation::Spawned { listener, child: number });
        self.set_state(child.key, IdState::Connect);
        self.queue(child.listener, Work::Notice(Event::ConnectRequest { child: child.key, offer }));
    }

    pub(crate) fn request_ignored(&mut self, request: crate::CommId) {
        let key = self.by_local_id.get(&request);
        if let Some(exchange) = key.and_then(|&key| self.ids[key].exchange.as_mut()) {
            exchange.was_ignored = true;
        }
    }

    pub(crate) fn peer_died(&mut self, peer: Peer) {
        let talks_to_peer = |id: &super::IdRecord| {
            id.exchange.as_ref().is_some_and(|exchange| exchange.envelope.peer == peer)
        };
        for key in self.keys_where(talks_to_peer) {
            let Some(exchange) = &self.ids[key].exchange else { continue };
            if exchange.was_ignored && exchange.handshake.state() == crate::HandshakeState::ReqSent
            {
                continue;
            }
            let Some(mad) = exchange.handshake.message_for_dead_peer() else { continue };
            let envelope = &exchange.envelope.reversed();
            if !self.admits(Attempt::MadeUp { envelope, mad: &mad }) {
                continue;
            }
            self.observe(Observation::MadeUp { envelope, mad: &mad });
            self.drive(key, Some(&mad.message), |handshake| handshake.receive(&mad));
        }
    }
}
