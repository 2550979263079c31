//! `softcm host` and `softcm net`.

use super::Cluster;
use crate::exit::{CannotStart, Exit, print};
use crate::run::explain_obstacle;
use anyhow::{Context, Result, anyhow, bail};
use softcm_fabric::FABRIC_VARIABLE;
use softcm_lab::cluster::{Change, HostName, Hosts, Probability, Shape};
use softcm_lab::fault::Time;
use softcm_os::launch::pass_on_inheritance;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Run commands on the hosts of a cluster, freeze them or cut their power
#[derive(clap::Args)]
#[command(after_help = HOST_EXAMPLES)]
pub(crate) struct HostCommand {
    #[command(subcommand)]
    action: HostAction,
}

const HOST_EXAMPLES: &str = "\
Examples:
  softcm host exec b -- rping -s &
  softcm host exec a -- rping -c -a \"$(softcm host address b)\"
  OMPI_MCA_plm_rsh_agent='softcm host exec' mpirun -H a,b ./program
  softcm host pause b && sleep 5 && softcm host resume b

These work inside `softcm run --hosts`.";

#[derive(clap::Subcommand)]
enum HostAction {
    /// Print each host's name on a line
    List,
    /// Print a host's address
    Address {
        /// The host
        name: HostName,
        /// The rail, counted from 0
        #[arg(long, value_name = "N", default_value_t = 0)]
        rail: u8,
        /// Print its IPv6 address
        #[arg(long)]
        ipv6: bool,
    },
    /// Run a command on a host
    #[command(
        override_usage = "softcm host exec <NAME> -- <COMMAND>...\n       softcm host exec <NAME> <SHELL WORDS>..."
    )]
    Exec {
        /// The host, `--`, and the program with its arguments. Without `--`, the words are joined and
        /// given to sh, as ssh does
        #[arg(required = true, trailing_var_arg = true, value_name = "WORDS")]
        words: Vec<OsString>,
    },
    /// Freeze a host: its processes stop, and it answers nothing
    Pause {
        /// The host
        name: HostName,
    },
    /// Let a paused host go on, or give a killed one its power back
    Resume {
        /// The host
        name: HostName,
    },
    /// Cut a host's power: its processes die, and no peer is told
    Kill {
        /// The host
        name: HostName,
    },
}

impl HostCommand {
    pub(crate) fn run(self) -> Result<Exit> {
        let cluster = Cluster::enclosing()?;
        match self.action {
            HostAction::List => print(
                String::from_iter(cluster.plan().hosts.iter().map(|host| format!("{host}\n")))
                    .as_bytes(),
            ),
            HostAction::Address { name, rail, ipv6 } => {
                let place = cluster.plan().place(name, rail).map_err(|refusal| anyhow!(refusal))?;
                let address: IpAddr = if ipv6 { place.ipv6().into() } else { place.ipv4().into() };
                print(format!("{address}\n").as_bytes())
            }
            HostAction::Exec { words } => exec(&cluster, &words),
            HostAction::Pause { name } => {
                cluster.change(Change::HostPause { host: Some(name), time: None })
            }
            HostAction::Resume { name } => cluster.change(Change::HostResume { host: Some(name) }),
            HostAction::Kill { name } => cluster.change(Change::HostKill { host: Some(name) }),
        }?;
        Ok(Exit::SUCCESS)
    }
}

/// This process becomes the command, so it returns only an error.
fn exec(cluster: &Cluster, words: &[OsString]) -> Result<()> {
    let (name, words) = words.split_first().context("name a host")?;
    let host = name.to_string_lossy().parse().map_err(|refusal: String| anyhow!(refusal))?;
    let line = match words {
        [dashes, line @ ..] if dashes == "--" => line.to_vec(),
        [] => Vec::new(),
        _ => vec!["/bin/sh".into(), "-c".into(), words.join(OsStr::new(" "))],
    };
    let Some((program, arguments)) = line.split_first() else {
        bail!("give a command, as in `softcm host exec {host} -- hostname`");
    };
    explain_obstacle(program)?;
    let mut command = Command::new(program);
    command.args(arguments).env(FABRIC_VARIABLE, cluster.enter(host)?.path());
    if std::env::var_os("HOSTNAME").is_some() {
        command.env("HOSTNAME", host.as_str());
    }
    pass_on_inheritance(&mut command);
    Err(CannotStart { source: command.exec(), program: program.clone() }.into())
}

/// Part the hosts of a cluster, or harm the packets between them
#[derive(clap::Args)]
#[command(after_help = NET_EXAMPLES)]
pub(crate) struct NetCommand {
    #[command(subcommand)]
    action: NetAction,
}

const NET_EXAMPLES: &str = "\
Examples:
  softcm net partition a b
  softcm net shape a c --loss 2% --delay 5ms
  softcm net heal

These work inside `softcm run --hosts`.";

#[derive(clap::Subcommand)]
enum NetAction {
    /// Lose all that two hosts send to each other, RDMA and TCP alike
    Partition {
        /// One host
        a: HostName,
        /// The other [default: every other]
        b: Option<HostName>,
        /// Lose only what A sends
        #[arg(long)]
        one_way: bool,
        /// Part them only on this rail, counted from 0
        #[arg(long, value_name = "N")]
        rail: Option<u8>,
    },
    /// Harm RDMA's packets between two hosts, in place of any earlier shape
    Shape {
        /// One host
        a: HostName,
        /// The other [default: every other]
        b: Option<HostName>,
        /// Lose this share of packets, such as 0.02 or 2%
        #[arg(long, value_name = "P")]
        loss: Option<Probability>,
        /// Delay each packet by this time, such as 5ms
        #[arg(long, value_name = "T")]
        delay: Option<Time>,
        /// Let this share of packets be overtaken
        #[arg(long, value_name = "P")]
        reorder: Option<Probability>,
    },
    /// End every partition and every shape
    Heal,
}

impl NetCommand {
    pub(crate) fn run(self) -> Result<Exit> {
        let change = match self.action {
            NetAction::Partition { a, b, one_way, rail } => Change::Partition {
                hosts: Hosts(Some(a), b),
                is_one_way: one_way,
                rail,
                time: None,
            },
            NetAction::Shape { a, b, loss, delay, reorder } => {
                let (loss, reorder) = (loss.unwrap_or_default(), reorder.unwrap_or_default());
                let delay = delay.map(|Time(delay)| delay).unwrap_or_default();
                Change::Shape { hosts: Hosts(Some(a), b), shape: Shape { loss, delay, reorder } }
            }
            NetAction::Heal => Change::Heal,
        };
        Cluster::enclosing()?.change(change).map(|()| Exit::SUCCESS)
    }
}
