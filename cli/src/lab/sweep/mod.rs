//! `softcm sweep`: runs a command once for each fault that it can meet.

mod flags;
mod history;
mod runner;

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use softcm_lab::text::{counted, printable};
use softcm_lab::trace::{Entry, Trace};
use softcm_report::known::Signature;
use softcm_report::sweep::{self, Case, Pattern, Planned, ended_well};

pub(crate) use flags::Sweep;
use runner::{PROTOCOL_TIMEOUTS, Runner, shell_words};

use crate::card::Chosen;
use crate::exit::{Exit, print, say};

/// The least time-out that is chosen by itself, and how many clean runs fit in it otherwise.
const LEAST_TIMEOUT: Duration = Duration::from_secs(10);
const CLEAN_RUNS_IN_TIMEOUT: u32 = 5;
const CLEAN_ATTEMPTS: usize = 5;

impl Sweep {
    pub(crate) fn run(&self) -> Result<Exit> {
        // A bad path is better found now than after the last run.
        self.junit.iter().try_for_each(|path| write(path, &sweep::junit(&[], &[])))?;
        let mut runner = Runner::new(self)?;
        let page = self.html.clone().unwrap_or_else(|| runner.folder.join("index.html"));
        (!self.list).then(|| write(&page, "")).transpose()?;

        let (mut cases, trace) = clean_runs(&runner)?;
        let plan = self.plan(&runner, &cases, &trace);
        if !plan.as_ref().is_ok_and(|plan| !plan.is_empty()) {
            // The command must be mended, and then there is nothing to resume.
            runner.history.clear()?;
        }
        let plan = plan?;
        let chosen = if plan.is_empty() { Vec::new() } else { self.choose(&plan)? };
        let in_order = match self.budget {
            Some(_) => sweep::most_novel_first(chosen.clone()),
            None => chosen.clone(),
        };
        if self.list {
            if self.out.is_none() {
                // Nobody has been told of the temporary folder.
                let _ = fs::remove_dir_all(&runner.folder);
            }
            return print(rules(&in_order).as_bytes()).map(|()| Exit::SUCCESS);
        }

        let clean = &cases[cases.len() - 1];
        let ample = Duration::from_secs((clean.duration * CLEAN_RUNS_IN_TIMEOUT).as_secs() + 1);
        let ample = ample.max(LEAST_TIMEOUT) + PROTOCOL_TIMEOUTS / self.time_scale;
        runner.timeout = self.timeout.unwrap_or(ample);
        runner.judge.learn_from_clean_run(&trace);
        let of_all =
            if chosen.len() < plan.len() { format!(" of {}", plan.len()) } else { String::new() };
        say(&format!(
            "without faults: {} in {:.2?}. {}{of_all} to try; traces and output go to {}",
            clean.outcome.verdict,
            clean.duration,
            counted(chosen.len(), "fault"),
            runner.folder.display()
        ));

        let (tried, left) = runner.all(&in_order, cases.len())?;
        let is_whole = tried.len() == plan.len() && self.after.is_none();
        cases.extend(tried);
        self.junit.iter().try_for_each(|path| write(path, &sweep::junit(&cases, &left)))?;
        write(&page, &sweep::page(&shell_words(&self.command), &chosen, &cases))?;
        print(sweep::table(&cases, self.known.are_given()).as_bytes())?;
        tell_what_is_left(&runner, &chosen, &left)?;
        if let Some(baseline) = runner.baseline.and_then(|baseline| baseline.into_inner().ok()) {
            let tried = || cases.iter().filter_map(|case| case.rule.as_ref());
            baseline.finish(|entry: &Signature| {
                is_whole || entry.rule.as_ref().is_some_and(|rule| tried().any(|it| it == rule))
            })?;
        }
        say(&format!("the results are on the page {}", page.display()));
        Ok(Exit::Status(cases.iter().any(|case| case.outcome.verdict.is_bad()).into()))
    }

