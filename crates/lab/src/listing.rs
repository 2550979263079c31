//! What `softcm ls` shows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cluster::HostName;
use crate::fault::program_name;
use crate::text::printable;

#[derive(Debug, Serialize)]
pub struct ListedProcess {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    pub pid: u32,
    pub command: Vec<String>,
    /// Whether it answered in time. A stopped process does not.
    pub answered: bool,
    #[serde(flatten)]
    pub holdings: Holdings,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Holdings {
    pub ids: Vec<ListedId>,
    pub qps: Vec<ListedQp>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListedId {
    pub id: u64,
    pub state: String,
    pub handshake: Option<String>,
    pub port_space: Option<String>,
    pub local: Option<String>,
    pub peer: Option<String>,
    pub device: Option<String>,
    pub qp: Option<u32>,
    pub queued_events: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ListedQp {
    pub qp: u32,
    pub service: String,
    pub state: String,
    pub peer_qp: Option<u32>,
}

/// A way by which the fabric has joined the network.
#[derive(Debug)]
pub struct ListedAddress {
    /// The address of `--roce`, the name of a host, or `interfaces` for the devices on those.
    pub address: String,
    pub counters: Vec<(&'static str, u64)>,
}

impl ListedAddress {
    /// Leaves out what has never happened.
    fn line(&self) -> String {
        let happened = self.counters.iter().filter(|(_, count)| *count > 0);
        let counts: Vec<_> = happened.map(|(name, count)| format!("{name} {count}")).collect();
        let counts = if counts.is_empty() { "no packets".into() } else { counts.join(", ") };
        format!("\nRoCE on {}: {counts}\n", self.address)
    }
}

pub fn json(processes: &[ListedProcess], addresses: &[ListedAddress]) -> String {
    let counters = |listed: &ListedAddress| BTreeMap::from_iter(listed.counters.iter().copied());
    let roce: BTreeMap<_, _> = addresses.iter().map(|it| (&it.address, counters(it))).collect();
    format!("{:#}\n", serde_json::json!({ "processes": processes, "roce": roce }))
}

/// A row for each id and QP. An id in a handshake shows that state, which says more than its own.
pub fn table(processes: &[ListedProcess], addresses: &[ListedAddress]) -> String {
    let mut rows = vec![
        ["HOST", "PID", "PROGRAM", "OBJECT", "TYPE", "STATE", "LOCAL", "PEER"].map(String::from),
    ];
    for process in processes {
        let mut add = |cells: [Option<String>; 5]| {
            let [a, b, c, d, e] = cells.map(|cell| printable(cell.as_deref().unwrap_or("-")));
            let program = printable(program_name(&process.command));
            let host = process.host.map(String::from).unwrap_or_default();
            rows.push([host, process.pid.to_string(), program, a, b, c, d, e]);
        };
        if !process.answered {
            add([None, None, Some("(no answer)".into()), None, None]);
        }
        for id in &process.holdings.ids {
            let state = id.handshake.clone().or(Some(id.state.clone()));
            let (local, peer) = (id.local.clone(), id.peer.clone());
            add([Some(format!("id {}", id.id)), id.port_space.clone(), state, local, peer]);
        }
        for qp in &process.holdings.qps {
            let (service, state) = (Some(qp.service.clone()), Some(qp.state.clone()));
            let peer = qp.peer_qp.map(|peer| format!("QP {peer}"));
            add([Some(format!("QP {}", qp.qp)), service, state, None, peer]);
        }
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; 8] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let first_column = usize::from(processes.iter().all(|process| process.host.is_none()));
    let line = |row: &[String; 8]| {
        let cells = row
            .iter()
            .zip(widths)
            .skip(first_column)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).chain(addresses.iter().map(ListedAddress::line)).collect()
}
