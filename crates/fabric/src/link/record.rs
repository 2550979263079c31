//! What a ring's records hold.

use crate::network::gid_of;
use softcm_cm_core::DeviceId;
use softcm_cm_core::host::{Envelope, Peer};
use softcm_verbs::Header;
use softcm_wire::cm::MadBytes;
use std::net::{IpAddr, Ipv6Addr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

#[expect(clippy::large_enum_variant, reason = "it is matched at once, and a box would allocate")]
pub(crate) enum Record<'a> {
    Packet(Header, &'a [u8]),
    Letter(Letter),
}

impl<'a> Record<'a> {
    pub(crate) const PACKET: u8 = 1;
    pub(crate) const LETTER: u8 = 2;

    #[inline]
    pub(crate) fn parse(kind: u8, body: &'a [u8]) -> Option<Self> {
        match kind {
            Self::PACKET => Header::read_from_prefix(body)
                .ok()
                .map(|(header, payload)| Self::Packet(header, payload)),
            Self::LETTER => Letter::read_from_bytes(body).ok().map(Self::Letter),
            _ => None,
        }
    }
}

/// A connection message and its addresses.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Letter {
    device: u32,
    is_ipv6: u32,
    source: [u8; 16],
    destination: [u8; 16],
    pub mad: MadBytes,
}

impl Letter {
    pub(crate) fn new(envelope: &Envelope, mad: &MadBytes) -> Self {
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
    pub(crate) fn envelope(&self, sender: Peer) -> Envelope {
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
