//! What a run reports: its JUnit file, the tests that findings name, and like findings together.

use crate::support::shell;

/// Prints each test case of `j.xml`, and what it holds.
const CASES: &str = r#"python3 -c '
import xml.etree.ElementTree as xml
for case in xml.parse("j.xml").iter("testcase"):
    print(case.get("name"), *(part.tag for part in case), sep=": ")'"#;

#[test]
fn junit_has_each_test_even_when_a_hang_ends_the_run() {
    shell(&format!(
        r#"softcm run --private --junit j.xml -- sh -c '
               softcm mark "<first>"; bugs pd_before_mr fixed
               softcm mark second; bugs pd_before_mr
               PYTEST_CURRENT_TEST="t.py::third (call)" bugs destroy_after_rejected' || {CASES}"#
    ))
    .says("<first>: system-out\nsecond: failure\nt.py::third: failure\nthe whole run: skipped")
    .says("\n  Test: second\n  ibv_dealloc_pd failed")
    .says("\n  Test: t.py::third\n  rdma_destroy_id is blocked");
}

#[test]
fn junit_fails_with_the_command() {
    for command in ["false", "./missing", "sh -c 'kill -9 $PPID'"] {
        shell(&format!("softcm run --private --junit j.xml -- {command} || {CASES}"))
            .says("the whole run: failure");
    }
}

#[test]
fn a_process_is_followed_from_one_of_pytests_tests_to_the_next() {
    shell(
        r#"softcm run --private --check -- python3 -c '
import ctypes, os
cm = ctypes.CDLL("librdmacm.so.1", ctypes.RTLD_GLOBAL)
os.environ["PYTEST_CURRENT_TEST"] = "one (call)"
cm.rdma_create_event_channel()
os.environ["PYTEST_CURRENT_TEST"] = "two (teardown)"
cm.rdma_create_event_channel()
os.abort()'"#,
    )
    .says("died of SIGABRT\n  Test: two\n");
}

#[test]
fn like_findings_are_printed_once_and_a_leak_takes_one_line() {
    let thrice = |case| {
        format!(
            "softcm run --private --check --trace t -- sh -c 'for i in 1 2 3; do bugs {case}; done'"
        )
    };
    shell(&thrice("pd_before_mr"))
        .exits(70)
        .that(|run| run.errors.matches("Fix:").count() == 1)
        .says("came 2 more times")
        .says("3 findings");
    shell(&format!("{} 2>/dev/null || softcm trace show t", thrice("pd_before_mr")))
        .that(|show| show.out.matches("Fix:").count() == 1)
        .says("Likewise in bugs (pid");
    shell(&thrice("rejected_ids_kept")).exits(0).that(|run| run.errors.lines().count() == 2);
}

#[test]
fn a_channel_that_is_destroyed_under_a_waiting_thread_is_no_leak() {
    shell("softcm run --private --check=strict -- stock-pair rping")
        .says("DISCONNECT EVENT")
        .that(|run| !run.errors.contains("leak"));
}

#[test]
fn librdmacms_own_objects_are_not_leaks() {
    shell("softcm run --private --check -- live keeps_a_synchronous_id")
        .says("The process ended without destroying 1 QP, 1 id.");
}

#[test]
fn a_run_that_moves_no_data_can_be_refused() {
    shell("softcm run --private --require-rdma -- pair").exits(0);
    for command in ["true", "bugs pd_before_mr fixed", "--fault wc=RETRY_EXC_ERR:send -- pair"] {
        shell(&format!("softcm run --private --require-rdma {command}"))
            .exits(125)
            .says("no work request completed");
    }
    shell("softcm sweep --require-rdma -- fragile listen_once").exits(125).says("no work request");
}
