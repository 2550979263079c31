//! Changes a run from inside it: what `softcm fault` and `softcm mark` do.

use crate::{Session, now, pid_namespace};
use rustix::fs::{FlockOperation, flock};
use softcm_lab::cluster::Plan;
use softcm_lab::fault::{Counters, Rule};
use softcm_lab::trace::{Entry, Record};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// The marks that have been made, one a line. Whoever adds a rule or a mark holds a lock on it.
const MARKS: &str = "marks";

pub struct Control(Session);

impl Control {
    pub fn open(session: &Path) -> io::Result<Self> {
        Session::open(session).map(Self)
    }

    pub fn is_running(&self) -> bool {
        self.0.has_reader()
    }

    /// The rules that have not been cleared, in order.
    pub fn rules(&self) -> impl Iterator<Item = (Rule, &Counters)> {
        let visible = self.0.rules().skip(self.0.settings.sweep_rules);
        visible.filter(|(_, counters)| !counters.tally().is_cleared)
    }

    /// A rule whose mark has been made already counts from now.
    pub fn add(&self, rule: &Rule) -> io::Result<()> {
        let marks = self.lock_marks()?;
        let position = self.0.rule_epoch();
        self.0.add_rule(rule)?;
        if io::read_to_string(&marks)?.lines().any(|mark| Some(mark) == rule.scope.after.as_deref())
        {
            self.0.counters()[position].mark();
        }
        Ok(())
    }

    /// `name` must be one line.
    pub fn mark(&self, name: &str) -> io::Result<()> {
        let mut marks = self.lock_marks()?;
        marks.write_all(format!("{name}\n").as_bytes())?;
        self.record(Entry::Mark { name: name.to_owned() });
        let is_named = |mark: &Option<String>| mark.as_deref() == Some(name);
        for (_, counters) in self.0.rules().filter(|(rule, _)| is_named(&rule.scope.after)) {
            counters.mark();
        }
        if is_named(&self.0.settings.survey_after) {
            self.0.begin_survey();
        }
        Ok(())
    }

    /// Adds to the journal, if the run has one.
    pub fn record(&self, entry: Entry) {
        if self.0.settings.records {
            let (time, pid, namespace, stack) =
                (now(), std::process::id(), pid_namespace(), Vec::new());
            self.0.append(&Record { time, pid, namespace, tid: pid, entry, stack }.to_line());
        }
    }

    pub fn cluster(&self) -> Option<&Plan> {
        self.0.settings.cluster.as_ref()
    }

    fn lock_marks(&self) -> io::Result<File> {
        let path = self.0.folder.path().join(MARKS);
        let marks = File::options().read(true).append(true).create(true).open(path)?;
        flock(&marks, FlockOperation::LockExclusive)?;
        Ok(marks)
    }
}
