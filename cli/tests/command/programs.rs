//! Programs that softcm enters, and those that it cannot.

use crate::support::{assert_fails, printed, shell};
use tempfile::TempDir;

const LIST_DEVICES: &str = r#"
#include <infiniband/verbs.h>
#include <stdio.h>
int main(void) {
    struct ibv_device **list = ibv_get_device_list(NULL);
    puts(ibv_get_device_name(list[0]));
    ibv_free_device_list(list);
}"#;
const EXIT_3: &str = "int main(void) { return 3; }";

/// Returns the folder and the program's path.
pub(crate) fn compile(source: &str, flags: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("program").display().to_string();
    printed(&format!("cc -x c - -o '{program}' {flags} <<'END'\n{source}\nEND"));
    (folder, format!("'{program}'"))
}

#[test]
fn the_demo_runs_rping() {
    let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/../conformance/demo");
    let outcome = shell(&format!("'{demo}'"));
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    assert_eq!(outcome.out.matches("ping data: rdma-ping-").count(), 5, "{outcome:?}");
}

#[test]
fn a_program_built_with_address_sanitizer_finds_the_device() {
    let (_folder, program) = compile(LIST_DEVICES, "-fsanitize=address -libverbs");
    assert_eq!(printed(&format!("softcm run --private {program}")), "softcm0");
}

#[test]
fn a_static_program_runs_with_a_warning() {
    for flag in ["-static", "-static-pie"] {
        let (_folder, program) = compile(EXIT_3, flag);
        assert_fails(&format!("softcm run --private {program}"), 3, "statically linked");

        printed(&format!("echo '#!'{program} >{program}.sh; chmod +x {program}.sh"));
        assert_fails(&format!("softcm run --private {program}.sh"), 3, "statically linked");
    }
}

#[test]
fn a_program_for_another_machine_or_c_library_is_refused() {
    let (_folder, program) = compile(EXIT_3, "");
    // 22 in the header's machine field is S/390.
    printed(&format!(r"printf '\26\0' | dd of={program} bs=1 seek=18 conv=notrunc status=none"));
    assert_fails(&format!("softcm run {program}"), 126, "another architecture");

    let (_folder, program) = compile(EXIT_3, "-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1");
    assert_fails(&format!("softcm run {program}"), 126, "musl");
}

#[test]
fn the_doctor_tests_a_connection_and_says_what_is_missing() {
    let report = printed("softcm doctor");
    assert!(report.contains("ok      self-test       rping made 100"), "{report}");

    let report = printed("softcm=$(command -v softcm); ulimit -n 100; PATH=/none $softcm doctor");
    assert!(report.contains("ulimit -n") && report.contains("install rdmacm-utils"), "{report}");
}

#[test]
fn the_doctor_fails_when_the_self_test_does() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = folder.path().display();
    let outcome =
        shell(&format!("ln -s /bin/false '{folder}/rping'; PATH='{folder}':$PATH softcm doctor"));
    assert!(outcome.status == Some(1) && outcome.out.contains("FAILED  self-test"), "{outcome:?}");
}
