//! The lab's flags of `softcm run`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use softcm_lab::cluster::Plan;
use softcm_lab::fault::{MAX_FILE_LEN, MAX_RULES, Rule, parse_file};
use softcm_lab::text::printable;
use softcm_lab::trace::Bug;

use super::known;
use crate::system::refuse;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Failure lab")]
pub(crate) struct Options {
    /// Inject a fault: ACTION:POINT[@N][ host NAME][ on DEVICE][ port N][ after MARK][ in PROCESS], such as
    /// drop:RTU, kill:REP or fail=ENOMEM:ibv_create_qp@2. May be repeated
    #[arg(long, value_name = "RULE")]
    fault: Vec<Rule>,

    /// Read fault rules from FILE, one a line. May be repeated
    #[arg(long, value_name = "FILE")]
    faults: Vec<PathBuf>,

    /// Run protocol timers N times faster
    #[arg(long, value_name = "N", value_parser = time_scale())]
    pub(super) time_scale: Option<u32>,

    /// Explain errors, report bugs, and exit with status 70 if there is one
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "normal")]
    check: Option<Level>,

    /// Record what happens in FILE, for `softcm trace`
    #[arg(long, value_name = "FILE")]
    pub(super) trace: Option<PathBuf>,

    #[command(flatten)]
    pub(super) known: known::Flags,

    /// Write the checker's findings as JUnit XML, with a test case for each mark or pytest test
    #[arg(long, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,

    /// Exit with status 125 if no work request succeeded, as when a program falls back to TCP
    #[arg(long)]
    pub(super) require_rdma: bool,

    /// Give the run a network namespace, and so TCP ports, of its own
    #[arg(long, requires = "private", conflicts_with_all = ["roce", "hosts"])]
    pub(super) own_network: bool,

    /// Let `softcm fault` and `softcm mark` work inside the run, as any of these flags does
    #[arg(long)]
    pub(super) lab: bool,

    /// The pid of that sweep, whose end ends the run
    #[arg(long, hide = true)]
    pub(super) sweep_pid: Option<i32>,

    /// Count a sweep's points from this mark
    #[arg(long, hide = true)]
    pub(super) survey_after: Option<String>,

    /// Run as one case of a sweep, with this time-out in seconds
    #[arg(long, hide = true, value_parser = seconds)]
    pub(super) sweep_case: Option<Duration>,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    /// A leak is only a warning
    Normal,
    /// A leak is a finding too
    Strict,
    /// So are a crash, an overrun CQ, a buffer changed in flight and a stale region
    All,
}

impl Level {
    /// Whether the bug fails a run.
    pub(super) fn counts(self, bug: Bug) -> bool {
        !bug.is_warning() || self != Self::Normal
    }

    pub(super) fn counted_bugs(self) -> Vec<Bug> {
        Bug::ALL.iter().copied().filter(|bug| self.counts(*bug)).collect()
    }

    /// The flag that asks for it.
    pub(super) fn flag(self) -> String {
        match clap::ValueEnum::to_possible_value(&self).filter(|_| self != Self::Normal) {
            Some(value) => format!("--check={}", value.get_name()),
            None => "--check".to_owned(),
        }
    }
}

pub(super) fn time_scale() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=100_000)
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.001 to 1000000")
}

impl Options {
    /// The flags that deal with findings turn the checker on.
    pub(super) fn level(&self) -> Option<Level> {
        self.check.or((self.known.are_given() || self.junit.is_some()).then_some(Level::Normal))
    }

    /// Refuses what needs softcm's own device.
    pub(crate) fn check_for_system(&self) -> Result<()> {
        check_for_system(self.check, self.require_rdma, self.own_network)?;
        check_rules_for_system(&self.rules()?)
    }

    pub(super) fn rules(&self) -> Result<Vec<Rule>> {
        let mut rules = self.fault.clone();
        for path in &self.faults {
            rules.extend(read_rules(path).with_context(|| path.display().to_string())?);
        }
        ensure!(rules.len() <= MAX_RULES, "a run has at most {MAX_RULES} fault rules");
        Ok(rules)
    }
}

/// Refuses a rule that names what the run does not have.
pub(super) fn check_rules(rules: &[Rule], cluster: Option<&Plan>) -> Result<()> {
    let refusal = |rule: &Rule| {
        Some(format!("the rule '{rule}' cannot work: {}", rule.check(cluster).err()?))
    };
    rules.iter().find_map(refusal).map_or(Ok(()), |refusal| Err(anyhow!(printable(&refusal))))
}

pub(super) fn check_for_system(
    level: Option<Level>,
    requires_rdma: bool,
    own_network: bool,
) -> Result<()> {
    refuse(
        level == Some(Level::All),
        "--check=all",
        "softcm does not see what a real device does with memory",
    )?;
    refuse(requires_rdma, "--require-rdma", "softcm does not see a real device's completions")?;
    refuse(own_network, "--own-network", "the devices stay in the machine's network")
}

pub(super) fn check_rules_for_system(rules: &[Rule]) -> Result<()> {
    rules.iter().try_for_each(|rule| {
        let name = printable(&format!("the rule '{rule}'"));
        refuse(
            rule.action.needs_own_device(),
            &name,
            "softcm cannot change a real device's work or link",
        )
    })
}

fn read_rules(path: &Path) -> Result<Vec<Rule>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(parse_file(&bytes)?)
}
