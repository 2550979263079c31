//! Each mistake of `mistakes.c` gets its note or finding, and its corrected twin gets none.

use crate::support::{Outcome, shell};

const PLAIN: &str = "--check";
const ALL: &str = "--check=all";
const STRICT_CARD: &str = "--check=all --card strict";

fn run(flags: &str, case: &str) -> Outcome {
    shell(&format!("softcm run --private {flags} -- mistakes {case}"))
}

fn explained(case: &str, flags: &str, line: &str, words: &[&str]) {
    let report = run(flags, case)
        .exits(if line.starts_with("finding") { 70 } else { 0 })
        .says(&format!("softcm: {line} in mistakes (pid "))
        .says("Fix: ");
    words.iter().fold(report, |report, words| report.says(words));
    run(flags, &format!("{case} fixed")).succeeds_silently();
}

const ERROR: &str = "note: error-completion";
const REFUSED: &str = "note: refused";
const WAKEUP: &str = "finding: lost-wakeup";
const STALE: &str = "finding: stale-region";

macro_rules! mistakes {
    ($($case:ident: $flags:expr, $line:expr $(, $words:literal)*;)* @harmless $($harmless:ident)*) => {
        $(#[test]
        fn $case() {
            explained(stringify!($case), $flags, $line, &[$($words),*]);
        })*

        $(#[test]
        fn $harmless() {
            run(ALL, stringify!($harmless)).succeeds_silently();
        })*

        #[test]
        fn every_case_is_run() {
            let mut tested = vec![$(stringify!($case),)* $(stringify!($harmless)),*];
            let listed = shell("mistakes | LC_ALL=C sort").out;
            tested.push("inline_demanded");
            tested.sort_unstable();
            assert_eq!(listed.lines().collect::<Vec<_>>(), tested);
        }
    };
}

mistakes! {
    deregistered_lkey: PLAIN, ERROR, "IBV_WC_LOC_PROT_ERR", "a region which mistakes (pid", "was deregistered at", "deregistered_lkey (", "post_request (";
    rkey_of_other_domain: PLAIN, ERROR, "IBV_EVENT_QP_ACCESS_ERR", "whose protection domain is PD 2";
    region_without_remote_write: PLAIN, ERROR, "lacks IBV_ACCESS_REMOTE_WRITE", "was registered at";
    write_past_the_end: PLAIN, ERROR, "the 16 bytes at", "which has 4096 bytes";
    rkey_in_network_order: PLAIN, ERROR, "with its bytes swapped";
    rkey_never_set: PLAIN, ERROR, "the rkey 0x0 is not valid", "lies in MR 1";
    lkey_given_out: STRICT_CARD, ERROR, "is the lkey of MR 1", "write_to (";
    receive_with_bad_lkey: PLAIN, ERROR, "IBV_WC_REM_OP_ERR", "A receive (wr_id 2)", "The peer's receive was posted at";
    receive_too_short: PLAIN, ERROR, "IBV_WC_LOC_LEN_ERR", "declined it: 64 bytes came for a receive of 32";
    no_receive: PLAIN, ERROR, "status 13", "no receive posted", "rnr_retry";
    qp_without_remote_write: PLAIN, ERROR, "qp_access_flags lack IBV_ACCESS_REMOTE_WRITE";
    no_read_resources: PLAIN, ERROR, "max_dest_rd_atomic allows 0";
    path_mtus_differ: PLAIN, ERROR, "the path MTU is 512 bytes", "and 1024 at QP";
    psns_differ: PLAIN, ERROR, "status 12", "its sq_psn is 1001", "was moved to RTR at";
    unknown_peer: PLAIN, ERROR, "which no process of this run has made";
    peer_names_another: PLAIN, ERROR, "and answers that one";
    peer_never_started: PLAIN, ERROR, "is in RESET, since it was made";
    peer_reset: PLAIN, ERROR, "is in RESET", "was moved to RESET at", "peer_reset (";
    peer_destroyed: PLAIN, ERROR, "had been destroyed", "was destroyed at", "peer_destroyed (";
    peer_failed_first: PLAIN, ERROR, "is in ERR, since an earlier failure";
    rkey_deregistered_by_peer: PLAIN, ERROR, "declined it: the rkey", "deregistered", "lend_buffer (";
    peer_exited: PLAIN, ERROR, "that process had exited with status 3";

    send_before_rts: PLAIN, REFUSED, "ibv_post_send on QP", "IBV_QPS_INIT", "was moved to INIT at";
    attribute_missing: PLAIN, REFUSED, "ibv_modify_qp", "IBV_QP_PKEY_INDEX";
    too_many_elements: PLAIN, REFUSED, "ibv_create_qp failed with EINVAL", "max_send_sge is 1000";
    unmapped_registration: PLAIN, REFUSED, "ibv_reg_mr failed with EFAULT", "not all mapped";
    full_receive_queue: PLAIN, REFUSED, "is full", "1000 times in all";
    port_taken: PLAIN, REFUSED, "EADDRINUSE", "and it is id 2 of mistakes (pid", "new_listener (";
    long_private_data: PLAIN, REFUSED, "57 bytes of private data were given where 56 fit";

    backlog_of_one: PLAIN, "note: request-dropped", "backlog of 1", "rdma_listen was called at", "called rdma_connect at";
    longest_rnr_timer: PLAIN, "note: rnr-stall", "min_rnr_timer of 0", "655.36ms", "min_rnr_timer was set at";
    polled_after_destroy: PLAIN, "note: stale-completion", "was destroyed at", "next_status (";
    cq_too_small: PLAIN, "note: cq-overrun", "already held its 1 completion", "was made at";

    armed_late: PLAIN, WAKEUP, "holds 1 completion", "No request is posted", "was armed at", "arm_late (";
    armed_late_in_poll: PLAIN, WAKEUP, "The thread waits at";
    armed_late_beside_a_pipe: PLAIN, WAKEUP, "The thread waits at";
    armed_late_with_receives_left: PLAIN, WAKEUP, "No process of the run";
    armed_late_while_peer_polls: ALL, WAKEUP, "No process of the run";
    buffer_reused: ALL, "finding: buffer-in-flight", "IBV_WR_SEND of 4096 bytes", "buffer_reused (";
    region_unmapped: ALL, STALE, "munmap", "unmap (", "was registered at";
    region_mapped_over: ALL, STALE, "MAP_FIXED", "A request from the peer";
    region_moved_over: ALL, STALE, "mremap";
    region_discarded: ALL, STALE, "madvise", "A receive on QP";
    region_freed: ALL, STALE, "A call of free", "allocate_again (";

    @harmless
    woken_by_a_later_message buffer_written_by_device
    region_freed_but_kept region_partly_discarded shared_region_discarded
}

