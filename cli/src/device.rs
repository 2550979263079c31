//! `softcm device`: hot-plugging, and links that go down.

use crate::cluster::Cluster;
use crate::exit::{Exit, print};
use crate::runtime::{Fabric, FabricName};
use crate::system;
use anyhow::{Context, Result};
use softcm_cluster::Member;
use softcm_fabric::{Network, Registry, announce};
use softcm_lab::cluster::HostName;
use softcm_roce::attachment_to;
use softcm_roce::gateway::Hold;
use std::time::Duration;

/// How long processes get to act on a change. A stopped one acts when it is continued.
const PATIENCE: Duration = Duration::from_millis(250);

/// List a fabric's devices, unplug them or take their links down
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Device {
    /// Act on this fabric [default: that of the enclosing run, or else your default one]
    #[arg(long, global = true, value_name = "NAME")]
    fabric: Option<FabricName>,

    /// Act on this host of the cluster [default: the host that this command is on]
    #[arg(long, global = true, value_name = "NAME", conflicts_with = "fabric")]
    host: Option<HostName>,

    #[command(subcommand)]
    action: Action,
}

const EXAMPLES: &str = "\
Examples:
  softcm device remove && softcm device add    Re-plug softcm0
  softcm device down && softcm device up       Flap its link
  softcm device add softcm1                    Plug in a second device
  softcm device add rdma0 --interface eth0     Plug in one that speaks RoCEv2 on eth0
  softcm device down softcm1 --host b          Take rail 1 of a cluster's host down";

#[derive(clap::Subcommand)]
enum Action {
    /// Print the name and GUID of each device that is plugged in
    List,
    /// Unplug a device from every process on the fabric
    Remove {
        /// The device [default: softcm0, or under `--verbs system` the machine's first]
        name: Option<String>,
    },
    /// Plug a device in, again or for the first time
    Add {
        /// The device [default: softcm0, or under `--verbs system` the machine's first]
        name: Option<String>,

        /// Give it only this interface's addresses, and let it reach other hosts by RoCEv2. RoCE has
        /// no authentication: use it on a network that you trust
        #[arg(long, value_name = "IF")]
        interface: Option<String>,
    },
    /// Take a device's link down: its QPs are flushed, and programs get PORT_ERR
    Down {
        /// The device [default: softcm0, or under `--verbs system` the machine's first]
        name: Option<String>,
    },
    /// Bring a device's link up again: programs get PORT_ACTIVE
    Up {
        /// The device [default: softcm0, or under `--verbs system` the machine's first]
        name: Option<String>,
    },
}

impl Device {
    pub(crate) fn run(self) -> Result<Exit> {
        let fabric = match self.host {
            Some(host) => Fabric::at(&Cluster::enclosing()?.enter_network(host)?)?,
            None => self.fabric_of_device()?,
        };
        let registry = fabric.registry();
        if registry.mirrors_system() {
            registry.mirror_system()?;
            let changes_link = matches!(self.action, Action::Down { .. } | Action::Up { .. });
            system::refuse(
                changes_link,
                "`softcm device down` or `up`",
                "the link is the machine's; use `ip link`",
            )?;
            system::refuse(
                matches!(self.action, Action::Add { interface: Some(_), .. }),
                "--interface",
                "each device has its own",
            )?;
        }
        let name = &self.action.name().map_or_else(|| registry.default_device(), str::to_owned);
        match &self.action {
            Action::List => return print(list(registry).as_bytes()).map(|()| Exit::SUCCESS),
            Action::Remove { .. } => {
                registry.remove_device(name).with_context(|| format!("cannot remove {name:?}"))?
            }
            Action::Add { interface, .. } => add(registry, name, interface.as_deref())
                .with_context(|| format!("cannot add {name:?}"))?,
            Action::Down { .. } => registry
                .take_port_down(name, None)
                .with_context(|| format!("cannot take {name:?} down"))?,
            Action::Up { .. } => {
                registry.bring_port_up(name).with_context(|| format!("cannot bring {name:?} up"))?
            }
        }
        announce(registry, PATIENCE);
        Ok(Exit::SUCCESS)
    }

    /// The name of one of the machine's devices means the fabric of `--verbs system`.
    fn fabric_of_device(&self) -> Result<Fabric> {
        let own = Fabric::shared(self.fabric.as_ref())?;
        let Some(name) =
            self.action.name().filter(|name| own.registry().devices().all(|it| it.name != *name))
        else {
            return Ok(own);
        };
        Ok(Fabric::system_twin(self.fabric.as_ref())
            .filter(|twin| twin.registry().mirrors(name))
            .unwrap_or(own))
    }
}

impl Action {
    fn name(&self) -> Option<&str> {
        match self {
            Self::List => None,
            Self::Remove { name }
            | Self::Add { name, .. }
            | Self::Down { name }
            | Self::Up { name } => name.as_deref(),
        }
    }
}

fn add(registry: &Registry, name: &str, interface: Option<&str>) -> Result<()> {
    let attachment = match interface {
        Some(interface) => Some(
            attachment_to(interface, &Network::new().view())
                .with_context(|| format!("cannot use {interface:?}"))?,
        ),
        // A cluster's device goes back to its rail.
        None => Member::of(registry.folder())
            .and_then(|_| registry.devices().find(|device| device.name == name)?.attachment),
    };
    let mut gateway =
        attachment.map(|_| crate::roce::hold_attached(registry.folder())).transpose()?;
    registry.add_device_on(name, attachment)?;
    gateway.iter_mut().for_each(Hold::leave_to_orphans);
    Ok(())
}

fn list(registry: &Registry) -> String {
    let plugged = registry.devices().filter(|device| device.plug.is_some());
    plugged.map(|device| format!("{}\t{:016x}\n", device.name, device.guid)).collect()
}
