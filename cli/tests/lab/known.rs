//! Known findings, in runs and in sweeps.

use crate::support::shell;

/// `build OUTPUT SOURCE [FLAG…]` compiles a changed copy of a test program.
const BUILD: &str = concat!(
    "lab=",
    env!("CARGO_MANIFEST_DIR"),
    r#"/tests/lab; examples=$lab/../../../examples
    build() { cc -I"$lab" -I"$examples" -o "$@" -lrdmacm -libverbs; }
    "#
);

#[test]
fn a_run_fails_only_on_what_is_new_even_after_a_rebuild() {
    shell(&format!(
        r#"{BUILD}
        run() {{ softcm run --private "$@" && echo "status 0" || echo "status $?"; }}
        echo '# Ours' >k
        run --write-known k -- bugs pd_before_mr
        run --write-known k -- bugs destroy_after_rejected
        run --write-known k -- bugs pd_before_mr
        cat k
        (yes '' | head -n 50 || true; cat "$lab/bugs.c") >moved.c
        build bugs -g -O1 moved.c "$lab/support.c"
        run --known k -- ./bugs pd_before_mr
        run --known k -- ./bugs destroy_after_rejected
        run --known k -- ./bugs cq_before_qp
        run --known k -- ./bugs destroy_inside_handler"#
    ))
    .says(
        "status 0\nstatus 0\nstatus 0\n# Ours\n\
         busy-destroy in bugs at ibv_dealloc_pd from pd_before_mr < main\n\
         unacked-cm-event in bugs at rdma_destroy_id from release < destroy_after_rejected < main\n\
         status 0\nstatus 0\nstatus 70\nstatus 70\n",
    )
    .says("k:3: this entry matched nothing: unacked-cm-event")
    .says("the rest of it was not tested");
}

#[test]
fn a_stripped_programs_entry_hides_no_other_bug_of_its_kind() {
    shell(
        "strip -o fragile $PROGRAMS/fragile
         softcm sweep --write-known k -- ./fragile listen_once >/dev/null; cat k
         softcm sweep --known k -- ./fragile listen_once >/dev/null
         sed -i /rdma_create_event_channel/d k
         softcm sweep --known k -- ./fragile listen_once",
    )
    .exits(1)
    .says("event-cannot-come in fragile at rdma_get_cm_event with \"fail=ENOMEM:rdma_create_id@1 in fragile\"\n")
    .says("hang in fragile with \"fail=EADDRINUSE:rdma_bind_addr@1 in fragile\"\n")
    .says("Entry: crash in fragile at rdma_create_event_channel with \"fail=EMFILE:rdma_create_event_channel@1 in fragile\"")
    .says("crashed            1\nfinding            0");
}

#[test]
fn only_a_new_crash_fails_a_run() {
    shell(
        "crash() { softcm run --private --fault fail=EMFILE:rdma_create_event_channel $1 k -- \
                   sh -c 'fragile listen_once; true' && echo status 0 || echo status $?; }
         touch k; crash --known; crash --write-known; crash --known",
    )
    .says("status 70\nstatus 0\nstatus 0")
    .says("1 new crash");
}

#[test]
fn a_bug_planted_in_the_example_pair_fails_its_gated_sweep_and_nothing_else_does() {
    shell(&format!(
        r#"{BUILD}
        cp "$examples/pair" "$PROGRAMS/client" .
        plant() {{
            sed -i "$1" connection.c; build server -g "$examples/server.c" connection.c
            softcm sweep --jobs 2 --only 'fail=ENOMEM:ibv_* in server' $2 k -- ./pair
        }}
        cp "$examples/connection.c" .
        plant 's/^    if (!succeeded(c->mr, .*/    if (!c->mr) __builtin_abort();\n&/' --write-known >/dev/null
        plant '1s/^/\n\n/' --known >/dev/null
        plant 's/^    if (!succeeded(c->cq, .*/    if (!c->cq) ibv_dealloc_pd(c->pd);\n&/' --known"#
    ))
    .exits(1)
    .says("finding: busy-destroy in server (1 run)")
    .says("known              1\nhung               0\ncrashed            0\nfinding            1");
}

#[test]
fn a_bad_file_is_refused_and_kept_before_anything_runs() {
    for flag in ["run --known", "run --write-known", "sweep --known", "sweep --write-known"] {
        shell(&format!(
            "echo 'crash in a\nlek in a' >k; softcm {flag} k -- touch ran || echo status $?; ls; cat k"
        ))
        .says("k: line 2: 'lek' is not")
        .that(|run| run.out == "status 125\nk\ncrash in a\nlek in a\n");
    }
    shell("softcm run --known missing -- true").exits(125).says("missing: No such file");
}

#[test]
fn a_known_bug_that_stops_the_clean_run_does_not_pass_for_a_sweep() {
    shell(
        "softcm run --private --write-known k -- bugs destroy_after_rejected
         softcm sweep --known k -- bugs destroy_after_rejected",
    )
    .exits(125)
    .says("fails with no fault (unacked-cm-event in bugs)");
}
