//! The local address that joins a fabric to the network.

use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use softcm_abi::Mtu;
use softcm_fabric::View;
use softcm_os::udp;
use softcm_wire::roce::{Flow, PORT};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};

/// What Linux leaves for headers when it fits an RDMA MTU into an interface's.
const HEADER_ROOM: u32 = 96;
/// The kernel gives less if its limits are lower.
const SOCKET_BUFFER: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RoceError {
    #[error("it is not an address of this host or container; `ip address` lists them")]
    NotLocal,
    #[error("it is still tentative: its interface is down, or another host has the same address")]
    Tentative,
    #[error(
        "its interface, {name}, has an MTU of {mtu}, and RoCEv2 needs at least {}",
        Mtu::B256.bytes() + HEADER_ROOM
    )]
    SmallMtu { name: String, mtu: u32 },
    #[error(
        "its UDP port {PORT} is already in use: by another fabric, by Soft-RoCE or by another program"
    )]
    PortInUse,
    #[error("its gateway does not answer")]
    NoAnswer,
    #[error(transparent)]
    System(#[from] std::io::Error),
}

impl From<Errno> for RoceError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ADDRINUSE => Self::PortInUse,
            Errno::ADDRNOTAVAIL => Self::Tentative,
            errno => Self::System(errno.into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: IpAddr,
    pub mtu: Mtu,
    interface: u32,
}

impl Endpoint {
    pub fn find(address: IpAddr, network: &View) -> Result<Self, RoceError> {
        let index = network.gid_index(address, 0).ok_or(RoceError::NotLocal)?;
        let entry = network.gid(0, index.into()).ok_or(RoceError::NotLocal)?;
        let link_mtu = network.interface(entry.interface).map_or(u32::MAX, |link| link.mtu);
        let mtu = [Mtu::B4096, Mtu::B2048, Mtu::B1024, Mtu::B512, Mtu::B256]
            .into_iter()
            .find(|mtu| mtu.bytes() + HEADER_ROOM <= link_mtu)
            .ok_or(RoceError::SmallMtu { name: entry.interface_name, mtu: link_mtu })?;
        Ok(Self { address, mtu, interface: entry.interface })
    }

    /// The RoCEv2 port of a host on this endpoint's side of the world.
    #[inline]
    pub(crate) fn port_of(&self, host: IpAddr) -> SocketAddr {
        match host {
            IpAddr::V6(host) if host.is_unicast_link_local() => {
                SocketAddrV6::new(host, PORT, 0, self.interface).into()
            }
            _ => (host, PORT).into(),
        }
    }

    #[inline]
    pub(crate) fn flow_to(&self, host: IpAddr) -> Flow {
        Flow { source: (self.address, PORT).into(), destination: host }
    }

    #[inline]
    pub(crate) fn flow_from(&self, source: SocketAddr) -> Flow {
        Flow { source, destination: self.address }
    }

    /// The first socket must find the port free. Only then does it let others share it.
    pub(crate) fn bind(&self, is_first: bool) -> Result<OwnedFd, Errno> {
        let family =
            if self.address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
        udp::forbid_fragments(&socket, self.address)?;
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER)?;
        // Where a sandbox lacks these, another softcm is still heard, one packet at a time.
        let _ = (udp::accept_no_checksum(&socket), udp::accept_runs(&socket));
        sockopt::set_socket_reuseport(&socket, !is_first)?;
        rustix::net::bind(&socket, &self.port_of(self.address))?;
        sockopt::set_socket_reuseport(&socket, true)?;
        Ok(socket)
    }
}
