//! The messages behind `rdma resource`.

use super::answers::{Device, PORT};
use super::message::Attribute::{self, *};
use super::message::{Body, command};
use softcm_abi::QpType;
use softcm_lab_agent::resources::{Details, Owner, Resource};
use std::net::SocketAddr;

/// Readers may have no more room for a message than a page.
const MOST_IN_A_MESSAGE: usize = 3584;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Pd,
    Cq,
    Qp,
    Id,
    Region,
    Context,
    Srq,
}

/// In the order of Linux's summary, with its names and the commands that list them.
const KINDS: [(Kind, &str, u16); 7] = [
    (Kind::Pd, "pd", command::RES_PD_GET),
    (Kind::Cq, "cq", command::RES_CQ_GET),
    (Kind::Qp, "qp", command::RES_QP_GET),
    (Kind::Id, "cm_id", command::RES_CM_ID_GET),
    (Kind::Region, "mr", command::RES_MR_GET),
    (Kind::Context, "ctx", command::RES_CTX_GET),
    (Kind::Srq, "srq", command::RES_SRQ_GET),
];

impl Kind {
    pub(super) fn listed_by(code: u16) -> Option<Self> {
        KINDS.iter().find(|(.., command)| *command == code).map(|(kind, ..)| *kind)
    }

    fn of(resource: &Resource) -> Self {
        match resource.details {
            Details::Context => Self::Context,
            Details::Pd { .. } => Self::Pd,
            Details::Cq { .. } => Self::Cq,
            Details::Region { .. } => Self::Region,
            Details::Srq { .. } => Self::Srq,
            Details::Qp(_) => Self::Qp,
            Details::Id(_) => Self::Id,
        }
    }

    /// Those of the table and of an entry in it, and that of an object's number.
    fn attributes(self) -> ((Attribute, Attribute), Attribute) {
        match self {
            Self::Pd => ((Pds, Pd), PdNumber),
            Self::Cq => ((Cqs, Cq), CqNumber),
            Self::Qp => ((Qps, Qp), QpNumber),
            Self::Id => ((Ids, Id), IdNumber),
            Self::Region => ((Regions, Region), RegionNumber),
            Self::Context => ((Contexts, Context), ContextNumber),
            Self::Srq => ((Srqs, Srq), SrqNumber),
        }
    }

    pub(super) fn number_attribute(self) -> Attribute {
        self.attributes().1
    }

    pub(super) fn is_on_a_port(self) -> bool {
        matches!(self, Self::Qp | Self::Id)
    }

    fn all<'a>(self, device: &Device, owners: &'a [Owner]) -> impl Iterator<Item = Held<'a>> {
        let index = device.index;
        let held =
            |owner: &'a Owner| owner.resources.iter().map(move |resource| Held { owner, resource });
        owners.iter().flat_map(held).filter(move |held| {
            Self::of(held.resource) == self && held.resource.device.is_none_or(|own| own == index)
        })
    }

    pub(super) fn summary(device: &Device, owners: &[Owner]) -> Body {
        let entries = KINDS.map(|(kind, name, _)| {
            let count = kind.all(device, owners).count() as u64;
            Body::default().text(SummaryName, name).u64(SummaryCount, count)
        });
        device.head().table((Summary, SummaryEntry), entries)
    }

    pub(super) fn list(
        self,
        device: &Device,
        only_on_port: bool,
        owners: &[Owner],
        shows_keys: bool,
    ) -> Vec<Body> {
        let is_wanted =
            |held: &Held<'_>| !only_on_port || !self.is_on_a_port() || held.port().is_some();
        let (mut messages, mut room) = (Vec::<Vec<Body>>::new(), 0);
        for held in self.all(device, owners).filter(is_wanted) {
            let entry = held.describe(Body::default(), shows_keys);
            let size = entry.0.len() + 4;
            match messages.last_mut().filter(|_| size <= room) {
                Some(message) => message.push(entry),
                None => {
                    messages.push(vec![entry]);
                    room = MOST_IN_A_MESSAGE;
                }
            }
            room = room.saturating_sub(size);
        }
        messages
            .into_iter()
            .map(|entries| device.head().table(self.attributes().0, entries))
            .collect()
    }

    pub(super) fn find(
        self,
        device: &Device,
        number: u32,
        owners: &[Owner],
        shows_keys: bool,
    ) -> Option<Body> {
        let held = self.all(device, owners).find(|held| held.number() == number)?;
        Some(held.describe(device.head(), shows_keys))
    }
}

