//! A sweep's results, for people and for CI.

use std::time::Duration;

use super::{Outcome, Verdict};
use crate::text::{counted, markup, printable};

/// One run of a sweep.
#[derive(Clone, Debug)]
pub struct Case {
    /// Its rule, or words that say it had none.
    pub name: String,
    pub outcome: Outcome,
    /// The shell command that runs it again.
    pub rerun: String,
    pub trace: String,
    pub duration: Duration,
}

/// Like outcomes together, the worst last, and then the count of each verdict.
pub fn table(cases: &[Case]) -> String {
    const OTHERS_NAMED: usize = 3;
    let mut groups: Vec<Vec<&Case>> = Vec::new();
    for case in cases {
        match groups.iter_mut().find(|group| group[0].outcome.is_like(&case.outcome)) {
            Some(group) => group.push(case),
            None => groups.push(vec![case]),
        }
    }
    groups.sort_by_key(|group| group[0].outcome.verdict);

    let mut text = String::new();
    for group in &groups {
        let (Case { outcome, rerun, trace, .. }, others) = (group[0], &group[1..]);
        let (runs, headline) = (counted(group.len(), "run"), printable(&outcome.headline));
        text += &format!("{}: {headline} ({runs})\n{}", outcome.verdict, outcome.details);
        text += &format!("  Run:   {rerun}\n  Trace: {}\n", printable(trace));
        if outcome.verdict.is_bad() {
            for other in others.iter().take(OTHERS_NAMED) {
                text += &format!("  Also:  {}\n", printable(&other.name));
            }
            if others.len() > OTHERS_NAMED {
                text += &format!("         and {} more\n", others.len() - OTHERS_NAMED);
            }
        }
        text.push('\n');
    }
    for &verdict in Verdict::ALL {
        text += &format!("{verdict:<15}{:>5}\n", count(cases, |found| found == verdict));
    }
    text
}

fn count(cases: &[Case], wanted: impl Fn(Verdict) -> bool) -> usize {
    cases.iter().filter(|case| wanted(case.outcome.verdict)).count()
}

/// JUnit XML. A hang, a crash or a finding is a failure, and a point not reached is skipped.
pub fn junit(cases: &[Case]) -> String {
    let testcase = |case: &Case| {
        let Outcome { verdict, headline, details, .. } = &case.outcome;
        let message = markup(&format!("{verdict}: {headline}"));
        let text = markup(&format!("{details}Run: {}\nTrace: {}", case.rerun, case.trace));
        let body = match verdict {
            _ if verdict.is_bad() => {
                format!(r#"<failure type="{verdict}" message="{message}">{text}</failure>"#)
            }
            Verdict::NotReached => format!(r#"<skipped message="{message}"/>"#),
            _ => format!("<system-out>{message}\n{text}</system-out>"),
        };
        format!(
            "<testcase classname=\"softcm.sweep\" name=\"{}\" time=\"{:.3}\">{body}</testcase>\n",
            markup(&case.name),
            case.duration.as_secs_f64()
        )
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n\
         <testsuite name=\"softcm sweep\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" time=\"{:.3}\">\n\
         {}</testsuite>\n</testsuites>\n",
        cases.len(),
        count(cases, Verdict::is_bad),
        count(cases, |verdict| verdict == Verdict::NotReached),
        cases.iter().map(|case| case.duration.as_secs_f64()).sum::<f64>(),
        cases.iter().map(testcase).collect::<String>(),
    )
}
