//! The program's calls that send messages.

use softcm_wire::cm::{
    IpHeader, Path, RejectReason, Rep, Req, SidrRep, SidrReq, SidrStatus, Transport,
};

use super::{DEFAULT_QKEY, Engine, IdRecord, Key, LOW_24, PKEY};
use crate::handshake::{Handshake, Timer, timing};
use crate::host::{Checked, Envelope, Peer, Refusal};
use crate::refusal::private_field;
use crate::{Address, ConnParams, HandshakeState, IdState, PathRecord, QpType};

const MAX_RETRY_COUNT: u8 = 7;
/// Stands for a LID on a route that leaves the subnet.
const PERMISSIVE_LID: u16 = 0xffff;
const MTUS: std::ops::RangeInclusive<u8> = 1..=5;

impl IdRecord {
    pub(super) fn set_qkey(&mut self, qkey: u32) -> Checked<()> {
        if qkey == 0 || (self.qkey != 0 && self.qkey != qkey) {
            return Err(Refusal::BadQkey { offered: qkey, own: self.qkey });
        }
        self.qkey = qkey;
        Ok(())
    }

    pub(super) fn qkey_or_default(&mut self) -> u32 {
        if self.qkey == 0 {
            self.qkey = DEFAULT_QKEY;
        }
        self.qkey
    }
}

fn after_header<const N: usize>(header: &IpHeader, data: &[u8]) -> Checked<[u8; N]> {
    let mut field = [0; N];
    let (front, rest) = field.split_at_mut(IpHeader::LEN);
    front.copy_from_slice(&header.to_bytes());
    let too_long = Refusal::PrivateDataTooLong { length: data.len(), limit: rest.len() };
    rest.get_mut(..data.len()).ok_or(too_long)?.copy_from_slice(data);
    Ok(field)
}

fn wire_path(path: &PathRecord) -> Path {
    let subnet_local = path.hop_limit <= 1;
    let lid = if subnet_local { 0 } else { PERMISSIVE_LID };
    Path {
        local_lid: lid,
        remote_lid: lid,
        local_gid: path.source,
        remote_gid: path.destination,
        flow_label: path.flow_label,
        packet_rate: path.rate,
        traffic_class: path.traffic_class,
        hop_limit: path.hop_limit,
        service_level: path.service_level,
        subnet_local,
        ack_timeout: timing::ack_timeout(timing::ACK_DELAY, path.packet_lifetime),
    }
}

impl Engine {
    pub(crate) fn connect(&mut self, key: Key, params: &ConnParams<'_>) -> Checked<()> {
        let id = &self.ids[key];
        id.require(&[IdState::RouteResolved])?;
        let (Some(Address::Ip(source)), Some(Address::Ip(destination)), Some(device), Some(path)) =
            (id.source, id.destination, id.device, id.path)
        else {
            return Err(Refusal::NoNetworkInterface);
        };
        let header = IpHeader {
            source: source.ip(),
            source_port: source.port(),
            destination: destination.ip(),
        };
        let service_id = id.space.service(destination.port());

        let (handshake, step) = if id.qp_type == QpType::UD {
            Handshake::look_up(SidrReq {
                private_data: after_header(&header, params.private_data)?,
                request_id: self.host.next_comm_id(),
                pkey: PKEY,
                service_id,
            })
        } else {
            let needed = &[QpType::RC, QpType::UC, QpType::UD, QpType::XRC_SEND];
            let transport = crate::params::requested_transport(id.qp_type)
                .ok_or(Refusal::WrongQpType { found: id.qp_type, needed })?;
            if !MTUS.contains(&path.mtu) {
                return Err(Refusal::BadValue { field: "path MTU", value: path.mtu.into() });
            }
            // An XRC requester only sends, so it has nothing to say about receiving.
            let receives = transport != Transport::Xrc;
            let if_receives = |value: u8| if receives { value } else { 0 };
            let request = Req {
                private_data: after_header(&header, params.private_data)?,
                local_id: self.host.next_comm_id(),
                service_id,
                ca_guid: device.guid,
                qkey: 0,
                qp_num: params.qp_num & LOW_24,
                responder_resources: if_receives(params.limits.responder_resources),
                initiator_depth: params.limits.initiator_depth,
                remote_response_timeout: timing::RESPONSE_TIMEOUT,
                local_response_timeout: timing::RESPONSE_TIMEOUT,
                flow_control: params.flow_control,
                starting_psn: self.host.random() & LOW_24,
                retry_count: if_receives(params.retry_count.min(MAX_RETRY_COUNT)),
                rnr_retry_count: if_receives(params.rnr_retry_count.min(MAX_RETRY_COUNT)),
                pkey: PKEY,
                path_mtu: path.mtu,
                max_cm_retries: timing::MAX_RETRIES,
                srq: params.srq && receives,
                transport,
                path: wire_path(&path),
                ece: params.ece,
            };
            Handshake::connect(request, path.packet_lifetime)
        };

        // `Peer(0)` is a placeholder: the listener is looked up for each copy of a request.
        let (source, destination, peer) = (source.ip(), destination.ip(), Peer(0));
        let envelope = Envelope { device: device.id, source, destination, peer };
        self.begin_exchange(key, handshake, envelope);
        self.set_state(key, IdState::Connect);
        match (&step.send, step.timer) {
            (Some(request), Timer::Start(wait)) if self.hold_request(key, request, wait) => {}
            _ => self.carry_out(key, step, None),
        }
        Ok(())
    }