struct Held<'a> {
    owner: &'a Owner,
    resource: &'a Resource,
}

impl Held<'_> {
    fn number(&self) -> u32 {
        match self.resource.details {
            Details::Qp(_) => self.resource.handle,
            _ => self.owner.number(self.resource.handle),
        }
    }

    fn port(&self) -> Option<u32> {
        match &self.resource.details {
            Details::Qp(qp) => (qp.port != 0).then_some(PORT),
            Details::Id(_) => self.resource.device.map(|_| PORT),
            _ => None,
        }
    }

    fn describe(&self, body: Body, shows_keys: bool) -> Body {
        /// So that an entry fits in a message.
        const MOST_QPS_OF_AN_SRQ: usize = 256;
        let number = |handle: &u32| self.owner.number(*handle);
        let body = body
            .with(self.port(), |body, port| body.u32(PortIndex, port))
            .u32(Kind::of(self.resource).number_attribute(), self.number())
            .with(Some(self.owner.pid).filter(|pid| *pid != 0), |body, pid| body.u32(Pid, pid));
        match &self.resource.details {
            Details::Context => body,
            Details::Pd { context, users } => body
                .with(shows_keys.then_some(0), |body, key| body.u32(LocalDmaKey, key))
                .u64(Users, (*users).into())
                .u32(ContextNumber, number(context)),
            Details::Cq { context, users, entries } => body
                .u32(CqEntries, *entries)
                .u64(Users, (*users).into())
                .u8(AdaptiveModeration, 0)
                .u32(ContextNumber, number(context)),
            Details::Region { pd, lkey, rkey, length } => body
                .with(shows_keys.then_some((*lkey, *rkey)), |body, (lkey, rkey)| {
                    body.u32(RemoteKey, rkey).u32(LocalKey, lkey)
                })
                .u64(RegionLength, *length)
                .u32(PdNumber, number(pd)),
            Details::Srq { pd } => {
                let srq = Some(self.resource.handle);
                let qps = (self.owner.resources.iter())
                    .filter(|other| matches!(&other.details, Details::Qp(qp) if qp.srq == srq))
                    .map(|qp| Body::default().u32(QpNumber, qp.handle));
                body.u8(Type, 0)
                    .u32(PdNumber, number(pd))
                    .table((Qps, Qp), qps.take(MOST_QPS_OF_AN_SRQ))
            }
            Details::Qp(qp) => body
                .u32(PdNumber, number(&qp.pd))
                .with(Some(qp).filter(|qp| qp.service != QpType::UD.0), |body, qp| {
                    body.u32(PeerQpNumber, qp.peer)
                        .u32(ReceivePsn, qp.receive_psn)
                        .u8(MigrationState, qp.migration)
                })
                .u32(SendPsn, qp.send_psn)
                .u8(Type, qp.service)
                .u8(State, qp.state),
            Details::Id(id) => body
                .with(id.qp, |body, (qp, service)| body.u32(QpNumber, qp).u8(Type, service))
                .u32(PortSpace, id.port_space)
                .u8(State, id.state)
                .with(id.source, |body, address| body.bytes(Source, &storage(address)))
                .with(id.destination, |body, address| body.bytes(Destination, &storage(address))),
        }
    }
}

/// As a `struct sockaddr_storage`.
fn storage(address: SocketAddr) -> Vec<u8> {
    let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u16;
    let mut bytes = [family.to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address {
        SocketAddr::V4(address) => bytes.extend(address.ip().octets()),
        SocketAddr::V6(address) => {
            bytes.extend(address.flowinfo().to_be_bytes());
            bytes.extend(address.ip().octets());
            bytes.extend(address.scope_id().to_ne_bytes());
        }
    }
    bytes.resize(size_of::<libc::sockaddr_storage>(), 0);
    bytes
}
