//! Each rule has the consequences that its case in `faults.c` demands.

use crate::support::shell;

fn provoke(case: &str, flags: &str) {
    shell(&format!("softcm run --private --check=strict {flags} -- faults {case}"))
        .succeeds_with_only_notes();
}

macro_rules! faults {
    ($($case:ident: $($flags:literal),*;)*) => {
        $(#[test]
        fn $case() {
            $(provoke(stringify!($case), $flags);)*
        })*

        #[test]
        fn every_case_is_run() {
            assert_eq!(shell("faults").out, concat!($(stringify!($case), "\n"),*));
        }
    };
}

faults! {
    all_goes_well:
        "--time-scale 10 --fault drop:REQ@1",
        "--fault duplicate:REQ --fault duplicate:REP --fault duplicate:RTU --fault duplicate:DREQ";
    requests_lost: "--time-scale 100 --fault drop:REQ";
    confirmations_lost: "--time-scale 30 --fault drop:RTU";
    reply_rejected: "--fault reject=28:REP";
    client_dies_before_confirming: "--fault kill:REP";
    stale_on_reconnecting: "--fault reject=10:REQ@2";
    fourth_request_accepted: "--fault reject=28:REQ@1-3";
    burst_of_requests: "--fault burst=8:REQ";
    lookup_rejected: "--fault reject=2:SIDR_REQ";
    disconnect_request_lost: "--time-scale 50 --fault drop:DREQ";
    disconnect_reply_lost: "--time-scale 50 --fault drop:DREP";
    hanging_up_takes_200_ms: "--fault delay=200ms:DREP", "--fault delay=200ms:rdma_disconnect@2";
    unreachable_after_disconnected: "--fault unreachable:DISCONNECTED";
    timewait_exit_takes_200_ms: "--time-scale 50 --fault delay=200ms:TIMEWAIT_EXIT";
    first_timewait_exit_never_comes: "--time-scale 50 --fault drop:TIMEWAIT_EXIT@1";
    all_get_device_removal: "--fault remove-device:ESTABLISHED@2";
    all_get_addr_change: "--fault addr-change:ESTABLISHED@2";
    address_unreachable: "--fault fail=EHOSTUNREACH:resolve-addr";
    route_times_out: "--fault fail=ETIMEDOUT:resolve-route";
    second_qp_lacks_memory: "--fault fail=ENOMEM:ibv_create_qp@2", "--fault fail=ENOMEM:rdma_create_qp@2";
    confirming_fails: "--fault fail=ENOMEM:rdma_establish";
    second_post_is_refused: "--fault fail=ENOMEM:ibv_post_recv@2";
    hundredth_send_fails_then_disconnected: "--fault wc=RETRY_EXC_ERR:send@100";
    port_goes_down_at_a_send: "--fault port-down:send@2";
    port_flaps_for_200_ms: "--fault port-flap=200ms:send@1";
    port_returns_though_its_process_ended: "--fault port-flap=200ms:ibv_alloc_pd@1";
    request_outlasts_an_outage: "--time-scale 10 --fault port-flap=50ms:REQ@1";
    port_follows_the_command: "";
    disconnected_then_send_fails: "--time-scale 50 --fault 'kill:ESTABLISHED in faults#1'";
    receive_is_too_short: "--fault wc=LOC_LEN_ERR:recv@1";
    refused_receives_do_not_count: "--fault wc=LOC_LEN_ERR:recv@1";
    second_write_of_a_batch_is_denied: "--fault wc=REM_ACCESS_ERR:write@2";
}

#[test]
fn a_request_is_sent_sixteen_times() {
    shell(
        r#"softcm run --private --time-scale 100 --fault drop:REQ --trace t -- faults requests_lost
           grep -c '"way":"sent","kind":"REQ"' t"#,
    )
    .that(|outcome| outcome.out == "16\n");
}

#[test]
fn a_misspelt_rule_is_refused_before_anything_runs() {
    shell("softcm run --fault drop:RTO -- echo ran")
        .exits(125)
        .says("drop:RTU")
        .that(|outcome| outcome.out.is_empty());
    shell(r"printf '\xef\xbb\xbfdrop:REQ\r\ndorp:REP\r\n' >f; softcm run --faults f -- echo ran")
        .exits(125)
        .says("line 2")
        .that(|outcome| outcome.errors.matches("drop:REP").count() == 1);
}

#[test]
fn a_rule_that_never_fired_fails_the_run() {
    shell("softcm run --private --fault drop:REQ@2 -- pair")
        .exits(125)
        .says("REQ occurred only once");
}

#[test]
fn occurrences_are_counted_over_all_processes_unless_one_is_named() {
    for rule in ["fail=EMFILE:rdma_create_id@2", "fail=EMFILE:rdma_create_id@1 in client"] {
        shell(&format!("softcm run --private --fault '{rule}' -- sh -c 'bugs pd_before_mr fixed && client 127.0.0.1 7'"))
            .exits(1)
            .says("client: rdma_create_id: Too many open files");
    }
}

#[test]
fn a_rule_meets_messages_that_leave_the_run() {
    shell(
        r#"softcm run --private -- bash -c 'server 127.0.0.1 0 1 | { read -r port
           softcm run --fault reject=10:REQ@1 -- client 127.0.0.1 $port; }'"#,
    )
    .exits(0)
    .says("REJECTED, status 10")
    .says("3 messages echoed");
}

#[test]
fn an_interrupted_run_dies_of_the_signal_though_a_rule_never_fired() {
    let python = "import subprocess, sys; print('status', subprocess.call(sys.argv[1:]))";
    shell(&format!(
        "python3 -c \"{python}\" softcm run --private --fault drop:REQ -- \
         env --default-signal=INT sh -c 'kill -INT $$'"
    ))
    .says("status -2");
}

#[test]
fn the_lab_does_not_change_who_may_bind_a_low_port() {
    shell(
        "unshare -r softcm run --private --check -- bash -o pipefail -c \
         'server 127.0.0.1 80 1 | { read -r port; client 127.0.0.1 $port; cat; }'",
    )
    .exits(0)
    .says("messages echoed");
}
