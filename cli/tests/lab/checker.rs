//! Each bug of `bugs.c` gets its finding and no other, and its corrected twin gets none.

use crate::support::shell;

const CHECKED: &str = "softcm run --private --check=strict --";

fn check(case: &str, finding: &str, words: &[&str]) {
    let report = shell(&format!("{CHECKED} bugs {case}"))
        .exits(70)
        .that(|report| report.errors.starts_with(&format!("softcm: finding: {finding} in bugs")))
        .that(|report| {
            let mut findings = report.errors.lines().filter(|line| line.contains(": finding: "));
            findings.all(|line| line.contains(finding))
        })
        .says(&format!("{case} ("))
        .says("bugs.c:")
        .says("Fix: ");
    words.iter().fold(report, |report, words| report.says(words));
    shell(&format!("{CHECKED} bugs {case} fixed")).succeeds_silently();
}

macro_rules! bugs {
    ($($case:ident: $finding:literal $(, $words:literal)*;)*) => {
        $(#[test]
        fn $case() {
            check(stringify!($case), $finding, &[$($words),*]);
        })*

        #[test]
        fn every_case_is_run() {
            assert_eq!(shell("bugs").out, concat!($(stringify!($case), "\n"),*));
        }
    };
}

bugs! {
    destroy_after_rejected: "unacked-cm-event", "rdma_destroy_id is blocked", "REJECTED was fetched at";
    destroy_inside_handler: "unacked-cm-event", "DISCONNECTED was fetched at";
    destroy_listener_inside_handler: "unacked-cm-event", "The last was CONNECT_REQUEST";
    migrate_inside_handler: "unacked-cm-event", "rdma_migrate_id is blocked";
    ack_left_to_another_thread: "unacked-cm-event";
    cq_event_never_acked: "unacked-cq-event", "1 event fetched and 0 acknowledged";
    ack_for_each_completion: "over-acked-cq-event", "1 event fetched and 3 acknowledged";
    async_event_never_acked: "unacked-async-event", "ibv_destroy_qp is blocked";
    pd_before_mr: "busy-destroy", "is still held by MR 1", "MR 1 was made at";
    cq_before_qp: "busy-destroy", "CQ 1 is still held by QP";
    channel_before_cq: "busy-destroy", "is still held by CQ 1";
    mr_before_window: "busy-destroy", "failed with EINVAL", "still held by a bound memory window";
    wait_after_rejected: "event-cannot-come", "its last event, REJECTED";
    poll_after_rejected: "event-cannot-come", "The thread waits at";
    epoll_after_rejected: "event-cannot-come", "The thread waits at";
    wait_after_timewait_exit: "event-cannot-come", "its last event, TIMEWAIT_EXIT";
    join_idle_event_thread: "event-cannot-come", "await_disconnected";
    last_cq_event: "event-cannot-come", "has no QP";
    cq_not_armed_again: "event-cannot-come", "is not armed";
    disconnect_ignored: "unanswered-disconnect";
    rejected_ids_kept: "leak", "3 ids", "rdma_reject does not destroy";
    disconnect_after_removal: "use-after-removal", "rdma_disconnect failed";
    listen_after_removal: "use-after-removal", "rdma_listen failed with ENXIO";
    removal_never_fetched: "removal-ignored", "was never fetched";
    objects_kept_after_removal: "removal-ignored", "still has CQ 1";
}

#[test]
fn a_leak_is_a_warning_unless_strict() {
    shell("softcm run --private --check -- bugs rejected_ids_kept").exits(0).says("warning: leak");
}

#[test]
fn a_librdmacm_that_came_with_a_plug_in_is_found() {
    let plug_in = "host $PROGRAMS/bugs.so destroy_after_rejected";
    shell(&format!("softcm run --private -- {plug_in} fixed")).succeeds_silently();
    shell(&format!("{CHECKED} {plug_in}")).exits(70).says("unacked-cm-event").says("bugs.c:");
}

#[test]
fn without_a_finding_the_status_is_the_commands() {
    shell(&format!("{CHECKED} sh -c 'pair 2>/dev/null && exit 3'")).exits(3);
}

#[test]
fn ending_a_run_spares_the_reader_of_its_report() {
    shell(
        "mkfifo done
         softcm run --private --check -- bugs destroy_after_rejected 2> >(cat; echo >done) || true
         cat done",
    )
    .says("1 finding; the run was ended");
}

#[test]
fn records_that_cannot_be_written_fail_the_run() {
    let full = "ln -sf /dev/full $SOFTCM_LAB/journal; pair";
    shell(&format!("softcm run --private --check -- bash -c '{full}'"))
        .exits(125)
        .says("could not write its records: No space left on device");
}
