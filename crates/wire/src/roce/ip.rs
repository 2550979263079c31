//! The IP header in front of a packet's UDP header.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::cm::Gid;

pub(super) const IPV4_LEN: usize = 20;
pub(super) const IPV6_LEN: usize = 40;
pub(super) const DONT_FRAGMENT: u8 = 0x40;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const UDP: u8 = 17;

/// It is an IPv4 header only if both addresses are IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ip {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// IPv6 only.
    pub flow_label: u32,
    /// IPv4 only.
    pub identification: u16,
}

impl Ip {
    #[inline]
    pub fn length(&self) -> usize {
        if self.source.is_ipv4() && self.destination.is_ipv4() { IPV4_LEN } else { IPV6_LEN }
    }

    /// Writes the header for a UDP datagram of this length.
    pub fn write(&self, udp_length: u16, into: &mut [u8]) {
        self.write_with_checksum(udp_length, 0, into);
        if self.length() == IPV4_LEN {
            let checksum = !ones_complement_sum(&into[..IPV4_LEN]);
            into[10..12].copy_from_slice(&checksum.to_be_bytes());
        }
    }

    #[inline]
    pub(super) fn write_with_checksum(&self, udp_length: u16, checksum: u16, into: &mut [u8]) {
        match (self.source, self.destination) {
            (IpAddr::V4(source), IpAddr::V4(destination)) => {
                into[..2].copy_from_slice(&[IPV4_WITHOUT_OPTIONS, self.traffic_class]);
                into[2..4].copy_from_slice(&udp_length.wrapping_add(IPV4_LEN as u16).to_be_bytes());
                into[4..6].copy_from_slice(&self.identification.to_be_bytes());
                into[6..10].copy_from_slice(&[DONT_FRAGMENT, 0, self.hop_limit, UDP]);
                into[10..12].copy_from_slice(&checksum.to_be_bytes());
                into[12..16].copy_from_slice(&source.octets());
                into[16..20].copy_from_slice(&destination.octets());
            }
            (source, destination) => {
                let first_word =
                    6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
                into[..4].copy_from_slice(&first_word.to_be_bytes());
                into[4..6].copy_from_slice(&udp_length.to_be_bytes());
                into[6..8].copy_from_slice(&[UDP, self.hop_limit]);
                into[8..24].copy_from_slice(&Gid::from(source).0);
                into[24..40].copy_from_slice(&Gid::from(destination).0);
            }
        }
    }

    /// Reads the 40 bytes in front of a received datagram: an IPv6 header, or an IPv4 one at their end.
    pub fn from_grh(grh: &[u8; IPV6_LEN]) -> Option<Self> {
        fn field<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
            std::array::from_fn(|index| bytes[start + index])
        }
        let ip = &grh[IPV6_LEN - IPV4_LEN..];
        if ip[0] == IPV4_WITHOUT_OPTIONS && ones_complement_sum(ip) == 0xffff {
            return Some(Self {
                source: Ipv4Addr::from(field::<4>(ip, 12)).into(),
                destination: Ipv4Addr::from(field::<4>(ip, 16)).into(),
                hop_limit: ip[8],
                traffic_class: ip[1],
                flow_label: 0,
                identification: u16::from_be_bytes(field(ip, 4)),
            });
        }
        let first_word = u32::from_be_bytes(field(grh, 0));
        (first_word >> 28 == 6).then(|| Self {
            source: Ipv6Addr::from(field::<16>(grh, 8)).into(),
            destination: Ipv6Addr::from(field::<16>(grh, 24)).into(),
            hop_limit: grh[7],
            traffic_class: (first_word >> 20) as u8,
            flow_label: first_word & 0xf_ffff,
            identification: 0,
        })
    }
}

fn ones_complement_sum(bytes: &[u8]) -> u16 {
    let sum: u32 =
        bytes.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (folded + (folded >> 16)) as u16
}
