//! The lab's flags of `softcm run`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use softcm_lab::fault::{MAX_FILE_LEN, MAX_RULES, Rule, parse_file};

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Failure lab")]
pub(crate) struct Options {
    /// Inject a fault: ACTION:POINT[@N][ in PROCESS], such as drop:RTU, kill:REP or
    /// fail=ENOMEM:ibv_create_qp@2. May be repeated
    #[arg(long, value_name = "RULE")]
    fault: Vec<Rule>,

    /// Read fault rules from FILE, one a line. May be repeated
    #[arg(long, value_name = "FILE")]
    faults: Vec<PathBuf>,

    /// Run protocol timers N times faster
    #[arg(long, value_name = "N", value_parser = time_scale())]
    pub(super) time_scale: Option<u32>,

    /// Report teardown bugs, and exit with status 70 if there is one
    #[arg(long, value_name = "LEVEL", num_args = 0..=1, require_equals = true, default_missing_value = "normal")]
    pub(super) check: Option<Level>,

    /// Record what happens in FILE, for `softcm trace`
    #[arg(long, value_name = "FILE")]
    pub(super) trace: Option<PathBuf>,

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
}

pub(super) fn time_scale() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=100_000)
}

pub(super) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=1e6).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected seconds, from 0.001 to 1000000")
}

impl Options {
    pub(super) fn rules(&self) -> Result<Vec<Rule>> {
        let mut rules = self.fault.clone();
        for path in &self.faults {
            rules.extend(read_rules(path).with_context(|| path.display().to_string())?);
        }
        ensure!(rules.len() <= MAX_RULES, "a run has at most {MAX_RULES} fault rules");
        Ok(rules)
    }
}

fn read_rules(path: &Path) -> Result<Vec<Rule>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(parse_file(&bytes)?)
}
