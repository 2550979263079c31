//! Which processes descend from this one, and how one ended.

use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::{ids_in, is_dead};

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Every living descendant of this process, except `excluded` and their descendants.
pub(crate) fn descendants(excluded: &[u32]) -> Vec<u32> {
    let with_parent = |pid| {
        // A process whose main thread has exited shows as a zombie while its other threads run.
        let stat = stat(pid).filter(|stat| !is_dead(stat.state) || stat.num_threads > 1)?;
        Some((pid, stat.ppid as u32))
    };
    let all: Vec<(u32, u32)> =
        ids_in("/proc").filter(|pid| !excluded.contains(pid)).filter_map(with_parent).collect();
    let mut found = vec![std::process::id()];
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found.extend(all.iter().filter(|(_, parent)| *parent == pid).map(|(child, _)| child));
        next += 1;
    }
    found.split_off(1)
}

/// The wait status of a process that has ended and has not been reaped.
pub(crate) fn zombie_status(pid: u32) -> Option<i32> {
    stat(pid)?.exit_code
}

/// Whether every thread of the process is stopped, or has ended.
pub(crate) fn is_stopped(pid: u32) -> bool {
    let is_at_rest = |stat: Stat| matches!(stat.state, 'T' | 't') || is_dead(stat.state);
    ids_in(&format!("/proc/{pid}/task"))
        .all(|tid| Stat::from_file(format!("/proc/{pid}/task/{tid}/stat")).map_or(true, is_at_rest))
}
