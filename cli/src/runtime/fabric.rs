//! Finds or makes the fabric that a command acts on.

use super::leftovers::{self, Lease, PRIVATE_PREFIX, SHARED_PREFIX};
use super::user_folder;
use crate::system::Verbs;
use anyhow::{Context, Result, anyhow, ensure};
use rustix::io::Errno;
use softcm_cluster::Member;
use softcm_fabric::{FABRIC_VARIABLE, Folder, LAYOUT_VERSION, Registry};
use softcm_os::launch::network_cookie;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

const MAX_NAME: usize = 64;
const DEFAULT_NAME: &str = "default";

#[derive(Clone, Debug)]
pub(crate) struct FabricName(String);

impl FromStr for FabricName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        if (1..=MAX_NAME).contains(&name.len()) && name.bytes().all(is_allowed) {
            Ok(Self(name.into()))
        } else {
            Err(format!("a fabric's name is 1 to {MAX_NAME} letters, digits, '_', '-' or '.'"))
        }
    }
}

pub(crate) struct Fabric {
    registry: Registry,
    is_removed_on_drop: bool,
    _lease: Option<Lease>,
}

impl Fabric {
    /// A new fabric, which is removed when this is dropped.
    pub(crate) fn private() -> Result<Self> {
        let mut random = [0; 8];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
        let name = format!("{PRIVATE_PREFIX}{:016x}", u64::from_ne_bytes(random));
        user_folder::first_usable(|runtime_folder| Self::in_folder(runtime_folder, &name, true))
    }

    /// The fabric with this name. With none, that of the enclosing run, or else the default one.
    pub(crate) fn shared(name: Option<&FabricName>) -> Result<Self> {
        Self::shared_with(name, None)
    }

    /// The same, with these verbs. Each name has one fabric for softcm's and one for the machine's.
    pub(crate) fn shared_with(name: Option<&FabricName>, verbs: Option<Verbs>) -> Result<Self> {
        if let (None, Some(folder)) = (name, Folder::inherited()) {
            let inherited = Self::at(&folder).with_context(|| {
                format!("cannot use the fabric that {FABRIC_VARIABLE} names, {:?}", folder.path())
            })?;
            ensure!(
                verbs.is_none_or(|verbs| verbs == inherited.verbs()),
                "the enclosing run has other verbs; add --private or --fabric for a fabric with these"
            );
            return Ok(inherited);
        }
        let name = folder_name(name, verbs.unwrap_or_default());
        user_folder::first_usable(|runtime_folder| Self::in_folder(runtime_folder, &name, false))
    }

    /// The fabric that runs with `--verbs system` have under this name, if there is one and the
    /// enclosing run does not decide.
    pub(crate) fn system_twin(name: Option<&FabricName>) -> Option<Self> {
        let folder = |runtime: &Path| Folder::at(runtime.join(folder_name(name, Verbs::System)));
        let is_meant = name.is_some() || Folder::inherited().is_none();
        is_meant.then(|| {
            user_folder::first_usable(|runtime| Ok(Self::at(&folder(runtime)).ok())).ok()
        })??
    }

    pub(crate) fn verbs(&self) -> Verbs {
        if self.registry.mirrors_system() { Verbs::System } else { Verbs::Softcm }
    }

    /// One that something else keeps.
    pub(crate) fn at(folder: &Folder) -> Result<Self> {
        user_folder::check_private(folder.path())?;
        let registry = Registry::open(folder).map_err(explain)?;
        Ok(Self { registry, is_removed_on_drop: false, _lease: None })
    }

    fn in_folder(runtime_folder: &Path, name: &str, is_private: bool) -> Result<Self> {
        leftovers::clear(runtime_folder, name);
        let folder = Folder::at(runtime_folder.join(name));
        let lease = Lease::take(folder.path())?;
        let registry = Registry::create(&folder).map_err(explain).inspect_err(|_| {
            if is_private {
                let _ = fs::remove_dir_all(folder.path());
            }
        })?;
        Ok(Self { registry, is_removed_on_drop: is_private, _lease: Some(lease) })
    }

    /// This fabric or, if it is a host of a cluster, the fabric of every host that has power.
    pub(crate) fn whole_cluster(self) -> Vec<Self> {
        let Some(member) = Member::of(self.folder()) else { return vec![self] };
        let open = |(_, host)| Self::at(&member.fabric_of(self.folder(), host)).ok();
        member.plan.all().filter_map(open).collect()
    }

    pub(crate) fn registry(&self) -> &Registry {
        &self.registry
    }

    pub(crate) fn folder(&self) -> &Folder {
        self.registry.folder()
    }

    /// Leaves a private fabric to the processes still on it. A later run removes it.
    pub(crate) fn keep(&mut self) {
        self.is_removed_on_drop = false;
    }
}

impl Drop for Fabric {
    fn drop(&mut self) {
        if self.is_removed_on_drop {
            // A later run tries again.
            let _ = fs::remove_dir_all(self.folder().path());
        }
    }
}

fn folder_name(name: Option<&FabricName>, verbs: Verbs) -> String {
    let name = name.map_or(DEFAULT_NAME, |name| &name.0);
    let kind = if verbs == Verbs::System { "system-" } else { "" };
    format!("{SHARED_PREFIX}{kind}{LAYOUT_VERSION}-{}-{name}", network())
}

fn explain(errno: Errno) -> anyhow::Error {
    match errno {
        Errno::PROTO => {
            anyhow!("its registry is damaged, or was made by another version of softcm")
        }
        Errno::FBIG => {
            anyhow!("the hard limit on the size of files (`ulimit -f`) is too low for a registry")
        }
        errno => errno.into(),
    }
}

/// Names this boot's network namespace, since a runtime folder can outlast or span them.
fn network() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let inode = || fs::metadata("/proc/self/ns/net").map_or(0, |namespace| namespace.ino());
    format!("{}-{:x}", boot.get(..8).unwrap_or("0"), network_cookie().unwrap_or_else(inode))
}
