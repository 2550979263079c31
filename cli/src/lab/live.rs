//! `softcm fault` and `softcm mark`, by which a test steers the run that it is in.

use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use softcm_fabric::{Folder, announce};
use softcm_lab::fault::{Counters, Rule, Selector};
use softcm_lab::text::printable;
use softcm_lab_agent::{Control, inherited_session};

use super::options::{check_rules, check_rules_for_system, seconds};
use crate::exit::{Exit, print};
use crate::runtime::Fabric;
use crate::system::Verbs;

/// How long processes get to take a new rule in. A stopped one does so when it is continued.
const PATIENCE: Duration = Duration::from_millis(250);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_MARK_LEN: usize = 200;
const NO_LAB: &str =
    "this works only inside `softcm run --lab`, or a run with another of the failure lab's flags";

/// Change the fault rules of the run that this command is in
#[derive(clap::Args)]
#[command(after_help = FAULT_EXAMPLES)]
pub(crate) struct Fault {
    #[command(subcommand)]
    action: Action,
}

const FAULT_EXAMPLES: &str = "\
Examples:
  softcm fault add 'wc=RETRY_EXC_ERR:write@1 on softcm0'
  softcm fault wait
  softcm fault list
  softcm fault clear

These work inside `softcm run --lab`, and inside a run with any other flag of the failure lab.";

#[derive(clap::Subcommand)]
enum Action {
    /// Add rules, whose occurrences are counted from now
    Add {
        /// ACTION:POINT[@N][ host NAME][ on DEVICE][ port N][ after MARK][ in PROCESS]
        #[arg(required = true, value_name = "RULE")]
        rules: Vec<Rule>,
    },
    /// Print each rule, how often its point has occurred and how often it has fired, between tabs
    List,
    /// Wait until each rule has fired
    Wait {
        /// [default: every rule]
        #[arg(value_name = "RULE")]
        rules: Vec<Rule>,
        /// Give up after this long, with status 125
        #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "60")]
        timeout: Duration,
    },
    /// Withdraw rules. One that has not fired then no longer fails the run
    Clear {
        /// [default: every rule]
        #[arg(value_name = "RULE")]
        rules: Vec<Rule>,
    },
}

impl Fault {
    pub(crate) fn run(self) -> Result<Exit> {
        let control = control()?.context(NO_LAB)?;
        match &self.action {
            Action::Add { rules } => add(&control, rules)?,
            Action::List => print(control.rules().map(listed).collect::<String>().as_bytes())?,
            Action::Wait { rules, timeout } => wait(&control, rules, *timeout)?,
            Action::Clear { rules } => {
                named(&control, rules)?.iter().for_each(|(_, counters)| counters.clear());
            }
        }
        Ok(Exit::SUCCESS)
    }
}

/// `None` outside a run with the lab.
fn control() -> Result<Option<Control>> {
    let control = inherited_session().map(Control::open).transpose();
    control.context("cannot reach the enclosing run, which may have ended")
}

fn add(control: &Control, rules: &[Rule]) -> Result<()> {
    ensure!(
        !rules.iter().any(|rule| rule.process.as_ref().is_some_and(Selector::has_ordinal)),
        "only a rule that the run starts with can name a process by #K; give it there, with 'after MARK'"
    );
    check_rules(rules, control.cluster())?;
    if Fabric::shared(None)?.verbs() == Verbs::System {
        check_rules_for_system(rules)?;
    }
    rules.iter().try_for_each(|rule| control.add(rule)).context("cannot add the rule")?;
    // A message is counted at its receiver only if that process knows the rule.
    for fabric in Fabric::shared(None)?.whole_cluster() {
        announce(fabric.registry(), PATIENCE);
    }
    Ok(())
}

fn listed((rule, counters): (Rule, &Counters)) -> String {
    let tally = counters.tally();
    format!("{}\t{}\t{}\n", printable(&rule.to_string()), tally.occurrences, tally.fired)
}

/// The run's rules that are among `wanted`, or all of them if that is empty.
fn named<'a>(control: &'a Control, wanted: &[Rule]) -> Result<Vec<(Rule, &'a Counters)>> {
    let is_wanted = |rule: &Rule| wanted.is_empty() || wanted.contains(rule);
    let found: Vec<_> = control.rules().filter(|(rule, _)| is_wanted(rule)).collect();
    match wanted.iter().find(|rule| found.iter().all(|(given, _)| given != *rule)) {
        Some(rule) => bail!("the run has no rule '{}'", printable(&rule.to_string())),
        None => Ok(found),
    }
}

fn wait(control: &Control, wanted: &[Rule], timeout: Duration) -> Result<()> {
    let (rules, began) = (named(control, wanted)?, Instant::now());
    ensure!(!rules.is_empty(), "the run has no rule to wait for");
    for (rule, counters) in rules {
        while let Some(reason) = rule.why_unfired(counters.tally()) {
            let is_hopeless = counters.tally().is_cleared || !control.is_running();
            if is_hopeless || began.elapsed() >= timeout {
                bail!(printable(&format!("the rule '{rule}' has not fired: {reason}")));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    Ok(())
}

/// Name the phase that a test now enters, for fault rules, sweeps and findings
#[derive(clap::Args)]
#[command(after_help = MARK_EXAMPLES)]
pub(crate) struct Mark {
    /// Any line of text. A rule can count only from a name that is one word
    name: MarkName,
}

const MARK_EXAMPLES: &str = "\
Examples:
  softcm mark steady                                                  In the test
  softcm run --private --fault 'kill:send@1 after steady' ./test.sh   Around it

In a run without the failure lab, a mark does nothing.";

impl Mark {
    pub(crate) fn run(self) -> Result<Exit> {
        match control()? {
            Some(control) => control.mark(&self.name.0).context("cannot make the mark")?,
            None => ensure!(Folder::inherited().is_some(), "this works only inside `softcm run`"),
        }
        Ok(Exit::SUCCESS)
    }
}

#[derive(Clone, Debug)]
struct MarkName(String);

impl FromStr for MarkName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        if (1..=MAX_MARK_LEN).contains(&name.chars().count()) && printable(name) == name {
            Ok(Self(name.to_owned()))
        } else {
            Err(format!("a mark's name is 1 to {MAX_MARK_LEN} printable characters"))
        }
    }
}

/// Reads the name of a mark that a rule is to count from.
pub(super) fn mark_for_rules(name: &str) -> Result<String, String> {
    let MarkName(name) = name.parse()?;
    let rule = format!("kill:REQ after {name}").parse::<Rule>().ok();
    let mark = rule.and_then(|rule| rule.scope.after).filter(|mark| *mark == name);
    mark.ok_or_else(|| "a rule can count only from a mark whose name is one word".to_owned())
}
