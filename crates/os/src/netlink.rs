//! Asks the kernel for the namespace's addresses, interfaces and routes.

use crate::descriptors::Hidden;
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};
use std::net::IpAddr;

const MESSAGE_HEADER: usize = 16;
const ADDRESS_HEADER: usize = 8;
const LINK_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
const NEIGHBOUR_HEADER: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub ip: IpAddr,
    pub interface: u32,
}

#[derive(Clone, Debug)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    pub mtu: u32,
    pub is_enabled: bool,
    pub has_carrier: bool,
}

/// Something that the kernel announces.
#[derive(Clone, Debug)]
pub enum News {
    /// Also sent when an address changes its flags or lifetime.
    AddressAdded(Address),
    AddressRemoved(Address),
    /// It is new, or has changed.
    Interface(Interface),
    InterfaceRemoved(Interface),
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Hop {
    pub source: Option<IpAddr>,
    pub interface: u32,
    pub router: Option<IpAddr>,
}

pub(crate) fn socket() -> Result<Hidden> {
    socket_for(None)
}

fn socket_for(protocol: Option<Protocol>) -> Result<Hidden> {
    let (family, kind) = (AddressFamily::NETLINK, SocketType::RAW);
    Hidden::open(|| rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, protocol))
}

/// A socket that gets a datagram when the kernel adds or removes a device of any kind.
pub fn watch_devices() -> Result<Hidden> {
    const FROM_KERNEL: u32 = 1;
    let socket = socket_for(Some(rustix::net::netlink::KOBJECT_UEVENT))?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, FROM_KERNEL))?;
    Ok(socket)
}

/// A socket that becomes readable when an address, interface or route changes.
pub fn watch() -> Result<Hidden> {
    let groups = libc::RTMGRP_LINK
        | libc::RTMGRP_IPV4_IFADDR
        | libc::RTMGRP_IPV4_ROUTE
        | libc::RTMGRP_IPV6_IFADDR
        | libc::RTMGRP_IPV6_ROUTE;
    let socket = socket()?;
    rustix::net::bind(&socket, &SocketAddrNetlink::new(0, groups as u32))?;
    Ok(socket)
}

/// Takes what has come to a [`watch`] socket, oldest first. Fails with ENOBUFS if some was lost.
pub fn take_news(socket: &Hidden, mut take: impl FnMut(News)) -> Result<()> {
    loop {
        let peek = RecvFlags::DONTWAIT | RecvFlags::PEEK | RecvFlags::TRUNC;
        let mut buffer = match rustix::net::recv(socket, &mut [0; 1], peek) {
            Err(Errno::AGAIN) => return Ok(()),
            outcome => vec![0; outcome?.1],
        };
        let (received, _) = rustix::net::recv(socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        for (kind, body) in messages(&buffer[..received]) {
            // A bridge reports on its members with the same messages, under its own family.
            let is_of_link = body.first() == Some(&(libc::AF_UNSPEC as u8));
            let news = match kind {
                libc::RTM_NEWADDR => address(body).map(News::AddressAdded),
                libc::RTM_DELADDR => address(body).map(News::AddressRemoved),
                libc::RTM_NEWLINK if is_of_link => interface(body).map(News::Interface),
                libc::RTM_DELLINK if is_of_link => interface(body).map(News::InterfaceRemoved),
                _ => None,
            };
            take(news.unwrap_or(News::Other));
        }
    }
}

pub fn addresses() -> Result<Vec<Address>> {
    ask(libc::RTM_GETADDR, libc::NLM_F_DUMP, &[0; ADDRESS_HEADER], address)
}

fn address(body: &[u8]) -> Option<Address> {
    let find = |kind| attribute(body.get(ADDRESS_HEADER..)?, kind);
    Some(Address {
        ip: ip(find(libc::IFA_LOCAL).or(find(libc::IFA_ADDRESS))?)?,
        interface: number(body.get(4..)?)?,
    })
}

pub fn interfaces() -> Result<Vec<Interface>> {
    ask(libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; LINK_HEADER], interface)
}

fn interface(body: &[u8]) -> Option<Interface> {
    let find = |kind| attribute(body.get(LINK_HEADER..)?, kind);
    let name = std::ffi::CStr::from_bytes_until_nul(find(libc::IFLA_IFNAME)?).ok()?;
    let flags = number(body.get(8..)?)?;
    Some(Interface {
        index: number(body.get(4..)?)?,
        name: name.to_string_lossy().into_owned(),
        mtu: number(find(libc::IFLA_MTU)?)?,
        is_enabled: flags & libc::IFF_UP as u32 != 0,
        has_carrier: flags & libc::IFF_LOWER_UP as u32 != 0,
    })
}

