//! The `softcm` command.

#![forbid(unsafe_code)]

mod card;
mod cluster;
mod device;
mod doctor;
mod exit;
mod lab;
mod manual;
mod play;
mod procfs;
mod roce;
mod run;
mod runtime;
mod supervised;
mod system;

use clap::{CommandFactory, Parser};
use exit::Exit;

/// Runs unmodified RDMA programs with no RDMA hardware, kernel module or root.
#[derive(Parser)]
#[command(name = "softcm", version, max_term_width = 100, after_help = EXAMPLES)]
enum Softcm {
    Run(run::Run),
    Sweep(lab::sweep::Sweep),
    Fault(lab::live::Fault),
    Mark(lab::live::Mark),
    Trace(lab::trace::Traces),
    Play(play::Play),
    Ls(lab::list::List),
    Device(device::Device),
    Host(cluster::HostCommand),
    Net(cluster::NetCommand),
    Card(card::Cards),
    Doctor(doctor::Doctor),
    Completions(manual::Completions),
    Man(manual::Manual),
    #[command(hide = true, name = roce::GATEWAY_COMMAND)]
    Gateway(roce::Gateway),
    #[command(hide = true, name = cluster::KEEPER_COMMAND)]
    Keeper(cluster::KeeperCommand),
}

/// A suite may start `softcm run` for every test, so it is spared building the other commands' options.
#[derive(Parser)]
#[command(name = "softcm", max_term_width = 100)]
enum OnlyRun {
    Run(run::Run),
}

fn parse() -> Result<Softcm, clap::Error> {
    match std::env::args_os().nth(1) {
        Some(word) if word == "run" => {
            OnlyRun::try_parse().map(|OnlyRun::Run(run)| Softcm::Run(run))
        }
        _ => Softcm::try_parse(),
    }
}

const EXAMPLES: &str = "\
Examples:
  softcm run -- rping -s -a 127.0.0.1 -C 5       A server
  softcm run -- rping -c -a 127.0.0.1 -C 5 -v    Its client, in another terminal
  softcm run --private -- make check             A test suite, on a fabric of its own
  softcm run --hosts a,b,c -- ./test.sh          The same on a cluster of three hosts
  softcm sweep -- ./test.sh                      Try every failure that a test can meet
  softcm device remove                           Unplug the device under running programs";

fn main() {
    let outcome = match parse() {
        Ok(Softcm::Run(run)) => run.run(),
        Ok(Softcm::Sweep(sweep)) => sweep.run(),
        Ok(Softcm::Fault(fault)) => fault.run(),
        Ok(Softcm::Mark(mark)) => mark.run(),
        Ok(Softcm::Trace(traces)) => traces.run(),
        Ok(Softcm::Play(play)) => play.run(),
        Ok(Softcm::Ls(list)) => list.run(),
        Ok(Softcm::Device(device)) => device.run(),
        Ok(Softcm::Host(host)) => host.run(),
        Ok(Softcm::Net(net)) => net.run(),
        Ok(Softcm::Keeper(keeper)) => keeper.run(),
        Ok(Softcm::Card(cards)) => cards.run(),
        Ok(Softcm::Doctor(doctor)) => doctor.run(),
        Ok(Softcm::Completions(completions)) => completions.run(Softcm::command()),
        Ok(Softcm::Man(manual)) => manual.run(Softcm::command()),
        Ok(Softcm::Gateway(gateway)) => gateway.run(),
        Err(usage) => Ok(Exit::after_usage(&usage)),
    };
    outcome.unwrap_or_else(|error| Exit::after_error(&error)).now()
}
