//! `--hosts`: starts a cluster's keeper, and moves this process to the head.

use super::{Cluster, KEEPER_COMMAND};
use crate::exit::say;
use crate::roce::own_command;
use anyhow::{Context, Result, anyhow, ensure};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, configure_capability_in_ambient_set,
    set_capabilities,
};
use softcm_cluster::{Conditions, Member};
use softcm_fabric::Folder;
use softcm_lab::cluster::{HostName, HostNumber, MAX_RAILS, Place, Plan};
use softcm_os::daemon;
use softcm_os::namespaces::{Kind, enter_new, enter_new_user_namespace};
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Stdio;

/// What `softcm host exec` needs, and so every program of a cluster has.
const FOR_ALL: CapabilitySet = CapabilitySet::SYS_ADMIN;
const FOR_KEEPER: CapabilitySet = CapabilitySet::NET_ADMIN.union(CapabilitySet::SYS_PTRACE);

const FORBIDDEN: &str = "\
--hosts needs user namespaces, which are forbidden here. To allow them:
  On Ubuntu 23.10 or later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
  In Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
  Elsewhere: sudo sysctl user.max_user_namespaces=15000 kernel.unprivileged_userns_clone=1
The kernel said";

#[derive(clap::Args, Clone, Debug, Default)]
#[group(id = "cluster-options")]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Options {
    /// Make a private cluster with these hosts, for `softcm host` and `softcm net`, and remove it and
    /// its processes afterwards
    #[arg(long, value_name = "A,B,...", value_delimiter = ',', value_parser = host_name, group = "seeded")]
    hosts: Vec<HostName>,

    /// Give each host this many interfaces, each with a device [default: 1]
    #[arg(long, value_name = "N", requires = "hosts")]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_RAILS)))]
    rails: Option<u8>,
}

fn host_name(text: &str) -> Result<HostName, String> {
    text.trim().parse()
}

impl Options {
    /// `None` without `--hosts`.
    pub(crate) fn plan(&self) -> Result<Option<Plan>> {
        let plan =
            || Plan::new(self.hosts.clone(), self.rails.unwrap_or(1)).map_err(|it| anyhow!(it));
        (!self.hosts.is_empty()).then(plan).transpose()
    }

    /// The flags that ask for the same again.
    pub(crate) fn flags(&self) -> Vec<String> {
        let names: Vec<_> = self.hosts.iter().map(HostName::as_str).collect();
        let hosts = (!names.is_empty()).then(|| ["--hosts".into(), names.join(",")]);
        let rails = self.rails.map(|rails| ["--rails".into(), rails.to_string()]);
        hosts.into_iter().chain(rails).flatten().collect()
    }
}

/// The cluster lasts until this is dropped, or this process is killed.
pub(crate) struct Running {
    keeper: UnixStream,
    conditions: Conditions,
}

impl Running {
    /// `fabric` becomes the head's. Call it before starting any thread.
    pub(crate) fn start(
        plan: Plan,
        fabric: &Folder,
        seed: u64,
        lab: Option<&Path>,
    ) -> Result<Self> {
        let is_in_own_namespace = gain_capabilities().context(FORBIDDEN)?;
        let start = || -> Result<Self> {
            name_hosts(&plan, fabric).context("cannot give /etc/hosts their names")?;
            Member { name: HostName::HEAD, number: HostNumber::HEAD, plan }.write_to(fabric)?;
            let conditions = Conditions::create(fabric, seed)?;
            let (keeper, its_end) = UnixStream::pair()?;
            let mut command = own_command(KEEPER_COMMAND)?;
            command.arg(std::process::id().to_string()).arg(fabric.path()).args(lab);
            command.stdin(OwnedFd::from(its_end)).stdout(Stdio::null()).current_dir("/");
            daemon::detach(command.env_clear()).status()?;
            drop(command);
            let cluster = Self { keeper, conditions };
            if is_in_own_namespace {
                pass_on(FOR_ALL)?;
            }
            let mut complaint = String::new();
            BufReader::new(&cluster.keeper).read_line(&mut complaint)?;
            ensure!(!complaint.is_empty(), "its keeper has died");
            ensure!(complaint == "\n", "{}", complaint.trim_end());
            Cluster::of(fabric.clone())?.enter(HostName::HEAD)?;
            Ok(cluster)
        };
        start().context("cannot make the cluster")
    }

    /// Call when the run has failed.
    pub(crate) fn tell_seed(&self) {
        if let Some(seed) = self.conditions.used_seed() {
            say(&format!(
                "packets were harmed with seed {seed}. For the same draws, use --seed {seed}"
            ));
        }
    }
}

/// Waits until the keeper has ended every process, and then itself.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.keeper.shutdown(Shutdown::Write);
        let _ = io::copy(&mut self.keeper, &mut io::sink());
    }
}

/// Enters a mount namespace, from a new user namespace unless this process has the capabilities
/// already. Returns whether it made one.
fn gain_capabilities() -> io::Result<bool> {
    let is_privileged = rustix::process::geteuid().is_root()
        && capabilities(None)?.effective.contains(FOR_ALL | FOR_KEEPER);
    if !is_privileged {
        enter_new_user_namespace()?;
        pass_on(FOR_ALL | FOR_KEEPER)?;
    }
    enter_new(Kind::Mounts)?;
    mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?;
    Ok(!is_privileged)
}

/// The programs that this process starts get just these capabilities.
fn pass_on(passed: CapabilitySet) -> rustix::io::Result<()> {
    set_capabilities(None, CapabilitySets { inheritable: passed, ..capabilities(None)? })?;
    passed.iter().try_for_each(|one| configure_capability_in_ambient_set(one, true))
}

/// Each name stands for the host's IPv4 address on rail 0.
fn name_hosts(plan: &Plan, fabric: &Folder) -> io::Result<()> {
    const HOSTS: &str = "/etc/hosts";
    let line = |(host, name)| format!("{} {name}\n", Place { host, rail: 0 }.ipv4());
    let mut text: String = plan.all().map(line).collect();
    let is_ours =
        |word: &&str| plan.all().any(|(_, name)| name.as_str().eq_ignore_ascii_case(word));
    for line in String::from_utf8_lossy(&fs::read(HOSTS)?).lines() {
        let others: Vec<_> = line.split_whitespace().filter(|word| !is_ours(word)).collect();
        text += &(others.join(" ") + "\n");
    }
    let file = fabric.path().join("etc-hosts");
    fs::write(&file, text)?;
    Ok(mount_bind(&file, HOSTS)?)
}
