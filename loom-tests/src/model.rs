//! What a model is, and how one is run.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::LazyLock;

use softcm_sync::thread;

use crate::watching::Unseen;

/// Which way a race went. A model panics if it went a way that is not allowed.
pub(crate) type Ending = &'static str;

/// The case of a table that is being run, for the report of a failure.
pub(crate) static CASE: LazyLock<Unseen<String>> = LazyLock::new(Unseen::default);

pub(crate) struct Model {
    pub(crate) name: &'static str,
    /// How many preemptions a full run allows in one execution; `None` for any number.
    pub(crate) bound: Option<usize>,
    /// The same for a quick run. The mutants must be caught at this bound.
    pub(crate) quick_bound: usize,
    body: Body,
}

enum Body {
    /// Loom must reach all the `endings`, or the model has stopped racing.
    Race { endings: usize, run: fn() -> Ending },
    /// Many races, which the function gives to the search one by one.
    Table(fn(&mut Search)),
}

/// Runs races, and counts.
pub(crate) struct Search {
    bound: Option<usize>,
    /// How often to run each race on real threads.
    repeats: u32,
    pub(crate) races: u64,
    pub(crate) executions: u64,
}

impl Model {
    pub(crate) const fn new(name: &'static str, endings: usize, run: fn() -> Ending) -> Self {
        Self { name, bound: None, quick_bound: 3, body: Body::Race { endings, run } }
    }

    pub(crate) const fn table(name: &'static str, races: fn(&mut Search)) -> Self {
        Self { name, bound: None, quick_bound: 3, body: Body::Table(races) }
    }

    /// A quick run then allows one fewer.
    pub(crate) const fn bounded(self, preemptions: usize) -> Self {
        Self { bound: Some(preemptions), quick_bound: preemptions - 1, ..self }
    }

    pub(crate) const fn quick(self, preemptions: usize) -> Self {
        Self { quick_bound: preemptions, ..self }
    }

    pub(crate) fn check(&self, bound: Option<usize>) -> Search {
        let mut search = Search { bound, repeats: 1, races: 0, executions: 0 };
        match self.body {
            Body::Race { endings, run } => {
                search.repeats = 200;
                let reached = search.race("", run);
                // Real threads reach only some.
                let fewest = if cfg!(loom) { endings } else { 1 };
                assert!((fewest..=endings).contains(&reached.len()), "it ended in {reached:?}");
            }
            Body::Table(races) => races(&mut search),
        }
        search
    }
}

impl Search {
    /// Runs one race in every interleaving, and gives all that it returned.
    pub(crate) fn race<T: Ord + Send + 'static>(
        &mut self,
        case: impl Debug,
        run: impl Fn() -> T + Send + Sync + 'static,
    ) -> BTreeSet<T> {
        CASE.with(|current| *current = format!("{case:?}").replace('"', ""));
        let (executions, outcomes) = self.outcomes(run);
        self.races += 1;
        self.executions += executions;
        outcomes
    }

    /// As [`race`](Self::race), without counting. Loom's locks exist only inside a search.
    pub(crate) fn outcomes<T: Ord + Send + 'static>(
        &self,
        run: impl Fn() -> T + Send + Sync + 'static,
    ) -> (u64, BTreeSet<T>) {
        let tally = Unseen::<(u64, BTreeSet<T>)>::default();
        let counted = tally.clone();
        self.explore(move || {
            let outcome = run();
            counted.with(|(executions, outcomes)| {
                *executions += 1;
                outcomes.insert(outcome);
            });
        });
        tally.with(std::mem::take)
    }

    #[cfg(loom)]
    fn explore(&self, execution: impl Fn() + Send + Sync + 'static) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = self.bound;
        builder.max_branches = 2000;
        // The environment must not cut a search short.
        (builder.max_duration, builder.max_permutations) = (None, None);
        builder.check(execution);
    }

    #[cfg(not(loom))]
    fn explore(&self, execution: impl Fn()) {
        let _only_for_loom = self.bound;
        (0..self.repeats).for_each(|_| execution());
    }
}

/// One racing thread.
#[must_use]
pub(crate) struct Actor<T>(thread::JoinHandle<T>);

/// Starts `act` on a thread with its own clone of `shared`.
pub(crate) fn spawn<S: Clone + Send + 'static, T: Send + 'static>(
    shared: &S,
    act: impl FnOnce(&S) -> T + Send + 'static,
) -> Actor<T> {
    let shared = shared.clone();
    Actor(thread::spawn(move || act(&shared)))
}

impl<T> Actor<T> {
    pub(crate) fn join(self) -> T {
        self.0.join().expect("an actor panicked")
    }
}
