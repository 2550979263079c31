//! Sorts a trace's rows into a ladder for each connection, and one for the rest of each process.

use std::collections::{BTreeMap, HashMap};

use softcm_lab::cluster::{Change, HostName, process_name};
use softcm_lab::fault::program_name;
use softcm_lab::text::counted;
use softcm_lab::trace::{Entry, Micros, Object, ObjectKind, Record, Trace};

use super::rows::{Category, Row, ending};
use super::sides::{Connections, Endpoint, Side};

/// A row at its place in a ladder.
pub(super) struct Rung {
    /// Since the run began.
    pub(super) time: Micros,
    /// For a message, the sender's.
    pub(super) side: Side,
    pub(super) row: Row,
}

#[derive(Default)]
pub(super) struct Ladder {
    pub(super) title: String,
    /// The column headings for the two sides. `None` for a process's own ladder.
    pub(super) heads: Option<[String; 2]>,
    pub(super) rungs: Vec<Rung>,
}

pub(super) struct Diagram {
    pub(super) ladders: Vec<Ladder>,
    /// Sentences about the whole run.
    pub(super) notes: Vec<String>,
}

impl Rung {
    pub(super) fn milliseconds(&self) -> String {
        format!("{}.{:03}", self.time / 1000, self.time % 1000)
    }
}

struct DiagramBuilder<'a> {
    start: Micros,
    connections: Connections<'a>,
    ladders: Vec<Ladder>,
    processes: BTreeMap<u32, Ladder>,
    names: HashMap<u32, String>,
    hosts: HashMap<u32, HostName>,
    /// The ids of each process that are in a connection and not yet destroyed.
    open: HashMap<u32, BTreeMap<Object, Endpoint>>,
}

impl Diagram {
    pub(super) fn of(trace: &Trace) -> Self {
        let connections = Connections::of(trace);
        let ladder = |(index, addresses): (usize, &Option<[std::net::SocketAddr; 2]>)| Ladder {
            title: match addresses {
                Some([from, to]) => format!("Connection {}: {from} to {to}", index + 1),
                None => format!("Connection {}", index + 1),
            },
            heads: Some(["(not traced)", "(no id)"].map(String::from)),
            rungs: Vec::new(),
        };
        let mut builder = DiagramBuilder {
            start: trace.header.start,
            ladders: connections.addresses.iter().enumerate().map(ladder).collect(),
            connections,
            processes: BTreeMap::new(),
            names: HashMap::new(),
            hosts: HashMap::new(),
            open: HashMap::new(),
        };
        trace.records.iter().enumerate().for_each(|(index, record)| builder.add(index, record));

        let count = |is: fn(&Entry) -> bool| trace.records.iter().filter(|r| is(&r.entry)).count();
        let mut notes = vec![format!(
            "{}, {}, {}.",
            counted(builder.ladders.len(), "connection"),
            counted(count(|entry| matches!(entry, Entry::Fault { .. })), "fault"),
            counted(count(|entry| matches!(entry, Entry::Finding(_))), "finding"),
        )];
        for record in &trace.records {
            if let Entry::Repeated(repeated) = &record.entry {
                notes.push(repeated.to_string());
            }
            if let Entry::End { ending: how, unfired } = &record.entry {
                notes.push(ending(how));
                notes.extend(unfired.iter().map(|rule| format!("The rule '{rule}' never fired.")));
            }
        }
        if trace.torn {
            notes.push("The trace's last record was cut short.".to_owned());
        }
        builder.ladders.extend(builder.processes.into_values());
        Self { ladders: builder.ladders, notes }
    }
}

impl DiagramBuilder<'_> {
    fn add(&mut self, index: usize, record: &Record) {
        let (pid, time) = (record.pid, record.time.saturating_sub(self.start));
        if let Some(transmission) = self.connections.transmissions.get(&index) {
            let rung = Rung { time, side: transmission.from.side, row: Row::message(transmission) };
            return self.ladders[transmission.from.connection].rungs.push(rung);
        }
        if let Entry::Process { command, host } = &record.entry {
            self.names.insert(pid, process_name(program_name(command), pid, *host));
            self.hosts.extend(host.map(|host| (pid, host)));
            let place = host.map(|host| format!(" on {host}")).unwrap_or_default();
            self.processes.entry(pid).or_default().title =
                format!("Process {pid}{place}: {}", command.join(" "));
        }
        let Some((mut row, object)) = Row::of(&record.entry) else { return };
        if let Entry::ClusterChanged { change, .. } = record.entry {
            self.processes.entry(pid).or_default().title = "The cluster".into();
            self.add_to_connections(change, &Rung { time, side: Side::Active, row: row.clone() });
        }
        let place = match (object, &record.entry) {
            (Some(object), _) => self.connections.objects.get(&(pid, object)).copied(),
            (None, Entry::Fault { local, remote, .. }) => self.connections.place(*local, *remote),
            _ => None,
        };
        let places = match (object, place) {
            (Some(object), Some(place)) => {
                self.track(record, object, place);
                vec![place]
            }
            (None, Some(place)) => vec![place],
            // A row about a whole process is shown in each connection that it has open.
            (None, _) => {
                self.open.get(&pid).into_iter().flat_map(BTreeMap::values).copied().collect()
            }
            _ => Vec::new(),
        };
        for place in &places {
            let rung = Rung { time, side: place.side, row: row.clone() };
            self.ladders[place.connection].rungs.push(rung);
        }
        if place.is_none() {
            if let Some(object) = object.filter(|_| row.category != Category::Finding) {
                row.text = format!("{object}: {}", row.text);
            }
            self.processes.entry(pid).or_default().rungs.push(Rung {
                time,
                side: Side::Active,
                row,
            });
        }
        if record.entry == Entry::Gone {
            self.open.remove(&pid);
        }
    }

    /// Shows a change of the cluster in each open connection between the hosts that it concerns.
    fn add_to_connections(&mut self, change: Change, rung: &Rung) {
        let mut ends: BTreeMap<usize, Vec<(HostName, Side)>> = BTreeMap::new();
        for (host, open) in
            self.open.iter().filter_map(|(pid, open)| Some((*self.hosts.get(pid)?, open)))
        {
            open.values()
                .for_each(|it| ends.entry(it.connection).or_default().push((host, it.side)));
        }
        for (connection, mut ends) in ends {
            // It is drawn on the side of the host that it names first.
            ends.sort_by_key(|(host, side)| (Some(*host) != change.hosts().0, *side as usize));
            let ((one, side), (other, _)) = (ends[0], ends[ends.len() - 1]);
            if change.concerns(one, other) {
                self.ladders[connection].rungs.push(Rung { side, row: rung.row.clone(), ..*rung });
            }
        }
    }

    fn track(&mut self, record: &Record, object: Object, place: Endpoint) {
        let open = self.open.entry(record.pid).or_default();
        match record.entry {
            Entry::Created { .. } if object.kind == ObjectKind::Id => {
                open.insert(object, place);
                let name = self.names.get(&record.pid).map_or("?", String::as_str);
                if let Some(heads) = &mut self.ladders[place.connection].heads {
                    heads[place.side as usize] = format!("{name} {object}");
                }
            }
            Entry::Destroyed { .. } => drop(open.remove(&object)),
            _ => {}
        }
    }
}
