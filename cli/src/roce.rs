//! `softcm run --roce`, and the gateway process that it starts.

use crate::exit::Exit;
use anyhow::{Context, Result};
use softcm_fabric::Folder;
use softcm_roce::ROCE_VARIABLE;
use softcm_roce::gateway::{self, Hold};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;

pub(crate) const GATEWAY_COMMAND: &str = "internal-gateway";

/// Puts `command` on the network for as long as the result is kept.
pub(crate) fn join(command: &mut Command, fabric: &Folder, address: IpAddr) -> Result<Hold> {
    let address = address.to_canonical();
    let own_path = std::env::current_exe().context("cannot find softcm's own program file")?;
    let mut gateway = Command::new(own_path);
    let folder = std::path::absolute(fabric.path())?;
    gateway.arg(GATEWAY_COMMAND).arg(address.to_string()).arg(folder);
    command.env(ROCE_VARIABLE, address.to_string());
    Hold::take(fabric, address, gateway).with_context(|| format!("cannot use {address} for RoCE"))
}

/// Serves an address for `softcm run --roce`, which starts it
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
