//! `softcm ls`.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use softcm_cluster::Member;
use softcm_lab::listing::{self, ListedAddress};
use softcm_roce::{Counter, Counters, Endpoint};

use crate::exit::{Exit, print};
use crate::runtime::{Fabric, FabricName};

/// A stopped process never answers.
const PATIENCE: Duration = Duration::from_secs(2);
/// What is left for each host after one that is paused.
const LEAST_PATIENCE: Duration = Duration::from_millis(250);

/// List the ids and QPs of a fabric or a cluster, with their states and owners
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
        let (mut processes, mut addresses, began) = (Vec::new(), Vec::new(), Instant::now());
        let name = self.fabric.as_ref();
        for fabric in
            Fabric::shared(name)?.whole_cluster().into_iter().chain(Fabric::system_twin(name))
        {
            let patience = PATIENCE.saturating_sub(began.elapsed()).max(LEAST_PATIENCE);
            processes.extend(softcm_lab_agent::list(fabric.registry(), patience));
            let host =
                Member::of(fabric.folder()).map_or("interfaces".into(), |it| it.name.to_string());
            let listed = |(address, counters): (IpAddr, Counters)| ListedAddress {
                address: if address == Endpoint::ATTACHED.address {
                    host.clone()
                } else {
                    address.to_string()
                },
                counters: Counter::ALL.iter().map(|it| (it.name(), counters.get(*it))).collect(),
            };
            addresses.extend(Counters::of_fabric(fabric.folder()).into_iter().map(listed));
        }
        let render = if self.json { listing::json } else { listing::table };
        print(render(&processes, &addresses).as_bytes()).map(|()| Exit::SUCCESS)
    }
}
