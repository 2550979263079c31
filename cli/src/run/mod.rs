//! `softcm run`: starts a command with the library loaded.

mod environment;
mod program;

pub(crate) use environment::{prepend_option, set_environment};
pub(crate) use program::locate;

use crate::card::{self, Chosen};
use crate::cluster::{self, Running};
use crate::exit::{CannotStart, Exit, say};
use crate::lab::{self, Lab};
use crate::runtime::{Fabric, FabricName, LIBRARY_BYTES, Library};
use crate::supervised::Supervised;
use crate::system::{self, Verbs};
use anyhow::{Context, Result};
use softcm_cluster::Member;
use softcm_fabric::Folder;
use softcm_fabric::tracer::TRACER_VARIABLE;
use softcm_os::launch::{pass_on_inheritance, raise_limits};
use softcm_roce::ROCE_VARIABLE;
use softcm_roce::gateway::Hold;
use std::ffi::{OsStr, OsString};
use std::io;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Run a command, and all that it starts, on softcm
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Run {
    /// Make a fresh fabric for this command and its descendants, and remove it afterwards
    #[arg(long, conflicts_with = "fabric")]
    private: bool,

    /// Meet only the runs that give the same NAME [default: the fabric of the enclosing run, or
    /// else your default one]
    #[arg(long, value_name = "NAME", conflicts_with = "hosts")]
    fabric: Option<FabricName>,

    /// Reach other hosts by RoCEv2, on UDP port 4791 of this local IPv4 or IPv6 address. RoCE has no
    /// authentication: use it on a network that you trust
    #[arg(long, value_name = "ADDR", conflicts_with = "hosts")]
    roce: Option<IpAddr>,

    /// Whose verbs and devices the command gets [default: those of the enclosing run, or else softcm]
    #[arg(long, value_name = "WHOSE")]
    verbs: Option<Verbs>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    cluster: cluster::Options,

    #[command(flatten)]
    card: card::Options,

    #[command(flatten)]
    lab: lab::Options,
}

const EXAMPLES: &str = "\
Examples:
  softcm run -- ibv_devinfo
  softcm run --fabric demo -- rping -s -a 127.0.0.1
  softcm run --private -- cargo test
  softcm run --private --card strict -- ./test.sh
  softcm run --hosts a,b,c --rails 2 -- ./test.sh
  softcm run --verbs system --check -- ./test.sh
  softcm run --roce 192.0.2.1 -- rping -c -a 192.0.2.2
  softcm run --private --check --fault drop:RTU --time-scale 100 --trace run.jsonl -- ./test.sh

The exit status is the command's, or 70 if the checker has a finding, 125 if softcm fails or a fault
rule never fired, 126 if the command cannot be run, and 127 if it is not found.";

impl Run {
    pub(crate) fn run(self) -> Result<Exit> {
        explain_obstacle(&self.command[0])?;
        let card = self.card.choose()?;
        let plan = self.cluster.plan()?;
        let is_private = self.private || plan.is_some();
        raise_limits();
        let inherited = || Fabric::at(&Folder::inherited()?).ok().map(|fabric| fabric.verbs());
        let verbs = self.verbs.or_else(inherited).unwrap_or_default();
        if verbs == Verbs::System {
            refuse_own_device(&self.card, &self.cluster)?;
            self.lab.check_for_system()?;
            system::check_devices()?;
        }
        let mut fabric = match is_private {
            true => Fabric::private()?,
            false => Fabric::shared_with(self.fabric.as_ref(), Some(verbs))?,
        };
        if verbs == Verbs::System {
            fabric.registry().mirror_system().context("cannot take in the machine's devices")?;
        }
        let library = Library::provide(verbs)?;
        let enclosing_plan = || Member::of(fabric.folder()).map(|member| member.plan);
        let lab = Lab::prepare(&self.lab, &fabric, plan.clone().or_else(enclosing_plan))?;
        let start = |plan| {
            Running::start(plan, fabric.folder(), self.card.seed(), lab.as_ref().map(Lab::folder))
        };
        let cluster = plan.map(start).transpose()?;

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        set_environment(&mut command, fabric.folder(), library.path());
        card.iter().for_each(|card| card.set_environment(&mut command));
        lab.iter().for_each(|lab| lab.set_environment(&mut command));
        pass_on_inheritance(&mut command);
        if is_private || self.fabric.is_some() {
            // An enclosing run's address belongs to its fabric.
            command.env_remove(ROCE_VARIABLE);
        }
        if is_private {
            command.env(TRACER_VARIABLE, std::process::id().to_string());
        } else if self.fabric.is_some() {
            command.env_remove(TRACER_VARIABLE);
        }
        let mut gateway = match Member::of(fabric.folder()) {
            // A cluster keeps its own hosts on the network.
            Some(_) if self.roce.is_none() => None,
            _ => crate::roce::join(&mut command, fabric.registry(), self.roce)?,
        };

        // With nothing to hold, clear up or report, this process becomes the command.
        let reports = lab.is_some() || card.as_ref().is_some_and(Chosen::has_seed);
        if !is_private && gateway.is_none() && !reports && !library.dies_with_us() {
            let source = command.exec();
            return Err(CannotStart { program: command.get_program().into(), source }.into());
        }

        let mut child = Supervised::start(&mut command)?;
        let exit = match lab {
            Some(lab) => lab.supervise(&mut child)?,
            None => child.wait()?,
        };
        if exit != Exit::SUCCESS {
            card.iter().for_each(Chosen::tell_seed);
            cluster.iter().for_each(Running::tell_seed);
        }
        if cluster.is_none() && child.left_descendants() {
            fabric.keep();
            gateway.iter_mut().for_each(Hold::leave_to_orphans);
        }
        Ok(exit)
    }
}

/// Refuses the flags of `run` and `sweep` that need softcm's own device.
pub(crate) fn refuse_own_device(card: &card::Options, cluster: &cluster::Options) -> Result<()> {
    system::refuse(card.is_given(), "--card", "the device is a real one")?;
    system::refuse(
        cluster.plan()?.is_some(),
        "--hosts",
        "a cluster's hosts have only software devices",
    )
}

pub(crate) fn explain_obstacle(name: &OsStr) -> Result<(), CannotStart> {
    match program::obstacle(name, LIBRARY_BYTES) {
        Some((path, obstacle)) if obstacle.is_fatal() => {
            return Err(CannotStart { program: path.into(), source: io::Error::other(obstacle) });
        }
        Some((path, obstacle)) => say(&format!("warning: {path:?}: {obstacle}")),
        None => {}
    }
    Ok(())
}
