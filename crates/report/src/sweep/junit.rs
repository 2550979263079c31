//! A sweep's results as JUnit XML.

use quick_junit::TestCase;

use super::{Case, Outcome, Planned, Verdict};
use crate::junit::{Standing, report, test_case};

const CLASS: &str = "softcm.sweep";

/// A known bug, a point that was not reached, and a fault that the budget `left` count as skipped.
pub fn junit(cases: &[Case], left: &[Planned]) -> String {
    let untried = |planned: &Planned| {
        test_case(CLASS, &planned.rule.to_string(), Standing::Skipped, "the budget ran out", "")
    };
    report("softcm sweep", cases.iter().map(tried).chain(left.iter().map(untried)))
}

fn tried(case: &Case) -> TestCase {
    let Outcome { verdict, headline, details, .. } = &case.outcome;
    let standing = match verdict {
        _ if verdict.is_bad() => Standing::Failed(verdict.to_string()),
        Verdict::NotReached | Verdict::Known => Standing::Skipped,
        _ => Standing::Passed,
    };
    let text = format!("{details}Run: {}\nTrace: {}", case.rerun, case.trace);
    let mut test =
        test_case(CLASS, &case.name(), standing, &format!("{verdict}: {headline}"), &text);
    test.set_time(case.duration);
    test
}
