//! The threads of one process, and the state of each.

use std::fs;

use procfs_core::FromBufRead;
use procfs_core::process::Status;
use softcm_report::check::{Thread, Wait};

use super::blocked::BlockedThread;
use super::{ids_in, is_dead};

/// softcm's own threads in a program have names that start with this. By default a thread is named
/// after its program's file, and a file's name has no slash.
const OWN_THREADS: &str = "softcm/";

#[derive(Clone, Default)]
pub(crate) struct Threads {
    pub(crate) program: Vec<Thread>,
    pub(crate) softcm: Vec<Thread>,
    /// The signals that have a handler or are being waited for, with signal 1 as the lowest bit.
    pub(crate) noticed_signals: u64,
    /// Each thread's id and count of switches, if they all slept and only running could change what
    /// they wait for.
    sleepers: Option<Vec<(u32, u64)>>,
}

/// An entry of `/proc/PID/task`.
struct Task {
    /// Its id in our pid namespace.
    outer_tid: u32,
    path: String,
    /// `None` if the file is there but cannot be parsed, which must not pass for the thread's end.
    status: Option<Status>,
}

impl Task {
    fn all(pid: u32) -> impl Iterator<Item = Self> {
        ids_in(&format!("/proc/{pid}/task")).filter_map(move |outer_tid| {
            let path = format!("/proc/{pid}/task/{outer_tid}");
            let bytes = fs::read(format!("{path}/status")).ok()?;
            // A thread's name may be any bytes, and the parser takes only UTF-8.
            let status = Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok();
            Some(Self { outer_tid, path, status })
        })
    }

    /// Its id in its own pid namespace, which is the one in its records.
    fn inner_tid(&self) -> u32 {
        let innermost = self.status.as_ref().and_then(|status| status.nspid.as_ref()?.last());
        innermost.map_or(self.outer_tid, |&tid| tid as u32)
    }

    fn switches(&self) -> u64 {
        let counts = |it: &Status| [it.voluntary_ctxt_switches, it.nonvoluntary_ctxt_switches];
        self.status.iter().flat_map(counts).flatten().sum()
    }

    fn state(&self) -> Option<char> {
        self.status.as_ref()?.state.chars().next()
    }
}

/// Translates `tid` from the pid namespace of its process to ours.
pub(crate) fn outer_tid(pid: u32, tid: u32) -> Option<u32> {
    Task::all(pid).find(|task| task.inner_tid() == tid).map(|task| task.outer_tid)
}

/// `None` if the process has ended. Thread ids are those of the process's own pid namespace.
pub(crate) fn threads(pid: u32) -> Option<Threads> {
    threads_since(pid, None)
}

/// The same, but a wait on thousands of descriptors is not examined again until a thread has run.
pub(crate) fn threads_since(pid: u32, earlier: Option<&Threads>) -> Option<Threads> {
    let living: Vec<_> = Task::all(pid).filter(|task| !task.state().is_some_and(is_dead)).collect();
    let tids: Vec<_> = living.iter().map(Task::inner_tid).collect();
    let sleeper =
        |task: &Task| (task.state() == Some('S')).then(|| (task.outer_tid, task.switches()));
    let sleepers: Option<Vec<_>> = living.iter().map(sleeper).collect();
    if let Some(same) = earlier.filter(|it| sleepers.is_some() && it.sleepers == sleepers) {
        return Some(same.clone());
    }
    let mut threads = Threads { sleepers, ..Threads::default() };
    for (task, &tid) in living.iter().zip(&tids) {
        let Some(status) = &task.status else {
            threads.program.push(Thread { tid, wait: Wait::Nothing, switches: 0 });
            continue;
        };
        let mut blocked = BlockedThread {
            pid,
            path: &task.path,
            tids: &tids,
            awaited_signals: 0,
            has_timer: false,
        };
        let wait = match task.state() {
            Some('T' | 't') => Wait::Continue,
            Some('S') => blocked.wait().unwrap_or(Wait::Nothing),
            _ => Wait::Nothing,
        };
        threads.noticed_signals |= status.sigcgt | blocked.awaited_signals;
        threads.sleepers.take_if(|_| blocked.has_timer);
        let is_ours = status.name.starts_with(OWN_THREADS);
        let list = if is_ours { &mut threads.softcm } else { &mut threads.program };
        list.push(Thread { tid, wait, switches: task.switches() });
    }
    (!tids.is_empty()).then_some(threads)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_not_utf8_is_read() {
        let look = || {
            rustix::thread::set_name(c"softcm/\xff) :\n").unwrap();
            threads(std::process::id()).unwrap().softcm.len()
        };
        assert_eq!(std::thread::spawn(look).join().unwrap(), 1);
    }

    #[test]
    fn a_process_that_is_gone_has_no_threads() {
        assert!(threads(u32::MAX).is_none());
    }
}
