//! Lets a private run's processes copy to and from each other under Yama's `ptrace_scope` of 1.
//!
//! That setting admits only a process's ancestors, and the descendants of one tracer that it names.
//! Each process names the `softcm run` that it descends from.

use crate::Folder;
use rustix::fs::OFlags;
use rustix::process::{PTracer, Pid, getpid, getppid, set_ptracer};
use softcm_os::small_file;

/// The pid of the enclosing private run.
pub const TRACER_VARIABLE: &str = "SOFTCM_TRACER";
const MAX_ANCESTORS: usize = 256;

/// It does nothing if the program has named a tracer itself.
pub fn admit_own_run(fabric: &Folder) {
    let number = std::env::var(TRACER_VARIABLE).ok().and_then(|pid| pid.parse().ok());
    let run = number.filter(|pid| *pid > 0).and_then(Pid::from_raw);
    let has_chosen =
        || fabric.open_file(&format!("own-tracer-{}", getpid().as_raw_pid()), OFlags::PATH).is_ok();
    // The pid of a run that has ended may now be a stranger's.
    let is_ancestor = |run: &Pid| {
        let ancestors = std::iter::successors(getppid(), |pid| parent_of(*pid));
        ancestors.take(MAX_ANCESTORS).any(|ancestor| ancestor == *run)
    };
    if let Some(run) = run.filter(|_| is_restricted() && !has_chosen()).filter(is_ancestor) {
        // Without it, data goes through the rings.
        let _ = set_ptracer(PTracer::ProcessID(run));
    }
}

fn is_restricted() -> bool {
    small_file::read("/proc/sys/kernel/yama/ptrace_scope", &mut [0; 128])
        .is_ok_and(|scope| scope == b"1\n")
}

fn parent_of(pid: Pid) -> Option<Pid> {
    let mut room = [0; 128];
    let line = small_file::read(&format!("/proc/{}/stat", pid.as_raw_pid()), &mut room).ok()?;
    let after_name = str::from_utf8(line.rsplit(|byte| *byte == b')').next()?).ok()?;
    Pid::from_raw(after_name.split_whitespace().nth(1)?.parse().ok()?)
}
