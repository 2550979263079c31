//! `softcm doctor`: checks the machine, tries softcm on it, and says how to mend what is wrong.

mod machine;
mod self_test;

use crate::exit::{Exit, print};
use anstyle::AnsiColor;
use anyhow::Result;

/// Check this machine, run a self-test, and say how to mend what is wrong
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softcm doctor

The exit status is 0 if softcm works here, even with warnings, and 1 if not.")]
pub(crate) struct Doctor {
    /// Run as the part of the self-test that is under `softcm run`
    #[arg(long, hide = true)]
    inside: bool,
}

enum Verdict {
    Fine(String),
    /// What is amiss, and how to mend it.
    Warning(String, &'static str),
    Broken(String, &'static str),
}

type Check = (&'static str, fn() -> Verdict);

const CHECKS: [Check; 9] = [
    ("runtime folder", machine::runtime_folder),
    ("library", machine::library),
    ("/proc", machine::proc_file_system),
    ("descriptors", machine::descriptors),
    ("direct copies", machine::direct_copies),
    ("clusters", machine::clusters),
    ("rdma-core", self_test::rdma_core),
    ("device", self_test::device),
    ("self-test", self_test::ping),
];

impl Doctor {
    pub(crate) fn run(self) -> Result<Exit> {
        if self.inside {
            return self_test::inside();
        }
        let mut is_broken = false;
        for (name, check) in CHECKS {
            let verdict = check();
            is_broken |= matches!(verdict, Verdict::Broken(..));
            print(line(name, &verdict).as_bytes())?;
        }
        Ok(Exit::Status(is_broken.into()))
    }
}

fn line(name: &str, verdict: &Verdict) -> String {
    let (label, colour, fact, cure) = match verdict {
        Verdict::Fine(fact) => ("ok", AnsiColor::Green, fact, None),
        Verdict::Warning(fact, cure) => ("warning", AnsiColor::Yellow, fact, Some(cure)),
        Verdict::Broken(fact, cure) => ("FAILED", AnsiColor::Red, fact, Some(cure)),
    };
    let is_plain = anstream::AutoStream::choice(&std::io::stdout()) == anstream::ColorChoice::Never;
    let style = if is_plain { anstyle::Style::new() } else { colour.on_default().bold() };
    let details: Vec<_> = fact.lines().chain(cure.copied()).map(str::trim).collect();
    format!("{style}{label:8}{style:#}{name:16}{}\n", details.join(&format!("\n{:24}", "")))
}
