//! Sorts a trace's rows into a ladder for each connection, and one for the rest of each process.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;

use softcm_lab::cluster::{Change, HostName, process_name};
use softcm_lab::fault::program_name;
use softcm_lab::text::counted;
use softcm_lab::trace::{Entry, Header, Micros, Object, ReadError, Reader, Trace, Way};

use super::rows::{Category, Row, ending};
use super::sides::{Connections, Endpoint, Side};
use super::steps::{Kind, NO_ROW, Step, Steps};

/// A row at its place in a ladder.
pub(super) struct Rung {
    /// Since the run began.
    pub(super) time: Micros,
    /// For a message, the sender's.
    pub(super) side: Side,
    pub(super) row: Row,
}

/// A [`Rung`] that has not been put into words yet.
#[derive(Clone, Copy)]
pub(super) struct Place {
    step: u32,
    side: Side,
}

#[derive(Default)]
pub(super) struct Ladder {
    pub(super) title: String,
    /// The column headings for the two sides. `None` for a process's own ladder.
    pub(super) heads: Option<[String; 2]>,
    pub(super) places: Vec<Place>,
}

/// A trace that is ready to be drawn.
pub struct Diagram {
    pub(super) header: Header,
    pub(super) steps: Steps,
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
    connections: &'a Connections,
    ladders: Vec<Ladder>,
    processes: BTreeMap<u32, Ladder>,
    names: HashMap<u32, String>,
    hosts: HashMap<u32, HostName>,
    /// The ids of each process that are in a connection and not yet destroyed.
    open: HashMap<u32, BTreeMap<Object, Endpoint>>,
}

impl Diagram {
    /// It never holds more than one whole record.
    pub fn read(input: impl BufRead) -> Result<Self, ReadError> {
        let (mut reader, mut steps) = (Reader::new(input)?, Steps::default());
        while let Some(record) = reader.next_record()? {
            steps.add(&record);
        }
        Ok(Self::new(reader.header, steps, reader.torn))
    }

    pub fn of(trace: &Trace) -> Self {
        let mut steps = Steps::default();
        trace.records.iter().for_each(|record| steps.add(record));
        Self::new(trace.header.clone(), steps, trace.torn)
    }

    fn new(header: Header, mut steps: Steps, is_torn: bool) -> Self {
        steps.connections.finish();
        let ladder = |(index, addresses): (usize, &Option<[std::net::SocketAddr; 2]>)| Ladder {
            title: match addresses {
                Some([from, to]) => format!("Connection {}: {from} to {to}", index + 1),
                None => format!("Connection {}", index + 1),
            },
            heads: Some(["(not traced)", "(no id)"].map(String::from)),
            places: Vec::new(),
        };
        let mut builder = DiagramBuilder {
            ladders: steps.connections.addresses.iter().enumerate().map(ladder).collect(),
            connections: &steps.connections,
            processes: BTreeMap::new(),
            names: HashMap::new(),
            hosts: HashMap::new(),
            open: HashMap::new(),
        };
        (0..).zip(&steps.all).for_each(|(number, step)| builder.add(number, step));

        let count = |is: fn(&Entry) -> bool| steps.rare().filter(|entry| is(entry)).count();
        let mut notes = vec![format!(
            "{}, {}, {}.",
            counted(builder.ladders.len(), "connection"),
            counted(count(|entry| matches!(entry, Entry::Fault { .. })), "fault"),
            counted(count(|entry| matches!(entry, Entry::Finding(_))), "finding"),
        )];
        for entry in steps.rare() {
            if let Entry::Repeated(repeated) = entry {
                notes.push(repeated.to_string());
            }
            if let Entry::End { ending: how, unfired } = entry {
                notes.push(ending(how));
                notes.extend(unfired.iter().map(|rule| format!("The rule '{rule}' never fired.")));
            }
        }
        if is_torn {
            notes.push("The trace's last record was cut short.".to_owned());
        }
        let mut ladders = builder.ladders;
        ladders.extend(builder.processes.into_values());
        Self { header, steps, ladders, notes }
    }

