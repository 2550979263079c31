//! Combines the reports of each crash, so that it is reported once.
//!
//! A crash is reported by the process's own signal handler, by its parent, or by the kernel. None
//! is enough alone: a thread that blocks the signal or has no stack left runs no handler, a parent
//! may be `system` or a static program, and only Linux 6.15 and later tell a process other than the
//! parent how one ended.

use std::collections::{HashMap, HashSet};

use softcm_lab::cluster::{HostName, process_name};
use softcm_lab::fault::distinct_name;
use softcm_lab::text::{printable, shell_word};
use softcm_lab::trace::{CRASH_SIGNALS, Frame};
use softcm_report::os_names::signal_name;

#[derive(Default)]
pub(super) struct Crashes {
    /// The command line of each process that has used RDMA, in order of first use.
    commands: Vec<Vec<String>>,
    /// Each pid's index in `commands`, and its host.
    positions: HashMap<u32, (usize, Option<HostName>)>,
    /// Each process's latest crash signal, and where it was raised.
    last_signals: HashMap<u32, (i32, Vec<Frame>)>,
    reported: HashSet<u32>,
    /// Parents, and the signal that a child of theirs died of.
    child_deaths: HashSet<(u32, i32)>,
}

pub(super) struct Crash {
    pub(super) frames: Vec<Frame>,
    pub(super) report: String,
}

impl Crashes {
    pub(super) fn note_process(&mut self, pid: u32, command: &[String], host: Option<HostName>) {
        self.positions.insert(pid, (self.commands.len(), host));
        self.commands.push(command.to_vec());
        self.last_signals.remove(&pid);
        self.reported.remove(&pid);
    }

    pub(super) fn note_signal(&mut self, pid: u32, signal: i32, frames: Vec<Frame>) {
        self.last_signals.insert(pid, (signal, frames));
    }

    pub(super) fn note_child_death(&mut self, parent: u32, signal: i32) {
        self.child_deaths.insert((parent, signal));
    }

    /// The process has died of `signal`. `None` if that is no crash, or is known already.
    pub(super) fn note_death(&mut self, pid: u32, signal: i32) -> Option<Crash> {
        let position = self.positions.get(&pid).copied();
        // Wrappers such as `timeout` die of their child's signal, to pass it on.
        let passes_it_on = position.is_none() && self.child_deaths.remove(&(pid, signal));
        if !CRASH_SIGNALS.contains(&signal) || !self.reported.insert(pid) || passes_it_on {
            return None;
        }
        let fault = self.last_signals.remove(&pid).filter(|(faulted, _)| *faulted == signal);
        let (frames, signal) = (fault.unwrap_or_default().1, signal_name(signal));
        let mut report = match position {
            Some((position, host)) => {
                let commands: Vec<_> = self.commands.iter().map(Vec::as_slice).collect();
                let name = process_name(&printable(&distinct_name(&commands, position)), pid, host);
                let words: Vec<_> =
                    commands[position].iter().map(|word| shell_word(word.as_bytes())).collect();
                format!("{name} died of {signal}\n  Its command was: {}", words.join(" "))
            }
            None => format!("a process that had not used RDMA (pid {pid}) died of {signal}"),
        };
        report.extend(frames.iter().map(|frame| format!("\n    {frame}")));
        Some(Crash { frames, report })
    }
}
