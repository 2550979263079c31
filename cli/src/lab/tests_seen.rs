//! Which test each process of a run is in, and the run's results by test as JUnit XML.

use std::collections::HashMap;

use softcm_lab::trace::{Entry, Record};
use softcm_report::junit::{Standing, report, test_case};

const CLASS: &str = "softcm.run";
/// The test case for the run as a whole, which also takes the bugs that belong to no test.
const WHOLE_RUN: &str = "the whole run";

/// A test's position in [`TestsSeen::names`].
type Test = usize;

/// A test is one of pytest's, or the time from one mark to the next.
#[derive(Default)]
pub(super) struct TestsSeen {
    names: Vec<String>,
    positions: HashMap<String, Test>,
    mark: Option<Test>,
    pytest: HashMap<u32, Test>,
    /// The test in which each process last did anything. Its leak or its hang comes to light later.
    latest: HashMap<u32, Test>,
    bugs: HashMap<Option<Test>, Vec<Account>>,
}

/// A bug, or the end of the run, as JUnit has it.
pub(super) struct Account {
    pub(super) standing: Standing,
    /// Its first line is the message.
    pub(super) text: String,
}

impl TestsSeen {
    pub(super) fn follow(&mut self, Record { pid, tid, entry, .. }: &Record) {
        match entry {
            Entry::Mark { name } => return self.mark = Some(self.named(name)),
            Entry::Test { name: Some(name) } => {
                let test = self.named(name);
                self.pytest.insert(*pid, test);
            }
            Entry::Test { name: None } | Entry::Process { .. } => drop(self.pytest.remove(pid)),
            // The supervisor's own records, and its questions, are not the process's doing.
            _ if *tid == 0 || *entry == Entry::Standing => return,
            _ => {}
        }
        match self.pytest.get(pid).copied().or(self.mark) {
            Some(test) => self.latest.insert(*pid, test),
            None => self.latest.remove(pid),
        };
    }

    fn named(&mut self, name: &str) -> Test {
        *self.positions.entry(name.to_owned()).or_insert_with(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }

    pub(super) fn of(&self, pid: u32) -> Option<&str> {
        Some(&self.names[*self.latest.get(&pid)?])
    }

    pub(super) fn charge(&mut self, pid: u32, bug: Account) {
        self.bugs.entry(self.latest.get(&pid).copied()).or_default().push(bug);
    }

    pub(super) fn junit(&self, end: &Account) -> String {
        let case = |test: Option<Test>| {
            let bugs = self.bugs.get(&test).into_iter().flatten();
            let accounts: Vec<_> = bugs.chain(test.is_none().then_some(end)).collect();
            // Of several that are as bad, the first.
            let worst = accounts.iter().min_by_key(|it| std::cmp::Reverse(it.standing.rank()));
            let standing = worst.map_or(Standing::Passed, |it| it.standing.clone());
            let message = worst.and_then(|it| it.text.lines().next()).unwrap_or("no finding");
            let text: Vec<_> = accounts.iter().map(|it| &*it.text).collect();
            let name = test.map_or(WHOLE_RUN, |test| &self.names[test]);
            test_case(CLASS, name, standing, message, &text.join("\n"))
        };
        report("softcm run", (0..self.names.len()).map(Some).chain([None]).map(case))
    }
}
