//! Finds the processes of hosts by their namespaces, and stops or kills them.

use crate::procfs;
use rustix::process::{Pid, Signal, kill_process};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

const KINDS: [&str; 2] = ["net", "uts"];
/// A process in an uninterruptible sleep acts on its signal when it wakes, and is not waited for.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_micros(500);

/// A host's network namespace and its UTS namespace. They last while this does.
pub(super) struct Namespaces(pub(super) Vec<File>);

impl Namespaces {
    pub(super) fn own() -> io::Result<Self> {
        KINDS
            .iter()
            .map(|kind| File::open(format!("/proc/self/ns/{kind}")))
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// Lets go of the network. What is left still finds the host's processes.
    pub(super) fn into_name(mut self) -> Option<File> {
        self.0.pop()
    }
}

/// The processes that are in any of some namespaces. One that has left a host's network namespace
/// still has its name, and the other way round.
pub(super) struct Residents {
    inodes: BTreeSet<u64>,
    spared: [u32; 2],
}

impl Residents {
    /// Neither this process nor `spared` is ever among them.
    pub(super) fn of<'a>(namespaces: impl IntoIterator<Item = &'a File>, spared: u32) -> Self {
        let inodes =
            namespaces.into_iter().filter_map(|it| Some(it.metadata().ok()?.ino())).collect();
        Self { inodes, spared: [spared, std::process::id()] }
    }

    fn find(&self) -> Vec<u32> {
        // A main thread that has ended shows no namespaces, so each thread is asked until one does.
        let is_resident = |pid: &u32| {
            let inodes = |tid| {
                KINDS.map(|kind| {
                    Some(fs::metadata(format!("/proc/{pid}/task/{tid}/ns/{kind}")).ok()?.ino())
                })
            };
            let shown =
                procfs::ids_in(&format!("/proc/{pid}/task")).map(inodes).find(|it| it[0].is_some());
            shown.into_iter().flatten().flatten().any(|inode| self.inodes.contains(&inode))
        };
        procfs::ids_in("/proc")
            .filter(|pid| !self.spared.contains(pid))
            .filter(is_resident)
            .collect()
    }

    /// Returns those that were running. It looks again until none is, since one may have forked.
    pub(super) fn stop(&self) -> Vec<u32> {
        let mut stopped = BTreeSet::new();
        self.signal_until_none(Signal::STOP, |pid| {
            let is_running = !procfs::is_stopped(pid);
            stopped.extend(is_running.then_some(pid));
            is_running
        });
        stopped.into_iter().collect()
    }

    /// Continues those of `stopped` that are still here.
    pub(super) fn resume(&self, stopped: &[u32]) {
        self.find()
            .into_iter()
            .filter(|pid| stopped.contains(pid))
            .for_each(|pid| send(pid, Signal::CONT));
    }

    /// They are stopped first, so that none sees another die and acts on it.
    pub(super) fn kill(&self) {
        self.find().into_iter().for_each(|pid| send(pid, Signal::STOP));
        self.signal_until_none(Signal::KILL, |_| true);
    }

    fn signal_until_none(&self, signal: Signal, mut is_due: impl FnMut(u32) -> bool) {
        let began = Instant::now();
        loop {
            let due: Vec<_> = self.find().into_iter().filter(|pid| is_due(*pid)).collect();
            due.iter().for_each(|pid| send(*pid, signal));
            if due.is_empty() || began.elapsed() > PATIENCE {
                return;
            }
            std::thread::sleep(PAUSE);
        }
    }
}

fn send(pid: u32, signal: Signal) {
    // It may have ended meanwhile.
    let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, signal));
}
