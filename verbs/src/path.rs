//! A path, and the network header that shows it to the receiver of a datagram.

use softcm_wire::cm::Gid;
use softcm_wire::roce::Ip;
use std::net::Ipv6Addr;

/// The room that a datagram's receive buffer leaves for its network header.
pub const GRH_LEN: usize = 40;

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
        let Self { hop_limit, traffic_class, flow_label, .. } = *self;
        let (source, destination) = (self.source.to_canonical(), self.destination.to_canonical());
        let ip =
            Ip { source, destination, hop_limit, traffic_class, flow_label, identification: 0 };
        let mut grh = [0; GRH_LEN];
        ip.write(udp_length, &mut grh[GRH_LEN - ip.length()..]);
        grh
    }

    /// The path that a received datagram took.
    pub fn from_grh(grh: &[u8; GRH_LEN]) -> Option<Self> {
        let Ip { source, destination, hop_limit, traffic_class, flow_label, .. } =
            Ip::from_grh(grh)?;
        let [source, destination] = [source, destination].map(|ip| Gid::from(ip).0.into());
        Some(Self { source, destination, hop_limit, traffic_class, flow_label })
    }
}
