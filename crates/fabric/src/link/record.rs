//! What a ring's records hold.

use crate::network::gid_of;
use softcm_cm_core::host::{Envelope, Peer};
use softcm_cm_core::{CommId, DeviceId};
use softcm_verbs::Header;
use softcm_verbs::hot_path::{rarely, usually};
use softcm_wire::cm::MadBytes;
use std::net::{IpAddr, Ipv6Addr};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub enum Record<'a> {
    Packet(Header, &'a [u8]),
    CmMessage(&'a CmMessage),
    /// A QP that the receiver is connected to has been offered to the sender.
    StaleQp {
        guid: u64,
        qp_num: u32,
    },
    /// The sender's backlog had no room for the receiver's request.
    RequestIgnored(CommId),
}

impl<'a> Record<'a> {
    pub const PACKET: u8 = 1;
    pub const CM_MESSAGE: u8 = 2;
    /// Its body is two words: the GUID and the number.
    pub const STALE_QP: u8 = 3;
    pub const REQUEST_IGNORED: u8 = 4;

    #[inline(always)]
    pub fn parse(kind: u8, body: &'a [u8]) -> Option<Self> {
        if kind == Self::PACKET {
            let (header, payload) = usually(Header::read_from_prefix(body).ok())?;
            return Some(Self::Packet(header, payload));
        }
        rarely();
        match kind {
            Self::CM_MESSAGE => CmMessage::ref_from_bytes(body).ok().map(Self::CmMessage),
            Self::STALE_QP => <[u64; 2]>::read_from_bytes(body)
                .ok()
                .map(|[guid, qp_num]| Self::StaleQp { guid, qp_num: qp_num as u32 }),
            Self::REQUEST_IGNORED => {
                u32::read_from_bytes(body).ok().map(CommId).map(Self::RequestIgnored)
            }
            _ => None,
        }
    }
}

/// A connection message and its addresses.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CmMessage {
    device: u32,
    is_ipv6: u32,
    source: [u8; 16],
    destination: [u8; 16],
    pub mad: MadBytes,
}

impl CmMessage {
    pub fn new(envelope: &Envelope, mad: &MadBytes) -> Self {
        let (source, destination) =
            (gid_of(envelope.source).octets(), gid_of(envelope.destination).octets());
        Self {
            device: envelope.device.0,
            is_ipv6: envelope.source.is_ipv6().into(),
            source,
            destination,
            mad: *mad,
        }
    }

    /// As its receiver sees it.
    pub fn envelope(&self, sender: Peer) -> Envelope {
        let ip = |octets| match self.is_ipv6 {
            0 => Ipv6Addr::from(octets).to_canonical(),
            _ => IpAddr::from(octets),
        };
        Envelope {
            device: DeviceId(self.device),
            source: ip(self.source),
            destination: ip(self.destination),
            peer: sender,
        }
    }
}
