//! Moves this process into a network namespace of its own.

use crate::netlink::{self, ask};
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use std::net::IpAddr;
use std::{fs, io};

/// The index of the loopback interface in every namespace.
const LOOPBACK: u32 = 1;

/// The new namespace has only loopback, which gets the addresses that the old one had, so that a
/// program can still bind them. Call it before starting any thread.
pub fn enter() -> io::Result<()> {
    let addresses = netlink::addresses()?;
    match unshare(UnshareFlags::NEWNET) {
        Err(Errno::PERM) => enter_without_privilege()?,
        outcome => outcome?,
    }
    // `struct ifinfomsg`: the family and type, the index, the flags, and which of them to change.
    let up = [0, LOOPBACK, libc::IFF_UP as u32, libc::IFF_UP as u32].map(u32::to_ne_bytes);
    ask(libc::RTM_NEWLINK, libc::NLM_F_ACK, up.as_flattened(), |_| Some(()))?;
    for address in addresses {
        match add_to_loopback(address.ip) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

/// The process keeps its user and group, and has capabilities only until it calls `exec`.
fn enter_without_privilege() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(namespaces) }
}

fn add_to_loopback(ip: IpAddr) -> rustix::io::Result<()> {
    let (family, octets) = match ip {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let request = [
        // `struct ifaddrmsg`: the family, the prefix's length, the flags and the scope.
        &[family as u8, octets.len() as u8 * 8, libc::IFA_F_NODAD as u8, libc::RT_SCOPE_UNIVERSE][..],
        &LOOPBACK.to_ne_bytes(),
        &(4 + octets.len() as u16).to_ne_bytes(),
        &libc::IFA_LOCAL.to_ne_bytes(),
        &octets,
    ];
    let flags = libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_EXCL;
    ask(libc::RTM_NEWADDR, flags, &request.concat(), |_| Some(())).map(drop)
}
