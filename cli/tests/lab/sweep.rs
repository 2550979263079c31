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

#[test]
fn the_plan_does_not_depend_on_retransmissions_and_its_shards_add_up() {
    shell(
        "list() { softcm sweep --list \"$@\"; }
         list -- pair >whole
         list -- sh -c 'softcm fault add drop:REP@1 duplicate:REQ@1 duplicate:DREQ@1; pair' | diff whole -
         for i in 1 2 3; do list --shard $i/3 -- pair | tee $i; test -s $i; done | sort | diff <(sort whole) -
         list --budget 1h -- pair | sort | diff <(sort whole) -
         list --only REQ --only kill:send --skip @2 --skip 'reject*server' --skip delay -- pair",
    )
    .exits(0)
    .that(|list| {
        list.out
            == "kill:REQ@1 in client\nkill:send@1 in client\ndrop:REQ@1 in server\n\
                duplicate:REQ@1 in server\nkill:REQ@1 in server\ndrop:REQ in server\n\
                kill:send@1 in server\n"
    });
}

#[test]
fn a_pattern_that_matches_nothing_is_refused() {
    for flag in ["--only", "--must-pass"] {
        shell(&format!("softcm sweep {flag} dorp -- pair"))
            .exits(125)
            .says("'dorp' matches no fault");
    }
    shell("softcm sweep --skip '*' -- pair").exits(125).says("leaves no fault");
}

#[test]
fn expectations_fail_the_runs_that_miss_them() {
    let sweep =
        |flags| shell(&format!("softcm sweep --only duplicate:REP --only ibv_reg_mr {flags}"));
    sweep("--must-pass duplicate --wrong-exit 2 -- pair").exits(0);
    sweep("--must-pass 'ibv_reg_mr*server' -- pair").exits(1).says("not survived       1");
    sweep("--wrong-exit 3,2 --skip @2 --write-known k -- sh -c 'live warms_up_first || exit 2'")
        .exits(1)
        .says("wrong result: exit status 2 (1 run)");
}

#[test]
fn a_budget_leaves_runs_for_the_next_sweep() {
    shell(
        r#"command=(sh -c 'echo >>runs; fragile listen_once || { test -e quick || sleep 600; false; }')
           sweep() { softcm sweep --only rdma_listen --timeout 9999 --out o --resume "$@"; }
           sweep --budget 5s --junit j.xml -- "${command[@]}"
           cat o/left.txt; grep -c 'the budget ran out' j.xml
           touch quick; rm runs
           sweep -- "${command[@]}"; sweep -- "${command[@]}"
           test ! -e o/left.txt; echo "made $(wc -l <runs)"
           sweep -- pair"#,
    )
    .says("The budget covered 0 of 1 faults")
    .says("fail=EADDRINUSE:rdma_listen@1 in fragile\n1\n")
    .says("made 1")
    .exits(125)
    .says("those of another sweep");
}

#[test]
fn runs_with_networks_of_their_own_can_bind_one_port() {
    let bind = "import socket, subprocess, sys
s = socket.create_server(('192.0.2.7', 7000)); sys.exit(subprocess.call(sys.argv[1:]))";
    shell(&format!(
        r#"unshare -rn bash -ec 'ip link set lo up; ip addr add 192.0.2.7/24 dev lo
           python3 -c "$0" softcm sweep --own-network --jobs 2 --only duplicate:REP --must-pass REP \
               -- python3 -c "$0" pair' "{bind}""#
    ))
    .exits(0)
    .says("passed             2");
}

#[test]
fn a_deep_sweep_adds_races_to_the_plan_on_any_card() {
    shell(
        "softcm sweep --list -- pair | sort >usual; softcm sweep --list --deep -- pair | sort >deep
         comm -23 usual deep; ! grep -E 'destroy|flap|delay=200' usual
         softcm sweep --deep --card strict --seed 7 --check=strict --must-pass delay --jobs 2 \
             --only 'delay*rdma_destroy_id*client' --only 'delay*ibv_dereg_mr*client' \
             --only 'late=*send@1*client' -- pair",
    )
    .exits(0)
    .that(|sweep| sweep.out.starts_with("passed: exit status 0 (4 runs)"))
    .says("--check=strict --time-scale 50 --card strict --seed 7 -- pair");
}

#[test]
fn a_run_in_which_a_stall_timed_a_handshake_out_is_made_again() {
    shell(
        r#"cat >stalls <<'END'
           test -e stalled && exec pair
           touch stalled; mkfifo ports
           server 127.0.0.1 0 1 >ports & read -r port <ports
           kill -STOP $!; client 127.0.0.1 $port; kill -CONT $!
           until test $(grep -c '"received","kind":"REQ"' o/000.jsonl) = 16; do sleep 0.01; done
           kill $!; exit 1
END
           softcm sweep --out o --only duplicate:REP -- sh stalls"#,
    )
    .exits(0)
    .says("without faults: a process stalled")
    .says("--time-scale 10 -- sh stalls");
    shell("softcm sweep --only 'drop:REQ in' -- pair").that(|it| !it.errors.contains("stalled"));
}

#[test]
fn the_two_sides_of_a_fork_are_named_by_that() {
    shell(
        "softcm sweep --only fail=EMFILE:rdma_create_event_channel@1 --list -- live forks
         softcm run --private --fault 'fail=EMFILE:rdma_create_event_channel in live#child' -- live forks",
    )
    .that(|run| {
        run.out
            == "fail=EMFILE:rdma_create_event_channel@1 in live#child\n\
                fail=EMFILE:rdma_create_event_channel@1 in live#parent\nthe child failed\n"
    });
}
