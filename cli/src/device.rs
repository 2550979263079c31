//! `softcm device`: hot-plugging, and links that go down.

use crate::exit::{Exit, print};
use crate::runtime::{Fabric, FabricName};
use anyhow::{Context, Result};
use softcm_fabric::{DEFAULT_DEVICE, Registry, announce};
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

    #[command(subcommand)]
    action: Action,
}

const EXAMPLES: &str = "\
Examples:
  softcm device remove && softcm device add    Re-plug softcm0
  softcm device down && softcm device up       Flap its link
  softcm device add softcm1                    Plug in a second device";

#[derive(clap::Subcommand)]
enum Action {
    /// Print the name and GUID of each device that is plugged in
    List,
    /// Unplug a device from every process on the fabric
    Remove {
        /// The device
        #[arg(default_value = DEFAULT_DEVICE)]
        name: String,
    },
    /// Plug a device in, again or for the first time
    Add {
        /// The device
        #[arg(default_value = DEFAULT_DEVICE)]
        name: String,
    },
    /// Take a device's link down: its QPs are flushed, and programs get PORT_ERR
    Down {
        /// The device
        #[arg(default_value = DEFAULT_DEVICE)]
        name: String,
    },
    /// Bring a device's link up again: programs get PORT_ACTIVE
    Up {
        /// The device
        #[arg(default_value = DEFAULT_DEVICE)]
        name: String,
    },
}

impl Device {
    pub(crate) fn run(self) -> Result<Exit> {
        let fabric = Fabric::shared(self.fabric.as_ref())?;
        let registry = fabric.registry();
        match &self.action {
            Action::List => return print(list(registry).as_bytes()).map(|()| Exit::SUCCESS),
            Action::Remove { name } => {
                registry.remove_device(name).with_context(|| format!("cannot remove {name:?}"))?
            }
            Action::Add { name } => {
                registry.add_device(name).with_context(|| format!("cannot add {name:?}"))?
            }
            Action::Down { name } => registry
                .take_port_down(name, None)
                .with_context(|| format!("cannot take {name:?} down"))?,
            Action::Up { name } => {
                registry.bring_port_up(name).with_context(|| format!("cannot bring {name:?} up"))?
            }
        }
        announce(registry, PATIENCE);
        Ok(Exit::SUCCESS)
    }
}

fn list(registry: &Registry) -> String {
    let plugged = registry.devices().filter(|device| device.plug.is_some());
    plugged.map(|device| format!("{}\t{:016x}\n", device.name, device.guid)).collect()
}
