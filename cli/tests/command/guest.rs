//! The library inside a process that does unusual things.

use crate::programs::compile;
use crate::support::printed;

fn run(case: &str) -> String {
    let (_folder, program) = compile(include_str!("guest.c"), "-pthread -libverbs");
    printed(&format!("softcm run --private timeout -s KILL 60 {program} {case}"))
}

#[test]
fn a_send_waits_for_a_link_that_lacks_descriptors() {
    assert_eq!(run("short-of-descriptors"), "success");
}

#[test]
fn a_dead_peers_sockets_are_not_watched_though_a_child_holds_them() {
    assert_eq!(run("sockets-held-by-child"), "success");
}

#[test]
fn a_process_ends_with_the_programs_last_thread() {
    for case in ["main-leaves-early", "main-leaves-late"] {
        assert_eq!(run(case), "the last thread ends");
    }
}

#[test]
fn a_pending_cancellation_waits_for_a_verb_to_return() {
    assert_eq!(run("cancel-pending"), "success");
}
