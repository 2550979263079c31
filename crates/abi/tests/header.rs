//! Compiles every size, offset and constant against the installed `<infiniband/verbs.h>`.

use std::fmt::Write;
use std::process::Command;

/// Newer headers add fields at the end of these.
const GROWS_AT_END: &[&str] = &["ibv_port_attr", "ibv_qp_ex", "ibv_device_attr_ex"];
/// Newer headers add fields at the front of this one, so offsets count from its end.
const GROWS_AT_FRONT: &str = "verbs_context";

fn assertions() -> String {
    let mut source = String::from("#include <infiniband/verbs.h>\n");
    let mut require =
        |claim: String| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap();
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

#[test]
fn layouts_and_constants_match_the_header() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("layouts.c");
    std::fs::write(&path, assertions()).unwrap();
    let output = Command::new("cc").arg("-fsyntax-only").arg(&path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
