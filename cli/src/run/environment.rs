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

/// Because of our thread, ThreadSanitizer would otherwise end a forked child that uses RDMA.
const THREADS_AFTER_FORK: &str = "die_after_fork=0";

pub(crate) fn set_environment(command: &mut Command, fabric: &Folder, library: &Path) {
    let inherited = |name| env::var_os(name).unwrap_or_default();
    command
        .env(FABRIC_VARIABLE, fabric.path())
        .env("LD_PRELOAD", preload(&inherited("LD_PRELOAD"), library));
    prepend_option(command, "ASAN_OPTIONS", ANY_LINK_ORDER);
    prepend_option(command, "TSAN_OPTIONS", THREADS_AFTER_FORK);
}

/// The user's libraries come first, so that one which wraps a call finds ours as the next. An
/// enclosing run's library is dropped: a process can have only one.
fn preload(inherited: &OsStr, library: &Path) -> OsString {
    let entries = inherited.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    let kept = entries.filter(|entry| !entry.is_empty() && !Library::is_one(entry.as_ref()));
    kept.chain([library.as_os_str()]).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// Gives a sanitizer an option. It comes first, because the last value given for an option counts.
pub(crate) fn prepend_option(command: &mut Command, variable: &str, option: &str) {
    let inherited = env::var_os(variable).unwrap_or_default();
    let options: OsString = match inherited.as_bytes() {
        [] => option.into(),
        options if options.starts_with(option.as_bytes()) => inherited,
        _ => [option.as_ref(), &*inherited].join(OsStr::new(":")),
    };
    command.env(variable, options);
}
