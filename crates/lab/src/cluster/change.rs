//! What a command or a fault rule does to a cluster.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{HostName, Plan};
use crate::fault::Time;

/// A change with a `time` is undone after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Change {
    Partition {
        hosts: Hosts,
        is_one_way: bool,
        rail: Option<u8>,
        time: Option<Duration>,
    },
    /// Ends every partition and shape.
    Heal,
    Shape {
        hosts: Hosts,
        shape: Shape,
    },
    HostPause {
        host: Option<HostName>,
        time: Option<Duration>,
    },
    HostResume {
        host: Option<HostName>,
    },
    HostKill {
        host: Option<HostName>,
    },
}

/// Without a first host, it is the one on which a rule fires. Without a second, it is every other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosts(pub Option<HostName>, pub Option<HostName>);

/// The harm that RDMA's packets suffer between two hosts, in each direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub loss: Probability,
    pub delay: Duration,
    pub reorder: Probability,
}

/// In millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probability(pub u32);

impl Probability {
    pub const CERTAIN: Self = Self(1_000_000);
}

impl FromStr for Probability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |it| (it, 100.0));
        let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
        let share = share.filter(|share| *share == 0.0 || (1e-6..=1.0).contains(share));
        share.map(|share| Self((share * f64::from(Self::CERTAIN.0)).round() as u32)).ok_or_else(
            || {
                format!(
                    "a probability is 0, or from 0.000001 to 1, such as 0.02 or 2%, not {text:?}"
                )
            },
        )
    }
}

impl fmt::Display for Probability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", f64::from(self.0) / 1e4)
    }
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Partition { .. } => "partition",
            Self::Heal => "heal",
            Self::Shape { .. } => "shape",
            Self::HostPause { .. } => "host-pause",
            Self::HostResume { .. } => "host-resume",
            Self::HostKill { .. } => "host-kill",
        }
    }

    /// The hosts that it names.
    pub fn hosts(mut self) -> Hosts {
        match self {
            Self::Partition { hosts, .. } | Self::Shape { hosts, .. } => hosts,
            _ => Hosts(self.first_host().and_then(|host| *host), None),
        }
    }

    pub fn time(self) -> Option<Duration> {
        match self {
            Self::Partition { time, .. } | Self::HostPause { time, .. } => time,
            _ => None,
        }
    }

    fn first_host(&mut self) -> Option<&mut Option<HostName>> {
        match self {
            Self::Partition { hosts, .. } | Self::Shape { hosts, .. } => Some(&mut hosts.0),
            Self::HostPause { host, .. } | Self::HostResume { host } | Self::HostKill { host } => {
                Some(host)
            }
            Self::Heal => None,
        }
    }

    /// The change that a rule makes when it fires on the host `own`.
    pub fn fired_on(mut self, own: HostName) -> Self {
        self.first_host().map(|host| host.get_or_insert(own));
        self
    }

    /// Whether it concerns the traffic between these two hosts, or one of them as a whole.
    pub fn concerns(self, one: HostName, other: HostName) -> bool {
        let Hosts(Some(first), second) = self.hosts() else { return true };
        let joins = |one, other| first == one && second.is_none_or(|second| second == other);
        joins(one, other) || joins(other, one)
    }

    /// The error names what the cluster lacks.
    pub fn check(self, plan: &Plan) -> Result<(), String> {
        let Hosts(first, second) = self.hosts();
        let rail = if let Self::Partition { rail, .. } = self { rail } else { None };
        plan.place(HostName::HEAD, rail.unwrap_or(0))?;
        for host in [first, second].into_iter().flatten() {
            plan.number_of(host)?;
        }
        if [first, second].contains(&Some(HostName::HEAD)) {
            return Err(format!("{} runs the command, so nothing can fail there", HostName::HEAD));
        }
        match first.filter(|_| first == second) {
            Some(host) => {
                Err(format!("{} needs two different hosts, and not {host} twice", self.name()))
            }
            None => Ok(()),
        }
    }
}

/// As a fault rule has it.
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Hosts(first, second) = self.hosts();
        let mut values: Vec<_> = [first, second].into_iter().flatten().map(String::from).collect();
        match *self {
            Self::Partition { is_one_way, rail, .. } => {
                values.extend(is_one_way.then(|| "one-way".into()));
                values.extend(rail.map(|rail| format!("rail={rail}")));
            }
            Self::Shape { shape: Shape { loss, delay, reorder }, .. } => {
                values.extend((loss.0 != 0).then(|| format!("loss={loss}")));
                values.extend((!delay.is_zero()).then(|| format!("delay={}", Time(delay))));
                values.extend((reorder.0 != 0).then(|| format!("reorder={reorder}")));
            }
            _ => {}
        }
        values.extend(self.time().map(|time| Time(time).to_string()));
        write!(f, "{}{}{}", self.name(), if values.is_empty() { "" } else { "=" }, values.join(","))
    }
}
