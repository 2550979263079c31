//! `softcm ls`.

use std::time::Duration;

use anyhow::Result;
use softcm_lab::listing::{self, ListedAddress};
use softcm_roce::{Counter, Counters};

use crate::exit::{Exit, print};
use crate::runtime::{Fabric, FabricName};

/// A stopped process never answers.
const PATIENCE: Duration = Duration::from_secs(2);

/// List a fabric's ids and QPs, with their states and owners
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct List {
    /// List this fabric [default: that of the enclosing run, or else your default one]
    #[arg(long, value_name = "NAME")]
    fabric: Option<FabricName>,

    /// Print JSON, with more fields
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  softcm ls
  until softcm ls | grep -q LISTEN; do sleep 0.01; done    Wait for a server";

impl List {
    pub(crate) fn run(self) -> Result<Exit> {
        let fabric = Fabric::shared(self.fabric.as_ref())?;
        let processes = softcm_lab_agent::list(fabric.registry(), PATIENCE);
        let listed = |(address, counters): (_, Counters)| ListedAddress {
            address,
            counters: Counter::ALL.iter().map(|it| (it.name(), counters.get(*it))).collect(),
        };
        let addresses: Vec<_> =
            Counters::of_fabric(fabric.folder()).into_iter().map(listed).collect();
        let render = if self.json { listing::json } else { listing::table };
        print(render(&processes, &addresses).as_bytes()).map(|()| Exit::SUCCESS)
    }
}
