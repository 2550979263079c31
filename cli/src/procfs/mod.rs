//! Looks at the run's processes from outside, through `/proc`.
//!
//! A process can vanish between any two reads. A thread whose wait cannot be read counts as
//! running, so a restricted `/proc` can delay the report of a hang but never invents one.
//!
//! `procfs-core` parses the files. They are read here by path, as the supervisor looks many times a
//! second, and a handle for each process and thread would add system calls to every look.

mod blocked;
mod processes;
mod threads;

use std::fs;

pub(crate) use processes::{descendants, is_stopped, zombie_status};
pub(crate) use threads::{Threads, outer_tid, threads, threads_since};

/// The pids or thread ids in a folder of `/proc`.
pub(crate) fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Whether a state's letter says that the thread has ended: it is a zombie, or is being reaped.
fn is_dead(state: char) -> bool {
    matches!(state, 'Z' | 'X')
}
