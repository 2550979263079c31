//! New namespaces for this process. Make them before starting any thread.

use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use std::{fs, io};

/// A kind of namespace.
#[derive(Clone, Copy)]
pub enum Kind {
    Network,
    /// That of the host's name.
    Uts,
    Mounts,
}

pub fn enter_new(kind: Kind) -> rustix::io::Result<()> {
    unshare(match kind {
        Kind::Network => UnshareFlags::NEWNET,
        Kind::Uts => UnshareFlags::NEWUTS,
        Kind::Mounts => UnshareFlags::NEWNS,
    })
}

/// The process keeps its user and group. It has every capability there, until it calls `exec`.
pub fn enter_new_user_namespace() -> io::Result<()> {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    unshare(UnshareFlags::NEWUSER)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

fn unshare(namespaces: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { unshare_unsafe(namespaces) }
}
