//! The flags of `softcm sweep`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use softcm_report::sweep::{Pattern, Shard};

use crate::lab::known;
use crate::lab::live::mark_for_rules;
use crate::lab::options::{Level, seconds, time_scale};
use crate::system::Verbs;
use crate::{card, cluster};

const RUNS: &str = "Each run";
const CHOICE: &str = "What to try";
const EXPECTED: &str = "What is expected";
const RESULTS: &str = "Results";

/// Run a command once for each fault that it can meet, and report hangs, crashes and findings
#[derive(clap::Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Sweep {
    /// A command that starts both server and client, and exits 0 when nothing goes wrong
    #[arg(required = true, trailing_var_arg = true)]
    pub(super) command: Vec<OsString>,

    /// How many runs at once. Keep 1 if the command uses a fixed file, or a fixed TCP port without
    /// --own-network
    #[arg(short, long, help_heading = RUNS, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    pub(super) jobs: u16,

    /// Give each run a network namespace, and so TCP ports, of its own
    #[arg(long, help_heading = RUNS, conflicts_with = "hosts")]
    pub(super) own_network: bool,

    /// Whose verbs and devices each run gets [default: softcm]
    #[arg(long, help_heading = RUNS, value_name = "WHOSE")]
    pub(super) verbs: Option<Verbs>,

    /// When a run counts as hung [default: 5 times the clean run and at least 10, plus the
    /// protocol's time-outs]
    #[arg(long, help_heading = RUNS, value_name = "SECONDS", value_parser = seconds)]
    pub(super) timeout: Option<Duration>,

    /// Run protocol timers N times faster
    #[arg(long, help_heading = RUNS, value_name = "N", default_value_t = 50, value_parser = time_scale())]
    pub(super) time_scale: u32,

    /// What the checker counts as a finding
    #[arg(long, help_heading = RUNS, value_name = "LEVEL", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "normal", default_missing_value = "normal")]
    pub(super) check: Level,

    /// Try races too: delay calls, events and work, disturb destroy calls, and flap the port
    #[arg(long, help_heading = CHOICE)]
    pub(super) deep: bool,

    /// Try only the points that follow `softcm mark NAME`
    #[arg(long, help_heading = CHOICE, value_name = "NAME", value_parser = mark_for_rules)]
    pub(super) after: Option<String>,

    /// Try only the rules that have these whole words, such as kill, REP or 'fail=* in server'. May
    /// be repeated
    #[arg(long, help_heading = CHOICE, value_name = "PATTERN")]
    pub(super) only: Vec<Pattern>,

    /// Leave out the rules that match. May be repeated
    #[arg(long, help_heading = CHOICE, value_name = "PATTERN")]
    pub(super) skip: Vec<Pattern>,

    /// Try only part I of N, such as 2/4
    #[arg(long, help_heading = CHOICE, value_name = "I/N")]
    pub(super) shard: Option<Shard>,

    /// End within this time, such as 90s, 5m or 1h, and try new call sites and kinds of fault first
    #[arg(long, help_heading = CHOICE, value_name = "TIME", value_parser = budget)]
    pub(super) budget: Option<Duration>,

    /// Keep the runs that an earlier sweep has made in the --out folder, and make the rest
    #[arg(long, help_heading = CHOICE, requires = "out")]
    pub(super) resume: bool,

    /// Make only the run without faults, and print the rules that would be tried
    #[arg(long, help_heading = CHOICE, conflicts_with_all = ["junit", "html", "write_known"])]
    pub(super) list: bool,

    /// The command must exit 0 under the rules that match. May be repeated
    #[arg(long, help_heading = EXPECTED, value_name = "PATTERN")]
    pub(super) must_pass: Vec<Pattern>,

    /// This exit status means a wrong result, and fails the sweep. May be repeated
    #[arg(long, help_heading = EXPECTED, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u8).range(1..))]
    pub(super) wrong_exit: Vec<u8>,

    /// Exit with status 125 if no work request succeeds in the run without faults
    #[arg(long, help_heading = EXPECTED)]
    pub(super) require_rdma: bool,

    #[command(flatten, next_help_heading = EXPECTED)]
    pub(super) known: known::Flags,

    /// Keep each run's trace and output here [default: a new temporary folder]
    #[arg(long, help_heading = RESULTS, value_name = "FOLDER")]
    pub(super) out: Option<PathBuf>,

    /// Write the page of results here [default: index.html in that folder]
    #[arg(long, help_heading = RESULTS, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,

    /// Also write the results as JUnit XML
    #[arg(long, help_heading = RESULTS, value_name = "FILE")]
    pub(super) junit: Option<PathBuf>,

    #[command(flatten)]
    pub(super) cluster: cluster::Options,

    #[command(flatten)]
    pub(super) card: card::Options,
}

const EXAMPLES: &str = "\
Examples:
  softcm sweep -- ./test.sh
  softcm sweep --write-known softcm.known -- ./test.sh
  softcm sweep --known softcm.known --shard 1/4 --budget 10m --junit sweep.xml -- ./test.sh
  softcm sweep --deep --wrong-exit 2 --must-pass duplicate -- ./test.sh

The exit status is 1 if a run hung, crashed, had a finding or did not do what was expected, and 125
if the sweep could not be made.";

/// Reads a time such as `90`, `90s`, `1.5m` or `1h30m`.
fn budget(text: &str) -> Result<Duration, &'static str> {
    const REFUSAL: &str = "expected a time from 1s to 1000h, such as 90s, 5m or 1h30m";
    let text = text.trim().to_ascii_lowercase().replace("min", "m").replace("sec", "s");
    let part = |part: &str| {
        let (amount, unit) = match part.char_indices().last()? {
            (at, 'h') => (&part[..at], 3600.0),
            (at, 'm') => (&part[..at], 60.0),
            (at, 's') => (&part[..at], 1.0),
            // In `1h30`, the number is no count of seconds.
            _ => (Some(part).filter(|part| *part == text)?, 1.0),
        };
        Some(amount.trim().parse::<f64>().ok().filter(|amount| *amount >= 0.0)? * unit)
    };
    let total: Option<f64> = text.split_inclusive(['h', 'm', 's']).map(part).sum();
    total.filter(|total| (1.0..=3.6e6).contains(total)).map(Duration::from_secs_f64).ok_or(REFUSAL)
}

#[test]
fn a_budget_is_read_as_people_write_it() {
    for (text, seconds) in [("90", 90), ("90s", 90), ("5m", 300), ("5 min", 300), ("1h30M", 5400)] {
        assert_eq!(budget(text), Ok(Duration::from_secs(seconds)), "{text}");
    }
    for text in ["", "m", "0", "500ms", "1h30", "-5m", "1h-5m", "nan", "1e99h", "5 days"] {
        assert!(budget(text).is_err(), "{text}");
    }
}
