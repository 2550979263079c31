//! A path, and the network header that shows it to the receiver of a datagram.

use crate::{Error, Result, require};
use softcm_abi::Mtu;
use softcm_wire::cm::Gid;
use softcm_wire::roce::Ip;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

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

    /// One IP header has to hold both GIDs. Linux does not check this for a group.
    pub fn check_families(source: Ipv6Addr, destination: Ipv6Addr) -> Result<()> {
        let is_ipv4 = |gid: Ipv6Addr| gid.to_ipv4_mapped().is_some();
        let agree = is_ipv4(source) == is_ipv4(destination);
        require(agree || Self::is_multicast(destination), Error::GidFamiliesDiffer)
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

/// What the two ends of a local connection must agree on. Between hosts, a packet's IP header and
/// its size show the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathSummary {
    /// A digest of the sender's GID and the receiver's, small enough for every packet. Never zero.
    pub gids: u16,
    pub mtu: Mtu,
}

impl PathSummary {
    pub(crate) const UNSET: Self = Self { gids: 0, mtu: Mtu::B4096 };

    pub fn new(sender: Ipv6Addr, receiver: Ipv6Addr, mtu: Mtu) -> Self {
        // All of 127.0.0.0/8 shares one entry of the GID table.
        let in_table = |gid: Ipv6Addr| match gid.to_canonical() {
            IpAddr::V4(ip) if ip.is_loopback() => Ipv4Addr::LOCALHOST.to_ipv6_mapped(),
            _ => gid,
        };
        // With an odd factor, a change in any one group changes the result.
        let groups = [sender, receiver].map(|gid| in_table(gid).segments());
        let mix = |digest: u16, group: &u16| digest.wrapping_mul(0x9e35).wrapping_add(*group);
        Self { gids: groups.as_flattened().iter().fold(0, mix).max(1), mtu }
    }

    /// Whether an end with the `other` MTU would cut `length` bytes into the same packets.
    #[inline(always)]
    pub(crate) fn cuts_alike(self, other: Mtu, length: u32) -> bool {
        other == self.mtu || length <= other.bytes().min(self.mtu.bytes())
    }

    /// How many sequence numbers `length` bytes take. An empty message takes one.
    #[inline(always)]
    pub(crate) fn packets_for(self, length: u32) -> u32 {
        (length.saturating_sub(1) >> self.mtu.bytes().trailing_zeros()) + 1
    }
}
