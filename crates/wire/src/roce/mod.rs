//! RoCEv2 packets: the InfiniBand transport headers and the invariant CRC, inside UDP.
//!
//! The layouts are those of the InfiniBand specification, volume 1, chapter 9 and annex A17.

mod flow;
mod headers;
mod ip;
mod opcode;

pub use flow::Flow;
pub use headers::Headers;
pub use ip::Ip;
pub use opcode::{Opcode, Operation, Service};

/// Every packet is sent to this UDP port.
pub const PORT: u16 = 4791;
pub const CRC_LEN: usize = 4;
/// The payload of the largest path MTU.
pub const MAX_PAYLOAD: usize = 4096;
/// The largest UDP payload: a write's only packet, with immediate data.
pub const MAX_PACKET: usize = 32 + MAX_PAYLOAD + CRC_LEN;
/// The QP that takes connection messages.
pub const MANAGEMENT_QP: u32 = 1;
pub const MANAGEMENT_QKEY: u32 = 0x8001_0000;

/// Why a UDP payload is not a packet for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("{0} bytes do not fit the packet's headers, padding and CRC")]
    Length(usize),
    #[error("unknown transport version {0}")]
    Version(u8),
    #[error("unsupported opcode {0:#04x}")]
    Opcode(u8),
    #[error("partition {0:#06x} is not the default one")]
    Partition(u16),
    #[error("the invariant CRC is wrong")]
    Crc,
}

/// A packet that has passed every check that needs no QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    pub headers: Headers,
    /// Without its padding.
    pub payload: &'a [u8],
}

impl<'a> Packet<'a> {
    /// `bytes` is the payload of a UDP datagram with `flow`'s addresses.
    pub fn parse(flow: &Flow, bytes: &'a [u8]) -> Result<Self, ParseError> {
        Self::parse_guessing(flow, 0, bytes)
    }

    /// Like [`parse`](Self::parse), but the CRC is checked faster if `identification` is the one in
    /// the IPv4 header, which a UDP socket does not show.
    #[inline]
    pub fn parse_guessing(
        flow: &Flow,
        identification: u16,
        bytes: &'a [u8],
    ) -> Result<Self, ParseError> {
        let length = ParseError::Length(bytes.len());
        let (covered, crc) = bytes.split_last_chunk::<CRC_LEN>().ok_or(length)?;
        let (headers, padding, rest) = Headers::read(covered, length)?;
        let payload = &rest[..rest.len().checked_sub(padding).ok_or(length)?];
        let room = if headers.opcode.has_payload() { MAX_PAYLOAD } else { 0 };
        if !rest.len().is_multiple_of(4) || rest.len() > room {
            return Err(length);
        }
        if !flow.verify(identification, covered, u32::from_le_bytes(*crc)) {
            return Err(ParseError::Crc);
        }
        Ok(Self { headers, payload })
    }

    /// The UDP payload, for an IPv4 header with this identification. IPv6 has none.
    pub fn to_bytes(&self, flow: &Flow, identification: u16) -> Vec<u8> {
        let mut bytes = vec![0; self.headers.packet_len(self.payload.len())];
        self.headers.write(self.payload.len(), &mut bytes).copy_from_slice(self.payload);
        flow.seal(identification, &mut bytes);
        bytes
    }
}
