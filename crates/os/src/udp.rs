//! UDP in batches, with the kernel cutting and joining runs of equal packets, and steering among
//! the sockets that share a port.

use libc::{c_int, c_long};
use rustix::fd::{AsFd, AsRawFd, OwnedFd};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketAddrAny, SocketFlags, SocketType, sockopt};
use smallvec::SmallVec;
use std::mem::zeroed;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

/// The most datagrams that one call takes.
pub const BATCH: usize = 16;
/// Room for any datagram.
pub const SLOT: usize = 1 << 16;

/// A control message.
#[repr(C)]
struct Control<T> {
    header: libc::cmsghdr,
    value: T,
}

impl<T> Control<T> {
    fn new(level: c_int, kind: c_int, value: T) -> Self {
        // SAFETY: a `cmsghdr` is plain integers.
        let mut header: libc::cmsghdr = unsafe { zeroed() };
        header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<T>()) as _;
        (header.cmsg_level, header.cmsg_type) = (level, kind);
        Self { header, value }
    }
}

/// The control messages of a datagram that is sent, of which either may be left out.
#[repr(C)]
struct Controls {
    source: Control<libc::in6_pktinfo>,
    segment: Control<u16>,
}

/// Leaves `errno` as it was: an empty socket is no news to a program that polls.
#[inline]
fn call(system_call: impl FnOnce() -> c_long) -> Result<usize> {
    // SAFETY: the location is this thread's own.
    unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let outcome = usize::try_from(system_call()).map_err(|_| crate::last_errno());
        *errno = before;
        outcome
    }
}

fn descriptor(socket: &impl AsFd) -> c_long {
    socket.as_fd().as_raw_fd().into()
}

/// # Safety
///
/// Any pointer in `value` is valid for what the option reads through it.
unsafe fn set_option<T>(socket: impl AsFd, level: c_int, name: c_int, value: T) -> Result<()> {
    let (fd, level, name) = (descriptor(&socket), c_long::from(level), c_long::from(name));
    // SAFETY: the kernel reads no more than the value's size.
    call(|| unsafe {
        libc::syscall(libc::SYS_setsockopt, fd, level, name, &raw const value, size_of::<T>())
    })
    .map(drop)
}

fn set_integer(socket: impl AsFd, level: c_int, name: c_int, value: c_int) -> Result<()> {
    // SAFETY: an integer holds no pointer.
    unsafe { set_option(socket, level, name, value) }
}

/// On an unconnected IPv4 socket this also makes a datagram's identification zero, and that of
/// each segment cut from it one more than the last.
pub fn forbid_fragments(socket: impl AsFd, address: IpAddr) -> Result<()> {
    match address {
        IpAddr::V4(_) => {
            set_integer(socket, libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO)
        }
        IpAddr::V6(_) => {
            set_integer(socket, libc::SOL_IPV6, libc::IPV6_MTU_DISCOVER, libc::IPV6_PMTUDISC_DO)
        }
    }
}

/// RoCEv2 leaves out UDP's checksum, which an IPv6 socket otherwise insists on.
pub fn accept_no_checksum(socket: impl AsFd) -> Result<()> {
    const UDP_NO_CHECK6_RX: c_int = 102;
    set_integer(socket, libc::SOL_UDP, UDP_NO_CHECK6_RX, 1)
}

/// Lets an IPv6 socket serve every address of both IP versions, and tell them apart. It does not
/// receive the multicast that it sends.
pub fn serve_every_address(socket: impl AsFd) -> Result<()> {
    let options = [
        (libc::SOL_IPV6, libc::IPV6_V6ONLY, 0),
        (libc::SOL_IPV6, libc::IPV6_RECVPKTINFO, 1),
        (libc::SOL_IPV6, libc::IPV6_MULTICAST_LOOP, 0),
        (libc::SOL_IP, libc::IP_MULTICAST_LOOP, 0),
        // An IPv6 socket would otherwise get only the IPv4 groups that it has joined itself.
        (libc::SOL_IP, libc::IP_MULTICAST_ALL, 1),
        (libc::SOL_IP, libc::IP_MTU_DISCOVER, libc::IP_PMTUDISC_DO),
    ];
    options
        .into_iter()
        .try_for_each(|(level, name, value)| set_integer(&socket, level, name, value))
}

