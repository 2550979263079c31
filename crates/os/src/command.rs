//! The command line that a process was started with.

use std::sync::OnceLock;

/// This process's, as of the first call. Servers overwrite theirs with a title.
pub fn line() -> &'static [String] {
    static LINE: OnceLock<Vec<String>> = OnceLock::new();
    LINE.get_or_init(|| current_line("self"))
}

/// What `/proc` shows now. `process` is one of its folders.
pub fn current_line(process: &str) -> Vec<String> {
    let bytes = std::fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}
