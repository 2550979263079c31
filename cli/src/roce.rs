//! Putting a fabric on the network, and the gateway process that this starts.

use crate::exit::Exit;
use anyhow::{Context, Result, ensure};
use softcm_fabric::{Folder, Network, Registry};
use softcm_roce::gateway::{self, Hold};
use softcm_roce::{Endpoint, ROCE_VARIABLE};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

pub(crate) const GATEWAY_COMMAND: &str = "internal-gateway";

/// Puts `command` on the network for as long as the result is kept: by the fabric's devices if any
/// belongs to an interface, and otherwise by `address`.
pub(crate) fn join(
    command: &mut Command,
    fabric: &Registry,
    address: Option<IpAddr>,
) -> Result<Option<Hold>> {
    let has_attached = fabric.attachments().next().is_some();
    let Some(address) = address.map(|address| address.to_canonical()) else {
        return has_attached.then(|| hold_attached(fabric.folder())).transpose();
    };
    let mut join = || {
        let network = Network::new();
        let endpoint = Endpoint::of_fabric(address, fabric, &network.view())?;
        if has_attached {
            let device = network.view().interface_of(address).and_then(|it| fabric.plug_on(it));
            ensure!(
                device.is_some(),
                "this fabric's devices belong to interfaces, and none to this one; add one with `softcm device add NAME --interface IF`"
            );
            return hold_attached(fabric.folder());
        }
        command.env(ROCE_VARIABLE, address.to_string());
        hold(fabric.folder(), endpoint)
    };
    join().map(Some).with_context(|| format!("cannot use {address} for RoCE"))
}

/// Keeps the devices that belong to interfaces on the network.
pub(crate) fn hold_attached(fabric: &Folder) -> Result<Hold> {
    hold(fabric, Endpoint::ATTACHED).context("cannot put this host on the network")
}

fn hold(fabric: &Folder, endpoint: Endpoint) -> Result<Hold> {
    let mut gateway = own_command(GATEWAY_COMMAND)?;
    gateway.arg(endpoint.address.to_string()).arg(std::path::absolute(fabric.path())?);
    Ok(Hold::take(fabric, endpoint, gateway)?)
}

/// This program again, with a subcommand.
pub(crate) fn own_command(subcommand: &str) -> Result<Command> {
    let mut command =
        Command::new(std::env::current_exe().context("cannot find softcm's own program file")?);
    command.arg(subcommand);
    Ok(command)
}

/// Serves UDP port 4791 for the command that starts it
#[derive(clap::Args)]
pub(crate) struct Gateway {
    address: IpAddr,
    fabric: PathBuf,
}

impl Gateway {
    pub(crate) fn run(self) -> Result<Exit> {
        gateway::serve(&Folder::at(self.fabric), self.address)?;
        Ok(Exit::SUCCESS)
    }
}
