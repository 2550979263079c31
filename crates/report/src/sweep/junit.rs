//! A sweep's results as JUnit XML.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use softcm_lab::text::printable_lines;

use super::{Case, Outcome, Verdict};

const SUITE: &str = "softcm sweep";

/// A hang, a crash or a finding is a failure, and a point that was not reached is skipped.
pub fn junit(cases: &[Case]) -> String {
    let mut suite = TestSuite::new(SUITE);
    suite.set_time(cases.iter().map(|case| case.duration).sum());
    suite.add_test_cases(cases.iter().map(test_case));
    let mut report = Report::new(SUITE);
    report.add_test_suite(suite);
    report.to_string().expect("writing text to memory cannot fail")
}

fn test_case(case: &Case) -> TestCase {
    let Outcome { verdict, headline, details, .. } = &case.outcome;
    let message = printable_lines(&format!("{verdict}: {headline}"));
    let text = printable_lines(&format!("{details}Run: {}\nTrace: {}", case.rerun, case.trace));
    let mut test = TestCase::new(printable_lines(&case.name), TestCaseStatus::success());
    test.set_classname("softcm.sweep").set_time(case.duration);
    if verdict.is_bad() {
        test.status = TestCaseStatus::non_success(NonSuccessKind::Failure);
        test.status.set_type(verdict.to_string()).set_message(message).set_description(text);
    } else if *verdict == Verdict::NotReached {
        test.status = TestCaseStatus::skipped();
        test.status.set_message(message);
    } else {
        test.set_system_out(format!("{message}\n{text}"));
    }
    test
}