/// The host receives a group's datagrams on this interface for as long as the result is open.
pub fn join_group(group: IpAddr, interface: u32) -> Result<OwnedFd> {
    let family = if group.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    match group {
        IpAddr::V4(group) => {
            let any = Ipv4Addr::UNSPECIFIED;
            sockopt::set_ip_add_membership_with_ifindex(&socket, &group, &any, interface as _)
        }
        IpAddr::V6(group) => sockopt::set_ipv6_add_membership(&socket, &group, interface),
    }?;
    Ok(socket)
}

/// Lets the kernel hand over a run of packets in one piece.
pub fn accept_runs(socket: impl AsFd) -> Result<()> {
    set_integer(socket, libc::SOL_UDP, libc::UDP_GRO, 1)
}

pub fn can_send_runs(socket: impl AsFd) -> bool {
    set_integer(socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok()
}

/// Steers each datagram among the sockets that share `socket`'s port, which are numbered in the
/// order they were bound. Its key is the big-endian word at `offset` under `mask`. Datagrams with
/// no key, or one that is not in `table`, go to socket 0.
pub fn steer(
    socket: impl AsFd,
    (offset, mask): (u32, u32),
    table: impl Iterator<Item = (u32, u32)>,
) -> Result<()> {
    use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program =
        vec![step(BPF_LD | BPF_W | BPF_ABS, offset, 0), step(BPF_ALU | BPF_AND, mask, 0)];
    for (key, socket) in table {
        program.extend([step(BPF_JMP | BPF_JEQ, key, 1), step(BPF_RET, socket, 0)]);
    }
    program.push(step(BPF_RET, 0, 0));
    let len = program.len().try_into().map_err(|_| Errno::INVAL)?;
    let whole = libc::sock_fprog { len, filter: program.as_mut_ptr() };
    // SAFETY: the program has `len` instructions.
    unsafe { set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, whole) }
}

/// Packets for one destination, back to back.
pub struct Outgoing<'a> {
    /// For a socket that [serves every address](serve_every_address): the source, and the interface
    /// to leave by, or zero to leave that to the routes.
    pub from: Option<(Ipv6Addr, u32)>,
    pub to: SocketAddr,
    pub bytes: &'a [u8],
    /// The length of each but the last.
    pub segment: u16,
}

/// Sends some of the first [`BATCH`] runs and returns how many, or why the first cannot go.
pub fn send<'a>(socket: impl AsFd, runs: impl Iterator<Item = Outgoing<'a>>) -> Result<usize> {
    let mut parts: SmallVec<[_; BATCH]> = SmallVec::new();
    for Outgoing { from, to, bytes, segment } in runs.take(BATCH) {
        let (address, interface) = from.unwrap_or((Ipv6Addr::UNSPECIFIED, 0));
        let ipi6_addr = libc::in6_addr { s6_addr: address.octets() };
        let source = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: interface };
        let controls = Controls {
            source: Control::new(libc::SOL_IPV6, libc::IPV6_PKTINFO, source),
            segment: Control::new(libc::SOL_UDP, libc::UDP_SEGMENT, segment),
        };
        let middle = std::mem::offset_of!(Controls, segment);
        let start = if from.is_some() { 0 } else { middle };
        let end = if bytes.len() > segment.into() { size_of::<Controls>() } else { middle };
        let data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        parts.push((SocketAddrAny::from(to), data, controls, start..end));
    }
    let mut messages: SmallVec<[libc::mmsghdr; BATCH]> = SmallVec::new();
    for (to, data, controls, used) in &mut parts {
        // SAFETY: an `mmsghdr` is integers and pointers that may be null.
        let mut message: libc::mmsghdr = unsafe { zeroed() };
        let header = &mut message.msg_hdr;
        (header.msg_name, header.msg_namelen) = (to.as_mut_ptr().cast(), to.addr_len() as _);
        header.msg_controllen = used.len() as _;
        header.msg_control = std::ptr::from_mut(controls).wrapping_byte_add(used.start).cast();
        (header.msg_iov, header.msg_iovlen) = (data, 1);
        messages.push(message);
    }
    let (fd, count, flags) = (descriptor(&socket), messages.len(), libc::MSG_DONTWAIT as usize);
    // SAFETY: the messages point into `parts` and the runs' bytes, which outlive the call.
    call(|| unsafe { libc::syscall(libc::SYS_sendmmsg, fd, messages.as_mut_ptr(), count, flags) })
}

