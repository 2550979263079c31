//! The variables that put a program on a fabric.

use crate::runtime::Library;
use softcm_fabric::{FABRIC_VARIABLE, Folder};
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

/// AddressSanitizer otherwise refuses to start when any library is preloaded.
const ANY_LINK_ORDER: &str = "verify_asan_link_order=0";

pub(crate) fn set_environment(command: &mut Command, fabric: &Folder, library: &Path) {
    let inherited = |name| env::var_os(name).unwrap_or_default();
    command
        .env(FABRIC_VARIABLE, fabric.path())
        .env("LD_PRELOAD", preload(&inherited("LD_PRELOAD"), library))
        .env("ASAN_OPTIONS", asan_options(&inherited("ASAN_OPTIONS")));
}

/// The user's libraries come first, so that one which wraps a call finds ours as the next. An
/// enclosing run's library is dropped: a process can have only one.
fn preload(inherited: &OsStr, library: &Path) -> OsString {
    let entries = inherited.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let kept = entries.filter(|entry| !entry.is_empty() && !Library::is_one(entry.as_ref()));
    kept.chain([library.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// Ours comes first, because the last value given for an option counts.
fn asan_options(inherited: &OsStr) -> OsString {
    match inherited.as_bytes() {
        [] => ANY_LINK_ORDER.into(),
        options if options.starts_with(ANY_LINK_ORDER.as_bytes()) => inherited.into(),
        _ => [ANY_LINK_ORDER.as_ref(), inherited].join(OsStr::new(":")),
    }
}