    /// Every fault that the last of the `clean` runs leads to. There is none if that run has shown
    /// a bug and could not go on, which is a result. Any other lack of faults is an error.
    fn plan(&self, runner: &Runner<'_>, clean: &[Case], trace: &Trace) -> Result<Vec<Planned>> {
        let plan = if ended_well(trace) { runner.plan(trace) } else { Vec::new() };
        let (number, last) = (clean.len() - 1, &clean[clean.len() - 1].outcome);
        if plan.is_empty() && last.verdict.is_bad() && !self.list {
            return Ok(plan);
        }
        let has = |is: &dyn Fn(&Entry) -> bool| trace.records.iter().any(|it| is(&it.entry));
        let unfired = trace.records.iter().find_map(|record| match &record.entry {
            Entry::End { unfired, .. } => unfired.first(),
            _ => None,
        });
        ensure!(
            ended_well(trace) && unfired.is_none(),
            "the command fails with no fault ({}):\n{}",
            printable(
                &unfired.map_or(last.headline.clone(), |rule| format!("'{rule}' never fired"))
            ),
            runner.last_words(number)
        );
        let lack = match &self.after {
            _ if has(&|entry| *entry == Entry::NoWork) => "completed no work request".to_owned(),
            _ if !plan.is_empty() => return Ok(plan),
            Some(mark) if has(&|entry| matches!(entry, Entry::Mark { name } if name == mark)) => {
                format!("used no RDMA after the mark '{mark}'")
            }
            Some(mark) => format!("never ran `softcm mark {mark}`"),
            None => "used no RDMA".to_owned(),
        };
        let log = runner.file(number, "log");
        bail!("the command {lack}, so there is nothing to try; its output is in {}", log.display())
    }

    fn choose(&self, plan: &[Planned]) -> Result<Vec<Planned>> {
        let idle = |patterns: &[Pattern]| {
            let is_idle = |pattern: &&Pattern| !plan.iter().any(|it| pattern.matches(&it.rule));
            let pattern = printable(&patterns.iter().find(is_idle)?.to_string());
            Some(format!("'{pattern}' matches no fault of the plan, which --list prints"))
        };
        // A misspelt pattern must not pass for a test.
        for (flag, patterns) in [("--only", &self.only), ("--must-pass", &self.must_pass)] {
            idle(patterns)
                .map_or(Ok(()), |complaint| Err(anyhow::anyhow!("{flag} {complaint}")))?;
        }
        idle(&self.skip).inspect(|complaint| say(&format!("warning: --skip {complaint}")));

        let any = |patterns: &[Pattern], it: &Planned| patterns.iter().any(|p| p.matches(&it.rule));
        let mut chosen = plan.to_vec();
        chosen.retain(|it| (self.only.is_empty() || any(&self.only, it)) && !any(&self.skip, it));
        ensure!(!chosen.is_empty(), "--skip leaves no fault to try");
        chosen.retain(|it| self.shard.is_none_or(|shard| shard.has(&it.rule)));
        Ok(chosen)
    }
}

/// The runs without faults, and the trace of the last. A race can crash such a run. That is a
/// result, and need not end the sweep.
fn clean_runs(runner: &Runner<'_>) -> Result<(Vec<Case>, Trace)> {
    let mut cases = Vec::new();
    loop {
        let made = runner.make(cases.len(), None)?;
        let (made, trace) = made.context("the budget ran out in the run without faults")?;
        let case = runner.judge(cases.len(), None, made, &trace)?;
        let has_crashed = trace.records.iter().any(|it| matches!(it.entry, Entry::Crash { .. }));
        let headline = printable(&case.outcome.headline);
        cases.push(case);
        if !has_crashed || ended_well(&trace) || cases.len() == CLEAN_ATTEMPTS {
            return Ok((cases, trace));
        }
        say(&format!("without faults: {headline}; trying again"));
    }
}

fn tell_what_is_left(runner: &Runner<'_>, chosen: &[Planned], left: &[Planned]) -> Result<()> {
    let path = runner.folder.join("left.txt");
    if left.is_empty() {
        // An earlier sweep may have written it.
        let _ = fs::remove_file(path);
        return Ok(());
    }
    write(&path, &rules(left))?;
    let mut flags = vec!["--resume".into(), "--out".into(), runner.folder.clone().into()];
    flags.extend(runner.card.iter().flat_map(Chosen::flags));
    let (coverage, flags) = (sweep::coverage(chosen, left), shell_words(&flags));
    let advice = format!("{} lists them. To try them, sweep again with {flags}", path.display());
    print(format!("\n{coverage}{}\n", printable(&advice)).as_bytes())
}

fn rules(faults: &[Planned]) -> String {
    faults.iter().map(|planned| printable(&planned.rule.to_string()) + "\n").collect()
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}
