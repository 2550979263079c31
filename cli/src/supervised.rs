//! A command that runs as our child, and gets the signals that are sent to us.

use crate::exit::{CannotStart, Exit};
use crate::procfs;
use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, getsid, kill_process,
    set_child_subreaper, wait, waitid,
};
use softcm_os::launch::{self, HeldSignals, Received};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

pub(crate) struct Supervised {
    signals: HeldSignals,
    pid: Pid,
    state: State,
    has_children: bool,
    /// Children that we were started with, such as the shell's `2> >(tee log)`.
    inherited_children: Vec<u32>,
    /// We were told to stop, and will when the command has.
    pending_stop: Option<i32>,
    /// Children that have died of a signal, with that signal.
    deaths: Vec<(u32, i32)>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Stopped,
    Ended(Exit),
}

impl Supervised {
    /// Call it before starting any thread, so that they all hold signals back. The command is
    /// killed if this process is, and its orphans become our children.
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let signals = HeldSignals::hold();
        // Emulators lack this, and then only orphans are overlooked.
        let _ = set_child_subreaper(Some(getpid()));
        launch::signal_when_orphaned(command, Signal::KILL);
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let inherited_children =
            waitid(WaitId::All, peek).map_or(Vec::new(), |_| procfs::descendants(&[]));
        let program = command.get_program().into();
        let pid =
            Pid::from_child(&command.spawn().map_err(|source| CannotStart { program, source })?);
        Ok(Self {
            signals,
            pid,
            state: State::Running,
            has_children: true,
            inherited_children,
            pending_stop: None,
            deaths: Vec::new(),
        })
    }

    pub(crate) fn id(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    pub(crate) fn wait(&mut self) -> Result<Exit> {
        loop {
            if let Some(exit) = self.wait_for(Duration::MAX)? {
                return Ok(exit);
            }
        }
    }

    /// Passes signals on until the command has ended or `patience` has run out.
    pub(crate) fn wait_for(&mut self, patience: Duration) -> Result<Option<Exit>> {
        let began = Instant::now();
        loop {
            self.reap()?;
            match self.state {
                State::Ended(exit) => return Ok(Some(exit)),
                State::Stopped => self.pending_stop.take().into_iter().for_each(launch::suffer),
                State::Running => {}
            }
            match self.signals.take(patience.saturating_sub(began.elapsed())) {
                Some(received) => self.pass_on(&received),
                None => return Ok(None),
            }
        }
    }

    /// The command, or an orphan of its, if they have died of a signal since this was last asked.
    pub(crate) fn take_deaths(&mut self) -> Vec<(u32, i32)> {
        std::mem::take(&mut self.deaths)
    }

    /// Whether something that the command started has outlived it.
    pub(crate) fn left_descendants(&self) -> bool {
        self.has_children
            && (self.inherited_children.is_empty()
                || !procfs::descendants(&self.inherited_children).is_empty())
    }

    /// Ends the command and all that it started. They are stopped first, so that none sees another
    /// die and acts on it.
    pub(crate) fn kill_all(&self) {
        const ROUNDS: usize = 1000;
        const PAUSE: Duration = Duration::from_millis(2);
        for _ in 0..ROUNDS {
            let pids = procfs::descendants(&self.inherited_children);
            if pids.is_empty() {
                return;
            }
            for signal in [Signal::STOP, Signal::KILL] {
                for pid in pids.iter().filter_map(|&pid| Pid::from_raw(pid as i32)) {
                    // It may have ended meanwhile.
                    let _ = kill_process(pid, signal);
                }
            }
            std::thread::sleep(PAUSE);
        }
    }

    fn reap(&mut self) -> Result<()> {
        loop {
            let change = wait(WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED);
            if let Ok(Some((pid, status))) = change {
                self.deaths.extend(
                    status.terminating_signal().map(|signal| (pid.as_raw_pid() as u32, signal)),
                );
            }
            match change {
                Ok(Some((pid, _))) if pid != self.pid => {}
                Ok(Some((_, status))) if status.stopped() => self.state = State::Stopped,
                Ok(Some((_, status))) if status.continued() => self.state = State::Running,
                Ok(Some((_, status))) => {
                    self.state = State::Ended(ExitStatus::from_raw(status.as_raw()).into());
                }
                Ok(None) => return Ok(()),
                Err(Errno::CHILD) if matches!(self.state, State::Ended(_)) => {
                    self.has_children = false;
                    return Ok(());
                }
                Err(errno) => return Err(errno).context("cannot wait for the command"),
            }
        }
    }

    fn pass_on(&mut self, received: &Received) {
        match received.signal {
            libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU => {
                self.pending_stop = Some(received.signal)
            }
            libc::SIGCONT => self.pending_stop = None,
            _ => {}
        }
        let is_for_us_alone = match received.signal {
            // A hang-up goes to the session's leader, and an alarm set before `exec` to its setter.
            libc::SIGHUP | libc::SIGCONT if received.is_from_kernel => getsid(None) == Ok(getpid()),
            libc::SIGALRM if received.is_from_kernel => true,
            // A terminal, or the command signalling its group, has reached the command already.
            _ => !received.is_from_kernel && received.sender != Some(self.pid),
        };
        let is_our_own_write = received.sender == Some(getpid());
        if is_for_us_alone && !is_our_own_write {
            launch::send(self.pid, received.signal);
        }
    }
}
