//! The values of an action on a cluster: a list such as `a,b,one-way,200ms`.

use super::Reader;
use crate::cluster::{Change, HostName, Hosts, MAX_RAILS, Probability};

impl Reader {
    pub(super) fn host(&mut self, text: &str) -> Option<HostName> {
        text.parse().map_or_else(|complaint| self.mend(complaint, None), Some)
    }

    /// `change` has no values yet.
    pub(super) fn change(&mut self, mut change: Change, values: &str) -> Change {
        let mut seen = Vec::new();
        for value in values.split(',').map(str::trim) {
            let (key, given) = value.split_once('=').unwrap_or((value, ""));
            let key = key.trim().to_ascii_lowercase();
            let is_taken = match value.contains('=') {
                true => !seen.contains(&key) && self.setting(&mut change, &key, given.trim()),
                false => self.plain_value(&mut change, value),
            };
            seen.extend(value.contains('=').then_some(key));
            if !is_taken {
                self.mend(format!("{value:?} does not fit {}", usage(change)), ());
            }
        }
        change
    }

    fn setting(&mut self, change: &mut Change, key: &str, value: &str) -> bool {
        let mut probability =
            || value.parse().unwrap_or_else(|complaint| self.mend(complaint, Probability(20_000)));
        match (change, key) {
            (Change::Shape { shape, .. }, "loss") => shape.loss = probability(),
            (Change::Shape { shape, .. }, "reorder") => shape.reorder = probability(),
            (Change::Shape { shape, .. }, "delay") => shape.delay = self.time("a delay", value),
            (Change::Partition { rail, .. }, "rail") => {
                *rail = Some(self.number("a rail", value, 0..=MAX_RAILS - 1, 0));
            }
            _ => return false,
        }
        true
    }

    fn plain_value(&mut self, change: &mut Change, value: &str) -> bool {
        use Change::*;
        let is_time = value.starts_with(|first: char| first.is_ascii_digit() || first == '.');
        let is_flag = value.eq_ignore_ascii_case("one-way");
        match change {
            Partition { is_one_way, .. } if is_flag => *is_one_way = true,
            Partition { time: time @ None, .. } | HostPause { time: time @ None, .. }
                if is_time =>
            {
                *time = Some(self.time("a failure", value));
            }
            _ if is_time || is_flag => return false,
            Partition { hosts: Hosts(host @ None, _) | Hosts(_, host @ None), .. }
            | Shape { hosts: Hosts(host @ None, _) | Hosts(_, host @ None), .. }
            | HostPause { host: host @ None, .. }
            | HostResume { host: host @ None }
            | HostKill { host: host @ None } => *host = self.host(value),
            _ => return false,
        }
        true
    }
}

fn usage(change: Change) -> &'static str {
    match change {
        Change::Partition { .. } => "partition[=A[,B]][,one-way][,rail=N][,TIME]",
        Change::Heal => "heal, which takes no value",
        Change::Shape { .. } => "shape[=A[,B]][,loss=P][,delay=TIME][,reorder=P]",
        Change::HostPause { .. } => "host-pause[=HOST][,TIME]",
        Change::HostResume { .. } => "host-resume[=HOST]",
        Change::HostKill { .. } => "host-kill[=HOST]",
    }
}
