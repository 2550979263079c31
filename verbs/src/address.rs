//! Paths, address handles and multicast membership.

use crate::engine::Resources;
use crate::error::require;
use crate::limits::{MAX_GROUP_MEMBERS, MAX_MULTICAST_GROUPS, PORT};
use crate::{AhId, Engine, Error, Host, PdId, Plug, Qpn, Result};
use softcm_abi::{QpType, ibv_ah_attr};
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

pub(crate) struct Ah {
    pub pd: PdId,
    pub path: Path,
}

impl<H: Host> Resources<H> {
    /// RoCE addresses everything by GID.
    pub(crate) fn resolve_path(&mut self, device: Plug, address: &ibv_ah_attr) -> Result<Path> {
        require(address.port_num == PORT && address.is_global != 0)?;
        self.host.resolve(device, address)
    }
}

impl<H: Host> Engine<H> {
    pub fn create_ah(&mut self, pd: PdId, address: &ibv_ah_attr) -> Result<AhId> {
        let resources = &mut self.resources;
        let (_, device) = resources.live_pd(pd)?;
        let path = resources.resolve_path(device, address)?;
        let id = resources.ahs.insert(Ah { pd, path })?;
        resources.pds[pd].users += 1;
        Ok(id)
    }

    pub fn destroy_ah(&mut self, id: AhId) -> Result<()> {
        let ah = self.resources.ahs.remove(id)?;
        self.resources.pds[ah.pd].users -= 1;
        Ok(())
    }

    /// Attaching twice is the same as attaching once.
    pub fn attach_multicast(&mut self, qpn: Qpn, group: Ipv6Addr) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        self.resources.live_context(qp.context)?;
        require(qp.service == QpType::Ud && Path::is_multicast(group))?;
        match self.groups.get(&group) {
            Some(members) if members.contains(&qpn) => return Ok(()),
            Some(members) if members.len() >= MAX_GROUP_MEMBERS as usize => {
                return Err(Error::Full);
            }
            Some(_) => {}
            None if self.groups.len() >= MAX_MULTICAST_GROUPS as usize => return Err(Error::Full),
            None => self.resources.host.subscribe(group, true)?,
        }
        self.groups.entry(group).or_default().push(qpn);
        qp.groups += 1;
        Ok(())
    }

    pub fn detach_multicast(&mut self, qpn: Qpn, group: Ipv6Addr) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let members = self.groups.get_mut(&group).ok_or(Error::Invalid)?;
        members.remove(members.iter().position(|member| *member == qpn).ok_or(Error::Invalid)?);
        qp.groups -= 1;
        if members.is_empty() {
            self.groups.remove(&group);
            self.resources.host.subscribe(group, false)?;
        }
        Ok(())
    }

    pub(crate) fn detach_everywhere(&mut self, qpn: Qpn) {
        let joined: Vec<_> = self
            .groups
            .iter()
            .filter(|(_, members)| members.contains(&qpn))
            .map(|(group, _)| *group)
            .collect();
        for group in joined {
            // The QP is detached even if the host cannot leave the group.
            let _ = self.detach_multicast(qpn, group);
        }
    }
}