    /// Without parameters, confirms a reply. A failure also rejects, if that is still possible.
    pub(crate) fn accept(&mut self, key: Key, params: Option<&ConnParams<'_>>) -> Checked<()> {
        let id = &self.ids[key];
        id.require(&[IdState::Connect])?;
        let outcome = match params {
            _ if id.qp_type == QpType::UD => {
                self.offer_service(key, params.unwrap_or(&ConnParams::default()))
            }
            Some(params) => self.reply(key, params),
            None => self.try_drive(key, Handshake::confirm),
        };
        if outcome.is_err() {
            let _too_late = self.reject(key, RejectReason::CONSUMER, &[]);
        }
        outcome
    }

    fn reply(&mut self, key: Key, params: &ConnParams<'_>) -> Checked<()> {
        let reply = Rep {
            private_data: private_field(params.private_data)?,
            qp_num: params.qp_num & LOW_24,
            responder_resources: params.limits.responder_resources,
            initiator_depth: params.limits.initiator_depth,
            target_ack_delay: timing::ACK_DELAY,
            flow_control: params.flow_control,
            rnr_retry_count: params.rnr_retry_count.min(MAX_RETRY_COUNT),
            srq: params.srq,
            ece: params.ece,
            ..Rep::default()
        };
        self.try_drive(key, |handshake| handshake.accept(reply))
    }

    fn offer_service(&mut self, key: Key, params: &ConnParams<'_>) -> Checked<()> {
        let id = &mut self.ids[key];
        if params.qkey != 0 && matches!(id.source, Some(Address::Ib(_))) {
            id.set_qkey(params.qkey)?;
        }
        let reply = SidrRep {
            status: SidrStatus::SUCCESS,
            qp_num: params.qp_num & LOW_24,
            qkey: id.qkey_or_default(),
            ece: params.ece,
            ..SidrRep::default()
        };
        self.answer_lookup(key, reply, params.private_data)
    }

    fn answer_lookup(&mut self, key: Key, mut reply: SidrRep, private_data: &[u8]) -> Checked<()> {
        let id = &self.ids[key];
        reply.private_data = private_field(private_data)?;
        reply.service_id = id.space.service(id.source.map_or(0, |source| source.port()));
        self.try_drive(key, |handshake| handshake.answer_lookup(reply))
    }

    pub(crate) fn reject(&mut self, key: Key, reason: RejectReason, data: &[u8]) -> Checked<()> {
        if self.ids[key].qp_type == QpType::UD {
            let reply = SidrRep { status: SidrStatus::REJECTED, ..SidrRep::default() };
            self.answer_lookup(key, reply, data)
        } else {
            self.try_drive(key, |handshake| handshake.reject(reason, data))
        }
    }

    pub(crate) fn ignore_request(&mut self, key: Key) {
        if let Some(super::Exchange { handshake, envelope, .. }) = &self.ids[key].exchange
            && handshake.state() == crate::HandshakeState::ReqRcvd
        {
            self.host.report_ignored(envelope.peer, handshake.terms().remote_id);
        }
        self.drive(key, None, Handshake::ignore);
    }

    pub(crate) fn disconnect(&mut self, key: Key) -> Checked<()> {
        let id = &self.ids[key];
        if id.state == IdState::Listen && id.device.is_some() {
            return Ok(());
        }
        self.try_drive(key, |handshake| Ok(handshake.disconnect()))
    }

    pub(crate) fn notify_established(&mut self, key: Key) -> Checked<()> {
        self.try_drive(key, Handshake::assume_established)
    }

    /// There is never an alternate path, so there is nothing to switch to.
    pub(crate) fn notify_path_migrated(&self, key: Key) -> Checked<()> {
        let id = &self.ids[key];
        let exchange = id.exchange.as_ref().ok_or(Refusal::NoHandshake { state: id.state })?;
        match exchange.handshake.state() {
            HandshakeState::Established => Ok(()),
            _ => Err(exchange.handshake.wrong_state(&[HandshakeState::Established])),
        }
    }
}
