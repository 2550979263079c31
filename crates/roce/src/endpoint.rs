//! The local address, or addresses, by which a fabric joins the network.

use rustix::fd::OwnedFd;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use softcm_abi::Mtu;
use softcm_fabric::{Attachment, Network, Registry, View};
use softcm_os::netlink::Interface;
use softcm_os::udp;
use softcm_verbs::Plug;
use softcm_wire::roce::{Flow, PORT};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

/// What Linux leaves for headers when it fits an RDMA MTU into an interface's.
const HEADER_ROOM: u32 = 96;
/// For connection messages alone, where the kernel has RoCE's own port.
const SYSTEM_PORT: u16 = 14791;
/// The kernel gives less if its limits are lower.
const SOCKET_BUFFER: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RoceError {
    #[error("it is not an address of this host or container; `ip address` lists them")]
    NotLocal,
    #[error("this host or container has no such interface; `ip link` lists them")]
    NoInterface,
    #[error("it is still tentative: its interface is down, or another host has the same address")]
    Tentative,
    #[error(
        "its interface, {name}, has an MTU of {mtu}, and RoCEv2 needs at least {}",
        Mtu::B256.bytes() + HEADER_ROOM
    )]
    SmallMtu { name: String, mtu: u32 },
    #[error(
        "its UDP port {0} is already in use: by another fabric, by Soft-RoCE or by another program"
    )]
    PortInUse(u16),
    #[error("its gateway does not answer")]
    NoAnswer,
    #[error(transparent)]
    System(#[from] std::io::Error),
}

impl From<Errno> for RoceError {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ADDRNOTAVAIL => Self::Tentative,
            errno => Self::System(errno.into()),
        }
    }
}

/// The two addresses of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ends {
    pub local: IpAddr,
    pub remote: IpAddr,
    /// That by which it came, or else that of the local address.
    pub interface: u32,
}

#[inline]
fn port_of(host: IpAddr, port: u16, interface: u32) -> SocketAddr {
    match host {
        IpAddr::V6(host) if host.is_unicast_link_local() => {
            SocketAddrV6::new(host, port, 0, interface).into()
        }
        _ => (host, port).into(),
    }
}

/// How a device would belong to the interface with this name.
pub fn attachment_to(name: &str, network: &View) -> Result<Attachment, RoceError> {
    let interface = network.interface_named(name).ok_or(RoceError::NoInterface)?;
    Ok(Attachment { interface: interface.index, mtu: largest_mtu(interface)? })
}

pub fn largest_mtu(interface: &Interface) -> Result<Mtu, RoceError> {
    [Mtu::B4096, Mtu::B2048, Mtu::B1024, Mtu::B512, Mtu::B256]
        .into_iter()
        .find(|mtu| mtu.bytes() + HEADER_ROOM <= interface.mtu)
        .ok_or_else(|| RoceError::SmallMtu { name: interface.name.clone(), mtu: interface.mtu })
}

#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub address: IpAddr,
    pub mtu: Mtu,
    pub(crate) port: u16,
    interface: u32,
}

impl Endpoint {
    /// Every address of each interface that has a device of its own. Those devices have the MTUs.
    pub const ATTACHED: Self = Self {
        address: IpAddr::V6(Ipv6Addr::UNSPECIFIED),
        mtu: Mtu::B4096,
        port: PORT,
        interface: 0,
    };

    /// One address, for the devices that belong to no interface.
    pub fn find(address: IpAddr, network: &View) -> Result<Self, RoceError> {
        let interface = network.interface_of(address).ok_or(RoceError::NotLocal)?;
        let mtu = network.interface(interface).map_or(Ok(Mtu::B4096), largest_mtu)?;
        Ok(Self { address, mtu, port: PORT, interface })
    }

    /// The one that `--roce ADDRESS` gives a fabric. For the machine's own devices, the wildcard
    /// address stands for all of theirs.
    pub fn of_fabric(
        address: IpAddr,
        registry: &Registry,
        network: &View,
    ) -> Result<Self, RoceError> {
        match registry.mirrors_system() {
            true if address.is_unspecified() => Ok(Self { port: SYSTEM_PORT, ..Self::ATTACHED }),
            true => Ok(Self { port: SYSTEM_PORT, ..Self::find(address, network)? }),
            false => Self::find(address, network),
        }
    }

    #[inline]
    pub(crate) fn remote_port(&self, ends: Ends) -> SocketAddr {
        port_of(ends.remote, self.port, ends.interface)
    }

    #[inline]
    pub(crate) fn outgoing_flow(&self, ends: Ends) -> Flow {
        Flow { source: (ends.local, self.port).into(), destination: ends.remote }
    }

    /// `None` for [`ATTACHED`](Self::ATTACHED).
    #[inline]
    pub fn only_address(&self) -> Option<IpAddr> {
        Some(self.address).filter(|_| self.interface != 0)
    }

    /// The device that takes a packet with these ends.
    pub fn device_for(&self, ends: Ends, registry: &Registry, network: &Network) -> Option<Plug> {
        match self.only_address() {
            _ if registry.mirrors_system() => {
                let name = |view: &View| {
                    Some(view.located(view.gid_index(ends.local, 0)?)?.1.name.clone())
                };
                Some(registry.system_entry(ends.local, &network.find(name)?)?.0)
            }
            Some(_) => registry.serving_plug(),
            None => registry.plug_on(ends.interface),
        }
    }

    /// The destination and interface of a packet whose socket does not say.
    pub(crate) fn own_place(&self) -> (IpAddr, u32) {
        (self.address, self.interface)
    }

    /// The first socket must find the port free. Only then does it let others share it.
    pub(crate) fn bind(&self, is_first: bool) -> Result<OwnedFd, Errno> {
        let family =
            if self.address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = rustix::net::socket_with(family, SocketType::DGRAM, flags, None)?;
        udp::forbid_fragments(&socket, self.address)?;
        if self.only_address().is_none() {
            udp::serve_every_address(&socket)?;
        }
        sockopt::set_socket_recv_buffer_size(&socket, SOCKET_BUFFER)?;
        sockopt::set_socket_send_buffer_size(&socket, SOCKET_BUFFER)?;
        // Where a sandbox lacks these, another softcm is still heard, one packet at a time.
        let _ = (udp::accept_no_checksum(&socket), udp::accept_runs(&socket));
        sockopt::set_socket_reuseport(&socket, !is_first)?;
        rustix::net::bind(&socket, &port_of(self.address, self.port, self.interface))?;
        sockopt::set_socket_reuseport(&socket, true)?;
        Ok(socket)
    }
}
