//! Counts like notes, so that each is shown once.

use std::collections::HashMap;

use softcm_lab::trace::{Note, Repeated, Topic};

/// Notes are alike if one program meets one problem at one place. Numbers and names of objects
/// differ between them, but the fix does not.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Likeness {
    topic: Topic,
    program: String,
    place: Vec<(String, u64)>,
    fix: String,
}

#[derive(Debug)]
struct Group {
    /// Its count is of the occurrences that have no counter.
    first: Repeated,
    counters: Vec<u32>,
}

#[derive(Debug, Default)]
pub(super) struct Repeats {
    positions: HashMap<Likeness, usize>,
    groups: Vec<Group>,
}

impl Repeats {
    /// Returns whether the note is the first of its like.
    pub(super) fn add(&mut self, program: &str, note: &Note, counter: Option<u32>) -> bool {
        let frames = note.backtraces.first().into_iter().flat_map(|at| &at.frames);
        let likeness = Likeness {
            topic: note.topic,
            program: program.to_owned(),
            place: frames.map(|frame| (frame.module.clone(), frame.offset)).collect(),
            fix: note.fix.replace(|c: char| c.is_ascii_digit(), ""),
        };
        let position = *self.positions.entry(likeness).or_insert(self.groups.len());
        let is_new = position == self.groups.len();
        if is_new {
            let (process, summary) = (note.process.clone(), note.summary.clone());
            let first = Repeated { topic: note.topic, process, summary, count: 0 };
            self.groups.push(Group { first, counters: Vec::new() });
        }
        let group = &mut self.groups[position];
        group.counters.extend(counter);
        group.first.count += u64::from(counter.is_none());
        is_new
    }

    pub(super) fn totals(&self, counted: impl Fn(u32) -> u64) -> Vec<Repeated> {
        let total = |Group { first, counters }: &Group| Repeated {
            count: first.count + counters.iter().map(|counter| counted(*counter)).sum::<u64>(),
            ..first.clone()
        };
        self.groups.iter().map(total).filter(|repeated| repeated.count > 1).collect()
    }
}
