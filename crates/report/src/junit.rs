//! JUnit XML, for a run and for a sweep.

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use softcm_lab::text::printable_lines;

/// How a test counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    Passed,
    Skipped,
    /// With the kind of failure.
    Failed(String),
}

impl Standing {
    /// Higher is worse.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Skipped => 1,
            Self::Failed(_) => 2,
        }
    }
}

/// `message` is one line, and `text` the whole account.
pub fn test_case(
    class: &str,
    name: &str,
    standing: Standing,
    message: &str,
    text: &str,
) -> TestCase {
    let (message, text) = (printable_lines(message), printable_lines(text));
    let mut test = TestCase::new(printable_lines(name), TestCaseStatus::success());
    test.set_classname(class);
    match standing {
        Standing::Passed => drop(test.set_system_out(format!("{message}\n{text}"))),
        Standing::Skipped => {
            test.status = TestCaseStatus::skipped();
            test.status.set_message(message).set_description(text);
        }
        Standing::Failed(kind) => {
            test.status = TestCaseStatus::non_success(NonSuccessKind::Failure);
            test.status.set_type(kind).set_message(message).set_description(text);
        }
    }
    test
}

pub fn report(name: &str, tests: impl IntoIterator<Item = TestCase>) -> String {
    let mut suite = TestSuite::new(name);
    suite.add_test_cases(tests);
    suite.set_time(suite.test_cases.iter().filter_map(|test| test.time).sum());
    let mut report = Report::new(name);
    report.add_test_suite(suite);
    report.to_string().expect("writing text to memory cannot fail")
}