/// Packets from one source, back to back at the start of a slot.
#[derive(Clone, Copy)]
pub struct Incoming {
    pub from: SocketAddr,
    /// The destination and the interface, if the socket [serves every address](serve_every_address).
    pub to: Option<(IpAddr, u32)>,
    pub length: usize,
    /// The length of each but the last.
    pub segment: usize,
}

/// Fills slots with what is waiting, and adds a description of each to `runs`.
pub fn receive(socket: impl AsFd, slots: &mut [[u8; SLOT]], runs: &mut Vec<Incoming>) {
    type Parts = (libc::sockaddr_in6, libc::iovec, (Control<c_int>, Control<libc::in6_pktinfo>));
    // SAFETY: all of these are integers and pointers that may be null.
    let (mut parts, mut messages): ([Parts; BATCH], [libc::mmsghdr; BATCH]) = unsafe { zeroed() };
    let count = slots.len().min(BATCH);
    for ((message, (from, data, control)), slot) in messages.iter_mut().zip(&mut parts).zip(slots) {
        *data = libc::iovec { iov_base: slot.as_mut_ptr().cast(), iov_len: SLOT };
        let header = &mut message.msg_hdr;
        (header.msg_namelen, header.msg_controllen) =
            (size_of_val(from) as _, size_of_val(control) as _);
        header.msg_name = std::ptr::from_mut(from).cast();
        header.msg_control = std::ptr::from_mut(control).cast();
        (header.msg_iov, header.msg_iovlen) = (data, 1);
    }
    let (fd, flags) = (descriptor(&socket), libc::MSG_DONTWAIT as usize);
    // SAFETY: the first `count` messages point into `parts` and the slots, with their true sizes.
    let received = call(|| unsafe {
        libc::syscall(libc::SYS_recvmmsg, fd, messages.as_mut_ptr(), count, flags, 0usize)
    });
    for (message, (from, ..)) in messages.iter().zip(&parts).take(received.unwrap_or(0)) {
        // An IPv4 address lies where an IPv6 one has its flow information.
        let ip: IpAddr = match c_int::from(from.sin6_family) {
            libc::AF_INET => Ipv4Addr::from(from.sin6_flowinfo.to_ne_bytes()).into(),
            _ => Ipv6Addr::from(from.sin6_addr.s6_addr).to_canonical(),
        };
        let length = message.msg_len as usize;
        let from = (ip, u16::from_be(from.sin6_port)).into();
        let mut run = Incoming { from, to: None, length, segment: length };
        // SAFETY: the kernel has just filled the message, and `parts` still lives.
        unsafe { read_controls(&message.msg_hdr, &mut run) };
        runs.push(run);
    }
}

/// # Safety
///
/// The kernel has written the control messages that `header` points to.
#[inline]
unsafe fn read_controls(header: &libc::msghdr, run: &mut Incoming) {
    // SAFETY: each message is whole, since there was room for both kinds, and its type says what it holds.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(control) = next.as_ref() {
            let value = libc::CMSG_DATA(next);
            match (control.cmsg_level, control.cmsg_type) {
                (libc::SOL_UDP, libc::UDP_GRO) => {
                    run.segment = value.cast::<c_int>().read().max(1) as usize
                }
                (libc::SOL_IPV6, libc::IPV6_PKTINFO) => {
                    let info = value.cast::<libc::in6_pktinfo>().read();
                    let address = Ipv6Addr::from(info.ipi6_addr.s6_addr).to_canonical();
                    run.to = Some((address, info.ipi6_ifindex));
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
}
