//! Rules and marks that a test makes while it runs.

use crate::support::{Outcome, shell};

fn live(flags: &str, case: &str) -> Outcome {
    shell(&format!("softcm run --private {flags} -- live {case}"))
}

#[test]
fn a_program_fails_over_when_its_test_adds_a_rule() {
    for flags in ["--lab", "--check=strict --require-rdma"] {
        live(flags, "fails_over_to_the_backup_server").succeeds_with_only_notes();
        live(flags, "fails_over_to_the_second_device").succeeds_with_only_notes();
    }
}

#[test]
fn a_rule_can_name_a_device_or_a_port() {
    live("--lab", "only_the_second_device_lacks_memory").succeeds_silently();
    live("--lab", "only_one_servers_handshake_is_refused").succeeds_silently();
}

#[test]
fn rules_are_listed_until_they_are_cleared() {
    live("--lab", "a_cleared_rule_acts_no_more")
        .succeeds_silently()
        .that(|run| run.out == "fail=ENOMEM:ibv_post_recv\t2\t2\nkill:REQ\t0\t0\n");
}

#[test]
fn a_rule_counts_from_its_mark() {
    let rule = |mark| format!("--fault 'wc=RETRY_EXC_ERR:send@2 after {mark}'");
    live(&rule("steady"), "warms_up_first").exits(1).says("message 11 failed");
    live(&rule("other"), "warms_up_first").exits(125).says("its mark was never made");
    live("", "warms_up_first").succeeds_silently();
    shell(
        "softcm run --private --lab -- sh -ec 'softcm mark begun
         softcm fault add \"wc=RETRY_EXC_ERR:send@2 after begun\"; live warms_up_first'",
    )
    .says("message 2 failed");
}

#[test]
fn a_sweep_starts_at_a_mark() {
    shell("softcm sweep --after steady --only wc=RETRY_EXC_ERR --out o -- live warms_up_first; grep -h ^message o/*.log")
        .exits(0)
        .says("message 10 failed\nmessage 11 failed");
    shell("softcm sweep --after steady --list -- live warms_up_first")
        .that(|list| list.out.contains("send@2 after steady") && !list.out.contains("REQ"));
    shell("softcm sweep --after steady -- pair").exits(125).says("never ran `softcm mark steady`");
}

#[test]
fn a_test_cannot_clear_the_rule_of_its_sweep() {
    shell("softcm sweep --only kill:REP@1 -- sh -c 'softcm fault clear; pair'")
        .says("failed cleanly     2")
        .says("not reached        0");
}

#[test]
fn a_rule_that_misses_its_moment_fails_the_test() {
    shell(
        "softcm run --private --lab -- sh -c \
         'softcm fault add drop:REQ; softcm fault wait --timeout 0.01; echo wait gave $?'",
    )
    .exits(125)
    .says("wait gave 125")
    .says("the rule 'drop:REQ' never fired");
}

#[test]
fn misuse_is_explained() {
    shell("softcm run --private -- softcm fault add drop:REQ").exits(125).says("--lab");
    shell("softcm mark steady").exits(125).says("inside `softcm run`");
    for (command, cause) in [
        ("fault clear drop:REQ", "has no rule 'drop:REQ'"),
        ("fault wait", "no rule to wait for"),
        ("fault add 'kill:REP in client#2'", "after MARK"),
        ("mark $'a\\nb'", "printable"),
    ] {
        shell(&format!("softcm run --private --lab -- softcm {command}")).exits(125).says(cause);
    }
}