    pub(super) fn rung(&self, ladder: &Ladder, Place { step, side }: Place) -> Rung {
        let Step { time, index, object, ref kind, .. } = self.steps.all[step as usize];
        let mut row = match kind {
            Kind::Message => Row::message(&self.steps.connections.transmissions[index as usize]),
            _ => Row::clone(&self.steps.rows[index as usize]),
        };
        let names_object = ladder.heads.is_none() && row.category != Category::Finding;
        if let Some(object) = object.filter(|_| names_object) {
            row.text = format!("{object}: {}", row.text);
        }
        Rung { time: time.saturating_sub(self.header.start), side, row }
    }

    pub(super) fn rungs(&self, ladder: &Ladder) -> impl Iterator<Item = Rung> {
        ladder.places.iter().map(|place| self.rung(ladder, *place))
    }

    /// Where in the ladder something went wrong for the last time.
    pub(super) fn last_trouble(&self, ladder: &Ladder) -> Option<usize> {
        ladder.places.iter().rposition(|place| {
            let Step { index, ref kind, .. } = self.steps.all[place.step as usize];
            match kind {
                Kind::Message => {
                    self.steps.connections.transmissions[index as usize].way == Way::Dropped
                }
                _ => self.steps.rows[index as usize].trouble,
            }
        })
    }
}

impl DiagramBuilder<'_> {
    fn add(&mut self, number: u32, step: &Step) {
        let (pid, object, on) = (step.pid, step.object, |side| Place { step: number, side });
        if matches!(step.kind, Kind::Message) {
            let from = self.connections.transmissions[step.index as usize].from;
            return self.ladders[from.connection].places.push(on(from.side));
        }
        match step.rare() {
            Some(Entry::Process { command, host }) => {
                self.names.insert(pid, process_name(program_name(command), pid, *host));
                self.hosts.extend(host.map(|host| (pid, host)));
                let place = host.map(|host| format!(" on {host}")).unwrap_or_default();
                self.processes.entry(pid).or_default().title =
                    format!("Process {pid}{place}: {}", command.join(" "));
            }
            Some(Entry::ClusterChanged { change, .. }) => {
                self.processes.entry(pid).or_default().title = "The cluster".into();
                self.add_to_connections(*change, number);
            }
            _ => {}
        }
        if step.index == NO_ROW {
            return;
        }
        let end = match (object, step.rare()) {
            (Some(object), _) => self.connections.objects.get(&(pid, object)).copied(),
            (None, Some(Entry::Fault { local, remote, .. })) => {
                self.connections.place(*local, *remote)
            }
            _ => None,
        };
        let ends = match (object, end) {
            (Some(object), Some(end)) => {
                self.track(step, object, end);
                vec![end]
            }
            (None, Some(end)) => vec![end],
            // A row about a whole process is shown in each connection that it has open.
            (None, _) => {
                self.open.get(&pid).into_iter().flat_map(BTreeMap::values).copied().collect()
            }
            _ => Vec::new(),
        };
        ends.iter().for_each(|end| self.ladders[end.connection].places.push(on(end.side)));
        if end.is_none() {
            self.processes.entry(pid).or_default().places.push(on(Side::Active));
        }
        if matches!(step.kind, Kind::Gone) {
            self.open.remove(&pid);
        }
    }

    /// Shows a change of the cluster in each open connection between the hosts that it concerns.
    fn add_to_connections(&mut self, change: Change, step: u32) {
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
                self.ladders[connection].places.push(Place { step, side });
            }
        }
    }

    fn track(&mut self, step: &Step, object: Object, end: Endpoint) {
        let open = self.open.entry(step.pid).or_default();
        match step.kind {
            Kind::IdCreated => {
                open.insert(object, end);
                let name = self.names.get(&step.pid).map_or("?", String::as_str);
                if let Some(heads) = &mut self.ladders[end.connection].heads {
                    heads[end.side as usize] = format!("{name} {object}");
                }
            }
            Kind::Destroyed => drop(open.remove(&object)),
            _ => {}
        }
    }
}