pub fn route(destination: IpAddr) -> Result<Hop> {
    let (family, octets) = match destination {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let mut request = vec![0; ROUTE_HEADER];
    (request[0], request[1]) = (family as u8, octets.len() as u8 * 8);
    request.extend([(4 + octets.len() as u16).to_ne_bytes(), libc::RTA_DST.to_ne_bytes()].concat());
    request.extend(octets);
    let hops = ask(libc::RTM_GETROUTE, libc::NLM_F_ACK, &request, |body| {
        let find = |kind| attribute(body.get(ROUTE_HEADER..)?, kind);
        let [source, router] = [libc::RTA_PREFSRC, libc::RTA_GATEWAY].map(|kind| ip(find(kind)?));
        Some(Hop { source, interface: number(find(libc::RTA_OIF)?)?, router })
    })?;
    hops.first().copied().ok_or(Errno::NETUNREACH)
}

/// Whether the kernel has a link address for `neighbour`. `None` if it has not looked for one.
pub fn knows_neighbour(neighbour: IpAddr, interface: u32) -> Option<bool> {
    let mut request = [0; NEIGHBOUR_HEADER];
    request[0] = if neighbour.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 } as u8;
    let states = ask(libc::RTM_GETNEIGH, libc::NLM_F_DUMP, &request, |body| {
        let address = ip(attribute(body.get(NEIGHBOUR_HEADER..)?, libc::NDA_DST)?)?;
        let state = u16::from_ne_bytes([body[8], body[9]]);
        ((address, number(&body[4..])?) == (neighbour, interface)).then_some(state)
    });
    Some(states.ok()?.first()? & !(libc::NUD_INCOMPLETE | libc::NUD_FAILED) != 0)
}

/// Sends one request, and parses each message of the answer.
fn ask<T>(
    kind: u16,
    flags: i32,
    body: &[u8],
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>> {
    ask_by(None, (kind, flags), body, parse)
}

/// The same for any netlink protocol.
pub fn ask_by<T>(
    protocol: Option<Protocol>,
    (kind, flags): (u16, i32),
    body: &[u8],
    parse: impl Fn(&[u8]) -> Option<T>,
) -> Result<Vec<T>> {
    let socket = socket_for(protocol)?;
    rustix::net::send(&socket, &request(kind, flags, body), SendFlags::empty())?;
    answers(&socket, parse)
}

pub(crate) fn request(kind: u16, flags: i32, body: &[u8]) -> Vec<u8> {
    let (length, flags) =
        ((MESSAGE_HEADER + body.len()) as u32, (libc::NLM_F_REQUEST | flags) as u16);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], body].concat()
}

/// Parses each message up to the end of a dump, an acknowledgement or an error.
pub(crate) fn answers<T>(socket: &Hidden, parse: impl Fn(&[u8]) -> Option<T>) -> Result<Vec<T>> {
    let (mut buffer, mut answers) = (vec![0; 32 << 10], Vec::new());
    loop {
        let (received, _) = rustix::io::retry_on_intr(|| {
            rustix::net::recv(socket, &mut buffer[..], RecvFlags::empty())
        })?;
        let mut messages = messages(&buffer[..received]).peekable();
        messages.peek().ok_or(Errno::PROTO)?;
        for (kind, body) in messages {
            match (i32::from(kind), number(body).map(|code| code as i32)) {
                (libc::NLMSG_ERROR, Some(code @ -4095..0)) => {
                    return Err(Errno::from_raw_os_error(-code));
                }
                (libc::NLMSG_ERROR | libc::NLMSG_DONE, _) => return Ok(answers),
                _ => answers.extend(parse(body)),
            }
        }
    }
}

/// The type and body of each message in a datagram.
fn messages(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let length = number(rest)? as usize;
        let body = rest.get(MESSAGE_HEADER..length)?;
        let kind = u16::from_ne_bytes([rest[4], rest[5]]);
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((kind, body))
    })
}

pub fn new_attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[length_0, length_1, kind_0, kind_1] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([length_0, length_1]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([kind_0, kind_1]) == wanted {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

pub(crate) fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
