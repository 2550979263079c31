//! A trace in little memory: of each record, only what the ladders need.

use std::collections::HashMap;
use std::rc::Rc;

use softcm_lab::trace::{Entry, Micros, Object, ObjectKind, Record};

use super::rows::Row;
use super::sides::Connections;

pub(super) struct Step {
    pub(super) time: Micros,
    pub(super) pid: u32,
    /// The index of its row, or for a message that of its transmission.
    pub(super) index: u32,
    pub(super) object: Option<Object>,
    pub(super) kind: Kind,
}

/// What decides the ladders that a step belongs in, besides its object.
pub(super) enum Kind {
    Plain,
    Message,
    IdCreated,
    Destroyed,
    Gone,
    Rare(Box<Entry>),
}

#[derive(Default)]
pub(super) struct Steps {
    pub(super) all: Vec<Step>,
    /// Most rows recur, so each is kept once.
    pub(super) rows: Vec<Rc<Row>>,
    row_indices: HashMap<Rc<Row>, u32>,
    pub(super) connections: Connections,
}

impl Steps {
    pub(super) fn add(&mut self, record: &Record) {
        let Record { time, pid, ref entry, .. } = *record;
        if let Some(index) = self.connections.add(record) {
            return self.all.push(Step { time, pid, index, object: None, kind: Kind::Message });
        }
        let row = Row::of(entry);
        let kind = match entry {
            Entry::Process { .. }
            | Entry::ClusterChanged { .. }
            | Entry::Fault { .. }
            | Entry::Finding(_)
            | Entry::Note(_)
            | Entry::Repeated(_)
            | Entry::End { .. } => Kind::Rare(Box::new(entry.clone())),
            _ if row.is_none() => return,
            Entry::Created { object, .. } if object.kind == ObjectKind::Id => Kind::IdCreated,
            Entry::Destroyed { .. } => Kind::Destroyed,
            Entry::Gone => Kind::Gone,
            _ => Kind::Plain,
        };
        let (index, object) =
            row.map_or((NO_ROW, None), |(row, object)| (self.index_of(row), object));
        self.all.push(Step { time, pid, index, object, kind });
    }

    fn index_of(&mut self, row: Row) -> u32 {
        *self.row_indices.entry(Rc::new(row)).or_insert_with_key(|row| {
            self.rows.push(row.clone());
            self.rows.len() as u32 - 1
        })
    }

    /// The entries that are kept whole, such as findings and notes.
    pub(super) fn rare(&self) -> impl Iterator<Item = &Entry> {
        self.all.iter().filter_map(Step::rare)
    }
}

/// The index of a step that is not drawn.
pub(super) const NO_ROW: u32 = u32::MAX;

impl Step {
    pub(super) fn rare(&self) -> Option<&Entry> {
        match &self.kind {
            Kind::Rare(entry) => Some(entry),
            _ => None,
        }
    }
}
