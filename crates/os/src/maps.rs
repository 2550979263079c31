//! What is mapped into this process. Unlike the loader's list, reading it takes no lock that a
//! forked child could have inherited.

use std::ops::Range;

/// One line of `/proc/self/maps`.
pub struct Area {
    pub range: Range<usize>,
    pub is_accessible: bool,
    pub is_executable: bool,
    /// Where it starts in its file.
    pub offset: u64,
    /// Empty for anonymous memory.
    pub path: String,
}

/// In order of address. `None` without `/proc`.
pub fn areas() -> Option<Vec<Area>> {
    let text = std::fs::read("/proc/thread-self/maps").ok()?;
    String::from_utf8_lossy(&text).lines().map(parse).collect()
}

fn parse(line: &str) -> Option<Area> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let rights = fields.next()?;
    Some(Area {
        range: usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?,
        is_accessible: !rights.starts_with("---"),
        is_executable: rights.contains('x'),
        offset: u64::from_str_radix(fields.next()?, 16).ok()?,
        path: fields.nth(2).unwrap_or_default().trim_start().to_owned(),
    })
}
