//! `softcm play`.

use crate::support::{assert_fails, printed, shell};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/play/tests/samples/v1.txt");
/// The sequence that the help gives as its example.
const EXAMPLE: &str = "softcm play --help | sed '1,/where crossed.txt/d'";

#[test]
fn the_example_in_the_help_prints_its_answers_and_its_ladder() {
    let output = printed(&format!("{EXAMPLE} | softcm play -"));
    let held = "disconnect r1 -> ok [AB]  # held: DREQ from c, DREQ from r1";
    for part in [held, "Below, l is id 1, c is id 2, r1 is id 3.", "|<------ DREQ -----|"] {
        assert!(output.contains(part), "{part} is not in {output}");
    }
    assert!(printed(&format!("{EXAMPLE} | softcm play --fields -")).contains("qp_num = 1002"));
}

#[test]
fn the_answers_are_a_sequence_file_that_checks_itself() {
    let play = format!("softcm play --no-ladder '{SAMPLE}'");
    assert_eq!(printed(&format!("{play} | softcm play --no-ladder -")), printed(&play));
    let changed = format!("{play} | sed 's/listen l -> ok/listen l -> EINVAL/' | softcm play -");
    assert_fails(&changed, 1, "line 4: listen l: expected 'EINVAL', got 'ok'");
}

#[test]
fn the_trace_is_one_that_softcm_trace_draws() {
    let folder = tempfile::tempdir().unwrap();
    let start = format!("cd '{}' && {EXAMPLE} >steps &&", folder.path().display());
    let script = "softcm play --trace t steps >/dev/null && softcm trace show t";
    assert!(printed(&format!("{start} {script}")).contains("fault release:DREQ"));
    assert_fails(&format!("{start} softcm play --trace ./steps steps"), 125, "the sequence itself");
    assert_fails(&format!("{start} softcm play --trace t '{SAMPLE}'"), 125, "with one sequence");
}

#[test]
fn a_bad_file_is_refused_before_anything_is_played() {
    let outcome = shell(r"printf 'drain\nsequence b\nlisen l' | softcm play -");
    assert_eq!((outcome.status, &*outcome.out), (Some(125), ""));
    assert!(outcome.errors.contains("line 3: 'lisen' is not a step"), "{outcome:?}");
    assert_fails("softcm play /dev/zero", 125, "at most 1048576 bytes");
    assert_fails("softcm play /no/such/file", 125, "No such file");
    assert_fails("echo drop RTU | softcm play -", 0, "warning: -: line 1: drop RTU: it met no");
}
