//! Races every pair, or every three, of a table of operations.

use std::collections::BTreeSet;
use std::fmt::Debug;

use softcm_sync::Arc;

use crate::model::{Search, spawn};

/// Something that one thread does to a scene `S`. It asserts what must hold when it returns.
pub(crate) struct Operation<S: 'static> {
    name: &'static str,
    is_one_step: bool,
    /// Gives what the caller was told.
    act: fn(&Arc<S>) -> String,
}

impl<S> Operation<S> {
    /// An operation that takes effect at one moment. A race among such operations must end as one
    /// of their serial orders does.
    pub(crate) const fn one_step(name: &'static str, act: fn(&Arc<S>) -> String) -> Self {
        Self { name, is_one_step: true, act }
    }

    /// An operation that others may see half done.
    pub(crate) const fn in_steps(name: &'static str, act: fn(&Arc<S>) -> String) -> Self {
        Self { name, is_one_step: false, act }
    }
}

pub(crate) fn answer(told: impl Debug) -> String {
    format!("{told:?}")
}

/// The objects that operations race on.
pub(crate) trait Scene: Send + Sync + Sized + 'static {
    /// Where they stand when the race begins.
    type Start: Copy + Debug + Send + Sync;

    fn set_up(start: Self::Start) -> Arc<Self>;

    /// Asserts what must hold after any race, and takes everything down. Gives what was left.
    fn finish(&self) -> String;
}

/// Each operation's answer, and then what was left.
type Outcome = Vec<String>;

impl Search {
    /// Races every choice of `threads` operations, with repetition, each on a thread of its own.
    pub(crate) fn race_every<S: Scene>(
        &mut self,
        threads: usize,
        start: S::Start,
        tables: &[&'static [Operation<S>]],
    ) {
        let operations: Vec<_> = tables.iter().copied().flatten().collect();
        for choice in tuples(threads, operations.len()).filter(|choice| choice.is_sorted()) {
            self.race_these(start, choice.into_iter().map(|index| operations[index]).collect());
        }
    }

    pub(crate) fn race_these<S: Scene>(
        &mut self,
        start: S::Start,
        operations: Vec<&'static Operation<S>>,
    ) {
        let names: Vec<_> = operations.iter().map(|operation| operation.name).collect();
        let racing = operations.clone();
        let raced = self.race((start, names), move || at_once(start, &racing));
        if !operations.iter().all(|operation| operation.is_one_step) {
            return;
        }
        let mut serial = BTreeSet::new();
        let count = operations.len();
        for order in tuples(count, count).filter(|order| (0..count).all(|n| order.contains(&n))) {
            let operations = operations.clone();
            serial.extend(self.outcomes(move || in_order(start, &operations, &order)).1);
        }
        if let Some(strange) = raced.difference(&serial).next() {
            panic!("no serial order gives {strange:?}; they give {serial:?}");
        }
    }
}

/// Every list of `length` numbers below `limit`.
pub(crate) fn tuples(length: usize, limit: usize) -> impl Iterator<Item = Vec<usize>> {
    let digits = move |n: usize| (0..length as u32).map(move |place| n / limit.pow(place) % limit);
    (0..limit.pow(length as u32)).map(move |n| digits(n).collect())
}

fn at_once<S: Scene>(start: S::Start, operations: &[&Operation<S>]) -> Outcome {
    let scene = S::set_up(start);
    let others: Vec<_> = operations[1..].iter().map(|other| spawn(&scene, other.act)).collect();
    let mut outcome = vec![(operations[0].act)(&scene)];
    outcome.extend(others.into_iter().map(|actor| actor.join()));
    outcome.push(scene.finish());
    outcome
}

fn in_order<S: Scene>(start: S::Start, operations: &[&Operation<S>], order: &[usize]) -> Outcome {
    let (scene, mut outcome) = (S::set_up(start), vec![String::new(); operations.len()]);
    for &index in order {
        outcome[index] = (operations[index].act)(&scene);
    }
    outcome.push(scene.finish());
    outcome
}
