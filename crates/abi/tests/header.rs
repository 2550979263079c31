//! Compiles every size, offset and constant against the installed `<infiniband/verbs.h>`.

use std::fmt::Write;
use std::process::{Command, Output};

/// Newer headers add fields at the end of these.
const GROWS_AT_END: &[&str] = &["ibv_port_attr", "ibv_qp_ex", "ibv_device_attr_ex"];
/// Newer headers add fields at the front of this one, so offsets count from its end.
const GROWS_AT_FRONT: &str = "verbs_context";

const INCLUDE: &str = "#include <infiniband/verbs.h>\n";

/// The header of rdma-core 44 has no FLUSH, so its `ibv_qp_ex` is also one slot shorter.
fn concerns_flush(claim: &str) -> bool {
    let names_it = claim.to_lowercase().contains("flush") && !claim.contains("FLUSH_ERR");
    names_it || claim.starts_with("sizeof(struct ibv_qp_ex)")
}

fn assertions() -> String {
    let has_flush = compile(&format!("{INCLUDE}int opcode = IBV_WR_FLUSH;")).status.success();
    let mut source = String::from(INCLUDE);
    let mut require = |claim: String| {
        if has_flush || !concerns_flush(&claim) {
            writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
        }
    };
    for layout in softcm_abi::layouts() {
        let (name, size) = (layout.name, layout.size);
        let grows = name == GROWS_AT_FRONT || GROWS_AT_END.contains(&name);
        require(format!("sizeof(struct {name}) {} {size}", if grows { ">=" } else { "==" }));
        for (field, offset) in layout.fields.iter().filter(|(field, _)| !field.starts_with('_')) {
            let actual = format!("offsetof(struct {name}, {})", field.trim_start_matches("r#"));
            require(match name {
                GROWS_AT_FRONT => format!("sizeof(struct {name}) - {actual} == {}", size - offset),
                _ => format!("{actual} == {offset}"),
            });
        }
    }
    for (name, value) in softcm_abi::constants() {
        require(format!("{name} == {value}"));
    }
    require(format!("IBV_ACCESS_OPTIONAL_RANGE == {}", softcm_abi::OPTIONAL_ACCESS));
    source
}

fn compile(source: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("layouts.c");
    std::fs::write(&path, source).unwrap();
    Command::new("cc").arg("-fsyntax-only").arg(&path).output().unwrap()
}

#[test]
fn layouts_and_constants_match_the_header() {
    let output = compile(&assertions());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
