//! Turns every size and offset that softcm declares into an assertion about `rdma-sys`.

use std::fmt::Write;
use std::path::Path;

/// Later headers add fields at the end of these.
const GROWS_AT_END: &[&str] = &["ibv_port_attr", "ibv_qp_ex", "ibv_device_attr_ex"];
/// And at the front of this one, so its offsets count from its end.
const GROWS_AT_FRONT: &str = "verbs_context";

/// The last field of `ibv_qp_ex` is newer than the installed header.
const NEWEST_FIELD: &str = "wr_flush";

/// `rdma-sys` has its own names for keywords and anonymous unions.
fn their_name<'a>(layout: &str, field: &'a str) -> &'a str {
    match (layout, field) {
        (_, "r#type") => "type_",
        ("ibv_wc" | "ibv_send_wr", "imm_data") => "imm_data_invalidated_rkey_union",
        ("ibv_send_wr", "bind_mw") => "bind_mw_tso_union",
        _ => field,
    }
}

fn main() {
    let mut source = String::new();
    let mut require = |claim: String| writeln!(source, "const _: () = assert!({claim});").unwrap();
    for layout in softcm_abi::layouts() {
        let newest = layout.fields.iter().find(|(field, _)| *field == NEWEST_FIELD);
        let (name, size) = (layout.name, newest.map_or(layout.size, |(_, offset)| *offset));
        let their_size = format!("size_of::<rdma_sys::{name}>()");
        let grows = name == GROWS_AT_FRONT || GROWS_AT_END.contains(&name);
        require(format!("{their_size} {} {size}", if grows { ">=" } else { "==" }));
        let known = layout.fields.iter().filter(|(field, _)| *field != NEWEST_FIELD);
        for (field, offset) in known.filter(|(field, _)| !field.starts_with('_')) {
            let theirs =
                format!("std::mem::offset_of!(rdma_sys::{name}, {})", their_name(name, field));
            require(match name {
                GROWS_AT_FRONT => format!("{their_size} - {theirs} == {}", size - offset),
                _ => format!("{theirs} == {offset}"),
            });
        }
    }
    let count = source.lines().count();
    writeln!(source, "const LAYOUT_CHECKS: usize = {count};").unwrap();
    std::fs::write(Path::new(&std::env::var("OUT_DIR").unwrap()).join("layouts.rs"), source)
        .unwrap();
}
