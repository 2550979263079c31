//! Makes interfaces, addresses and neighbours in a network namespace.

use crate::descriptors::Hidden;
use crate::netlink::{self, answers, new_attribute as attribute, number, request};
use libc::{IFF_UP, NLM_F_ACK, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::Result;
use rustix::net::SendFlags;
use std::net::IpAddr;

/// The index of the loopback interface in every namespace.
pub const LOOPBACK: u32 = 1;

// From `<linux/if_link.h>` and `<linux/veth.h>`.
const IFLA_INET6_ADDR_GEN_MODE: u16 = 8;
const IN6_ADDR_GEN_MODE_NONE: u8 = 1;
const IFLA_BR_MCAST_SNOOPING: u16 = 23;
const VETH_INFO_PEER: u16 = 1;

/// An interface that is to be made.
#[derive(Clone, Copy)]
pub struct NewLink<'a> {
    pub index: u32,
    pub name: &'a str,
    pub mtu: u32,
    pub mac: Option<[u8; 6]>,
}

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub interface: u32,
    pub ip: IpAddr,
    pub mac: [u8; 6],
}

/// It acts on the namespace in which it was opened.
pub struct NetworkSetup(Hidden);

impl NetworkSetup {
    pub fn open() -> Result<Self> {
        netlink::socket().map(Self)
    }

    /// Sends the requests as one, and stops reading at the first error.
    fn tell(&self, kind: u16, flags: i32, bodies: &[Vec<u8>]) -> Result<()> {
        let Some((last, others)) = bodies.split_last() else { return Ok(()) };
        let mut requests: Vec<_> = others.iter().flat_map(|it| request(kind, flags, it)).collect();
        requests.extend(request(kind, flags | NLM_F_ACK, last));
        rustix::net::send(&self.0, &requests, SendFlags::empty())?;
        answers(&self.0, |_| None::<()>).map(drop)
    }

    fn change_link(&self, index: u32, flags: i32, attributes: &[u8]) -> Result<()> {
        self.tell(libc::RTM_NEWLINK, 0, &[[&link_header(index, flags), attributes].concat()])
    }

    fn add_link(&self, link: NewLink<'_>, kind: &str, data: &[u8]) -> Result<()> {
        let info = [
            attribute(libc::IFLA_INFO_KIND, kind.as_bytes()),
            attribute(libc::IFLA_INFO_DATA, data),
        ];
        let body = [link.to_bytes(), attribute(libc::IFLA_LINKINFO, &info.concat())].concat();
        self.tell(libc::RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &[body])
    }

    /// It floods multicast to every port.
    pub fn add_bridge(&self, link: NewLink<'_>) -> Result<()> {
        self.add_link(link, "bridge", &attribute(IFLA_BR_MCAST_SNOOPING, &[0]))
    }

    /// The pair's other end is made in `namespace`.
    pub fn add_veth(
        &self,
        link: NewLink<'_>,
        peer: NewLink<'_>,
        namespace: BorrowedFd<'_>,
    ) -> Result<()> {
        let place = attribute(libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes());
        self.add_link(link, "veth", &attribute(VETH_INFO_PEER, &[peer.to_bytes(), place].concat()))
    }

    pub fn remove_link(&self, index: u32) -> Result<()> {
        self.tell(libc::RTM_DELLINK, 0, &[link_header(index, 0)])
    }

    /// The kernel then makes no IPv6 address for the interface, which would take a second to verify.
    pub fn forgo_own_address(&self, index: u32) -> Result<()> {
        let mode = attribute(IFLA_INET6_ADDR_GEN_MODE, &[IN6_ADDR_GEN_MODE_NONE]);
        self.change_link(
            index,
            0,
            &attribute(libc::IFLA_AF_SPEC, &attribute(libc::AF_INET6 as u16, &mode)),
        )
    }

    pub fn set_up(&self, index: u32) -> Result<()> {
        self.change_link(index, IFF_UP, &[])
    }

    /// Makes the interface a port of a bridge, or of none.
    pub fn set_bridge(&self, index: u32, bridge: Option<u32>) -> Result<()> {
        self.change_link(
            index,
            0,
            &attribute(libc::IFLA_MASTER, &bridge.unwrap_or(0).to_ne_bytes()),
        )
    }

    /// The kernel takes a moment to act on a carrier, and loses packets until then.
    pub fn is_running(&self, index: u32) -> Result<bool> {
        let question = request(libc::RTM_GETLINK, NLM_F_ACK, &link_header(index, 0));
        rustix::net::send(&self.0, &question, SendFlags::empty())?;
        let flags = answers(&self.0, |body| number(body.get(8..)?))?;
        Ok(flags.iter().any(|flags| flags & libc::IFF_RUNNING as u32 != 0))
    }

    /// It can be used at once.
    pub fn add_address(&self, interface: u32, ip: IpAddr, prefix: u8) -> Result<()> {
        let (family, octets) = family_and_octets(ip);
        // `struct ifaddrmsg`: the family, the prefix's length, the flags, the scope and the interface.
        let header = [family, prefix, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE];
        let body = [&header[..], &interface.to_ne_bytes(), &attribute(libc::IFA_LOCAL, &octets)];
        self.tell(libc::RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &[body.concat()])
    }

    /// The entries are permanent, so they do not count against the kernel's limit on neighbours.
    pub fn set_neighbours(&self, neighbours: &[Neighbour]) -> Result<()> {
        const AT_ONCE: usize = 512;
        let body = |Neighbour { interface, ip, mac }: &Neighbour| {
            let (family, octets) = family_and_octets(*ip);
            let [state_0, state_1] = libc::NUD_PERMANENT.to_ne_bytes();
            // `struct ndmsg`: the family, the interface, the state, the flags and the type.
            let header = [[family, 0, 0, 0], interface.to_ne_bytes(), [state_0, state_1, 0, 0]];
            [header.concat(), attribute(libc::NDA_DST, &octets), attribute(libc::NDA_LLADDR, mac)]
                .concat()
        };
        neighbours.chunks(AT_ONCE).try_for_each(|some| {
            self.tell(
                libc::RTM_NEWNEIGH,
                NLM_F_CREATE | NLM_F_REPLACE,
                &Vec::from_iter(some.iter().map(body)),
            )
        })
    }
}

impl NewLink<'_> {
    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = link_header(self.index, 0);
        bytes.extend(attribute(libc::IFLA_IFNAME, self.name.as_bytes()));
        bytes.extend(attribute(libc::IFLA_MTU, &self.mtu.to_ne_bytes()));
        bytes.extend(self.mac.into_iter().flat_map(|mac| attribute(libc::IFLA_ADDRESS, &mac)));
        bytes
    }
}

/// `struct ifinfomsg`: the family and type, the index, the flags, and which of them to change.
fn link_header(index: u32, flags: i32) -> Vec<u8> {
    [0, index, flags as u32, flags as u32].map(u32::to_ne_bytes).concat()
}

fn family_and_octets(ip: IpAddr) -> (u8, Vec<u8>) {
    match ip {
        IpAddr::V4(ip) => (libc::AF_INET as u8, ip.octets().into()),
        IpAddr::V6(ip) => (libc::AF_INET6 as u8, ip.octets().into()),
    }
}
