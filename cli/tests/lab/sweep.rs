//! Sweeps of small programs.

use crate::support::shell;

#[test]
fn the_example_pair_survives_every_fault() {
    shell("softcm sweep --jobs 2 -- pair").exits(0).says("a server was left waiting for a client");
}

#[test]
fn each_kind_of_bug_is_told_apart_and_can_be_run_again() {
    shell(
        r#"softcm sweep --junit j.xml -- fragile listen_once >table || echo "status $?"
           cat table
           echo "$(grep -c '<failure' j.xml) failures"
           eval "$(grep -o 'softcm run.*rdma_create_id.*' table)" || echo "again $?""#,
    )
    .says("status 1")
    .says("crashed: fragile died of SIGSEGV (1 run)\n  listen_once (")
    .says("finding: event-cannot-come in fragile (1 run)")
    .says("hung: fragile is blocked for good")
    .says("failed cleanly: nonzero exit status (1 run)")
    .says("5 failures")
    .says("again 70");
}

#[test]
fn a_command_that_fails_by_itself_is_refused() {
    shell("softcm sweep -- sh -c 'echo why; exit 3'").exits(125).says("no fault").says("why");
    shell("softcm sweep -- true").exits(125).says("used no RDMA");
}

#[test]
fn no_process_outlives_a_time_out_or_the_sweep_itself() {
    let command = "sh -c 'setsid sleep 600 & echo $! >pid.new; mv pid.new pid; wait'";
    let await_end = "while kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done";
    shell(&format!("softcm sweep --timeout 2 -- {command} || echo status $?; {await_end}"))
        .exits(0)
        .says("hung: the command had not ended after 2s")
        .says("status 1");
    shell(&format!(
        "softcm sweep --timeout 9999 -- {command} & until [ -e pid ]; do sleep 0.01; done
         kill -9 $!; {await_end}"
    ))
    .exits(0);
}

#[test]
fn a_crash_that_address_sanitizer_catches_is_a_crash() {
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab");
    shell(&format!(
        "cc -fsanitize=address -o sanitized '{sources}'/{{fragile,support}}.c -lrdmacm -libverbs
         ASAN_OPTIONS=detect_leaks=0 softcm sweep -- ./sanitized listen_once"
    ))
    .exits(1)
    .says("crashed: sanitized died of SIGABRT");
}

#[test]
fn an_earlier_sweeps_traces_are_not_judged() {
    shell(
        "softcm sweep --out out -- fragile listen_once || true
         softcm sweep --out out --junit j.xml -- ./missing || echo status $?; cat j.xml",
    )
    .says("status 125")
    .says("<testsuite");
}
