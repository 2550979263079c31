//! A path, and the network header that shows it to the receiver of a datagram.

use std::net::{Ipv4Addr, Ipv6Addr};

/// The room that a datagram's receive buffer leaves for its network header.
pub const GRH_LEN: usize = 40;
/// Where an IPv4 header sits in that room.
const IPV4_START: usize = 20;
const UDP_PROTOCOL: u8 = 17;
/// The UDP, base transport and datagram headers, and the CRC.
const DATAGRAM_OVERHEAD: usize = 8 + 12 + 8 + 4;

/// Two GIDs, which on RoCEv2 are IP addresses, and the fields of the IP header between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Path {
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
}

impl Path {
    pub fn is_multicast(gid: Ipv6Addr) -> bool {
        gid.to_canonical().is_multicast()
    }

    /// The network header that a receiver finds before a datagram of `length` bytes.
    pub fn grh(&self, length: usize) -> [u8; GRH_LEN] {
        let udp_length = (length.next_multiple_of(4) + DATAGRAM_OVERHEAD) as u16;
        let mut grh = [0; GRH_LEN];
        if let (Some(source), Some(destination)) =
            (self.source.to_ipv4_mapped(), self.destination.to_ipv4_mapped())
        {
            let ip = &mut grh[IPV4_START..];
            let [high, low] = (udp_length + 20).to_be_bytes();
            ip[..10].copy_from_slice(&[
                0x45,
                self.traffic_class,
                high,
                low,
                0,
                0,
                0x40,
                0,
                self.hop_limit,
                UDP_PROTOCOL,
            ]);
            ip[12..16].copy_from_slice(&source.octets());
            ip[16..].copy_from_slice(&destination.octets());
            let checksum = !ones_complement_sum(ip);
            ip[10..12].copy_from_slice(&checksum.to_be_bytes());
        } else {
            let first_word =
                6 << 28 | u32::from(self.traffic_class) << 20 | self.flow_label & 0xf_ffff;
            grh[..4].copy_from_slice(&first_word.to_be_bytes());
            grh[4..6].copy_from_slice(&udp_length.to_be_bytes());
            grh[6..8].copy_from_slice(&[UDP_PROTOCOL, self.hop_limit]);
            grh[8..24].copy_from_slice(&self.source.octets());
            grh[24..].copy_from_slice(&self.destination.octets());
        }
        grh
    }

    /// The path that a received datagram took.
    pub fn from_grh(grh: &[u8; GRH_LEN]) -> Option<Self> {
        fn field<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
            std::array::from_fn(|index| bytes[start + index])
        }
        let ip = &grh[IPV4_START..];
        if ip[0] == 0x45 && ones_complement_sum(ip) == 0xffff {
            let address = |start| Ipv4Addr::from(field::<4>(ip, start)).to_ipv6_mapped();
            let (source, destination) = (address(12), address(16));
            return Some(Self {
                source,
                destination,
                hop_limit: ip[8],
                traffic_class: ip[1],
                flow_label: 0,
            });
        }
        let first_word = u32::from_be_bytes(field(grh, 0));
        (first_word >> 28 == 6).then(|| Self {
            source: field::<16>(grh, 8).into(),
            destination: field::<16>(grh, 24).into(),
            hop_limit: grh[7],
            traffic_class: (first_word >> 20) as u8,
            flow_label: first_word & 0xf_ffff,
        })
    }
}

fn ones_complement_sum(bytes: &[u8]) -> u16 {
    let sum: u32 =
        bytes.chunks_exact(2).map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]]))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (folded + (folded >> 16)) as u16
}