#[test]
fn a_recurring_refusal_is_one_note() {
    run(PLAIN, "full_receive_queue").that(|report| report.errors.matches(REFUSED).count() == 1);
}

#[test]
fn like_notes_of_several_processes_are_counted() {
    shell("softcm run --private --check -- sh -c 'for _ in 1 2 3; do mistakes deregistered_lkey; done'")
        .that(|report| report.errors.matches(ERROR).count() == 1)
        .says("3 times in all");
}

#[test]
fn an_injected_error_names_its_rule_and_is_no_refusal() {
    for rule in [
        "wc=RETRY_EXC_ERR:send@1",
        "wc=LOC_PROT_ERR:recv@1",
        "wc=REM_ACCESS_ERR:send@1",
        "lose:send@1",
    ] {
        let report = run(&format!("{PLAIN} --fault {rule}"), "no_receive fixed");
        let named = format!("fault rule '{rule}'");
        report
            .says(&named)
            .that(|it| it.errors.matches(&named).count() == it.errors.matches(ERROR).count());
    }
    run("--check --fault fail=ENOMEM:ibv_create_qp", "no_receive fixed")
        .that(|report| !report.errors.contains("note:"));
}

#[test]
fn only_the_strictest_level_fails_for_memory_overruns_and_crashes() {
    for case in ["buffer_reused", "region_unmapped"] {
        run("--check=strict", case).succeeds_silently();
    }
    run("--check=strict", "cq_too_small").exits(0);
    run(ALL, "cq_too_small").exits(70).says("finding: cq-overrun");
    let crash = "-- sh -c 'sh -c \"kill -SEGV \\$\\$\"; true'";
    shell(&format!("softcm run --private --check=strict {crash}")).exits(0).says("crash: ");
    shell(&format!("softcm run --private {ALL} {crash}")).exits(70).says("crash: ");
    shell(&format!("softcm run --private {ALL} -- sh -c 'kill -SEGV $$' || echo status $?"))
        .says("status 139");
}

#[test]
fn memory_is_watched_on_the_strict_card_too() {
    for (case, finding) in
        [("buffer_reused", "finding: buffer-in-flight"), ("region_unmapped", STALE)]
    {
        explained(case, STRICT_CARD, finding, &[]);
    }
}

#[test]
fn what_a_library_asks_beyond_the_card_is_noted_only_if_the_process_then_fails() {
    let in_library = "softcm run --private --check -- host $PROGRAMS/mistakes.so too_many_elements";
    shell(in_library).that(|report| !report.errors.contains(REFUSED));
    let fails = "softcm run --private --check -- host $PROGRAMS/mistakes.so inline_demanded";
    shell(fails).exits(4).says(REFUSED).says("max_inline_data");
}

#[test]
fn notes_go_into_the_trace_and_its_ladders() {
    shell(
        "softcm run --private --check --trace t -- mistakes full_receive_queue 2>/dev/null
         softcm trace show t; softcm trace html t -o page.html; cat page.html",
    )
    .says("note refused")
    .says("1000 times in all")
    .says("data-kind=\"note\"");
}
