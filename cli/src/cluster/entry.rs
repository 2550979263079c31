//! The cluster as a command inside it sees it, and the way onto one of its hosts.

use anyhow::{Context, Result, anyhow};
use rustix::fs::StatVfsMountFlags;
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::thread::move_into_link_name_space;
use softcm_cluster::{Member, Request};
use softcm_fabric::Folder;
use softcm_lab::cluster::{Change, HostName, Plan};
use softcm_os::namespaces::{Kind, enter_new};
use std::os::fd::AsFd;
use std::path::Path;

/// In a host's folder: its own `/proc/sys/kernel/random/boot_id`, and a place to mount its sysfs.
pub(super) const BOOT_ID: &str = "boot-id";
pub(super) const SYSFS: &str = "sysfs";

const NO_CLUSTER: &str = "this works only inside `softcm run --hosts`";

pub(crate) struct Cluster {
    fabric: Folder,
    member: Member,
}

impl Cluster {
    pub(crate) fn enclosing() -> Result<Self> {
        Self::of(Folder::inherited().context(NO_CLUSTER)?)
    }

    pub(super) fn of(fabric: Folder) -> Result<Self> {
        let member = Member::of(&fabric).context(NO_CLUSTER)?;
        Ok(Self { fabric, member })
    }

    pub(super) fn plan(&self) -> &Plan {
        &self.member.plan
    }

    pub(super) fn change(&self, change: Change) -> Result<()> {
        Ok(Request::Change(change).ask(&self.fabric).map(drop)?)
    }

    /// Gives this process a host's network and name, and returns the host's fabric.
    pub(crate) fn enter_network(&self, host: HostName) -> Result<Folder> {
        for namespace in Request::Enter(host).ask(&self.fabric)? {
            move_into_link_name_space(namespace.as_fd(), None).map_err(|errno| {
                anyhow!("cannot enter {host}: {errno}. A process that has dropped its capabilities stays on its host")
            })?;
        }
        Ok(self.member.fabric_of(&self.fabric, host))
    }

    /// The same, and the files by which programs learn of the host they are on.
    pub(super) fn enter(&self, host: HostName) -> Result<Folder> {
        let fabric = self.enter_network(host)?;
        enter_new(Kind::Mounts)?;
        // UCX and others take two processes with one boot id for neighbours that share memory.
        mount_bind(fabric.path().join(BOOT_ID), "/proc/sys/kernel/random/boot_id")
            .with_context(|| format!("cannot give {host} its own boot id"))?;
        show_interfaces(&fabric.path().join(SYSFS)).with_context(|| {
            format!("cannot show the interfaces of {host} in /sys (in Docker, add --security-opt systempaths=unconfined)")
        })?;
        Ok(fabric)
    }
}

/// A sysfs shows the interfaces of the namespace that mounted it. The rest of `/sys` stays as it is.
fn show_interfaces(scratch: &Path) -> rustix::io::Result<()> {
    let mut flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // The kernel refuses a mount that would allow more than the one that is there.
    let outer = rustix::fs::statvfs("/sys")?.f_flag;
    flags.set(MountFlags::RDONLY, outer.contains(StatVfsMountFlags::RDONLY));
    flags.set(MountFlags::NOATIME, outer.contains(StatVfsMountFlags::NOATIME));
    mount("sysfs", scratch, "sysfs", flags, None)?;
    for folder in ["class/net", "devices/virtual/net"] {
        mount_bind(scratch.join(folder), Path::new("/sys").join(folder))?;
    }
    unmount(scratch, UnmountFlags::DETACH)
}
