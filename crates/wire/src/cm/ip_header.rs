//! The header that the RDMA CM puts before a request's private data.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Range;

const VERSION: usize = 0;
const IP_VERSION: usize = 1;
const SOURCE_PORT: Range<usize> = 2..4;
const SOURCE: Range<usize> = 4..20;
const DESTINATION: Range<usize> = 20..36;

/// The IP addresses of a request. The destination port is in its service id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IpHeader {
    pub source: IpAddr,
    pub source_port: u16,
    /// Of the same family as `source`.
    pub destination: IpAddr,
}

impl IpHeader {
    pub const LEN: usize = 36;

    /// `None` if `private_data` is too short, or names an unknown version.
    pub fn parse(private_data: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::LEN] = private_data.first_chunk()?;
        let is_v4 = match (bytes[VERSION], bytes[IP_VERSION] >> 4) {
            (0, 4) => true,
            (0, 6) => false,
            _ => return None,
        };
        let address = |field: &[u8]| -> Option<IpAddr> {
            Some(if is_v4 {
                Ipv4Addr::from(*field.last_chunk::<4>()?).into()
            } else {
                Ipv6Addr::from(*field.last_chunk::<16>()?).into()
            })
        };
        Some(Self {
            source: address(&bytes[SOURCE])?,
            source_port: u16::from_be_bytes(*bytes[SOURCE_PORT].first_chunk()?),
            destination: address(&bytes[DESTINATION])?,
        })
    }

    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let right_aligned = |address| match address {
            IpAddr::V4(address) => address.to_ipv6_compatible().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let mut bytes = [0; Self::LEN];
        bytes[IP_VERSION] = if self.source.is_ipv4() { 4 << 4 } else { 6 << 4 };
        bytes[SOURCE_PORT].copy_from_slice(&self.source_port.to_be_bytes());
        bytes[SOURCE].copy_from_slice(&right_aligned(self.source));
        bytes[DESTINATION].copy_from_slice(&right_aligned(self.destination));
        bytes
    }
}
