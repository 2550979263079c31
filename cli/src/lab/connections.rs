//! The supervisor's connections to the processes that use RDMA.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softcm_lab::trace::{Answer, Entry, Record};
use softcm_lab_agent::{Listener, Message, Session, ToProcess, pid_namespace};
use softcm_os::launch::exit_status;

/// Only a process that is stopped or starved takes longer to answer.
const PATIENCE: Duration = Duration::from_millis(100);
/// So that one process that never stops sending cannot keep the supervisor from the rest.
const MESSAGES_PER_TURN: usize = 4096;

/// A process's pid namespace, and its pid in that namespace.
type InnerPid = (u64, u32);

pub(super) struct Connections {
    listener: Listener,
    namespace: u64,
    open: Vec<ToProcess>,
    /// Processes that have connected, and whose first record has yet to be read. It is a queue
    /// because the kernel soon reuses a namespace's number.
    greeted: VecDeque<(InnerPid, u32, Option<OwnedFd>)>,
    pids: HashMap<InnerPid, u32>,
    pidfds: HashMap<u32, OwnedFd>,
    answers: HashMap<u32, Answer>,
    /// Records that came by a connection. They follow what their process wrote to the journal.
    pub(super) records: VecDeque<Record>,
}

impl Connections {
    pub(super) fn new(session: &Session) -> io::Result<Self> {
        Ok(Self {
            listener: Listener::new(session)?,
            namespace: pid_namespace(),
            open: Vec::new(),
            greeted: VecDeque::new(),
            pids: HashMap::new(),
            pidfds: HashMap::new(),
            answers: HashMap::new(),
            records: VecDeque::new(),
        })
    }

    /// Takes what has been sent, after waiting up to `patience` for something.
    pub(super) fn receive(&mut self, patience: Duration) -> io::Result<()> {
        while let Some(connection) = self.listener.accept()? {
            self.open.push(connection);
        }
        let mut watched: Vec<_> =
            self.open.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
        let _ = poll(&mut watched, Some(&Timespec::try_from(patience).unwrap_or_default()));
        let ready: Vec<_> = watched.iter().map(|it| !it.revents().is_empty()).collect();
        for (connection, is_ready) in std::mem::take(&mut self.open).into_iter().zip(ready) {
            if !is_ready || self.receive_from(&connection).is_ok() {
                self.open.push(connection);
            }
        }
        Ok(())
    }

    fn receive_from(&mut self, connection: &ToProcess) -> io::Result<()> {
        for _ in 0..MESSAGES_PER_TURN {
            match connection.receive()? {
                Some(Message::Greeting { namespace, pid, pidfd }) => {
                    self.greeted.push_back(((namespace, pid), connection.pid, pidfd));
                }
                Some(Message::Answer(answer)) => _ = self.answers.insert(connection.pid, answer),
                Some(Message::Record(line)) => self.records.extend(Record::from_line(&line)),
                None => break,
            }
        }
        Ok(())
    }

    /// Gives a record the pids of the supervisor's own namespace. One that is unknown becomes zero.
    pub(super) fn translate(&mut self, record: &mut Record) -> io::Result<()> {
        let namespace =
            Some(std::mem::take(&mut record.namespace)).filter(|it| *it != self.namespace);
        let namespace = namespace.unwrap_or(0);
        if matches!(record.entry, Entry::Process { .. }) {
            self.receive(Duration::ZERO)?;
            let position =
                self.greeted.iter().position(|(inner, ..)| *inner == (namespace, record.pid));
            if let Some((inner, pid, pidfd)) = position.and_then(|it| self.greeted.remove(it)) {
                self.pids.extend((namespace != 0).then_some((inner, pid)));
                self.pidfds.extend(pidfd.map(|pidfd| (pid, pidfd)));
            }
        }
        if namespace != 0 {
            let outer = |pid| self.pids.get(&(namespace, pid)).copied().unwrap_or(0);
            record.pid = outer(record.pid);
            if let Entry::Reaped { child, .. } = &mut record.entry {
                *child = outer(*child);
            }
        }
        Ok(())
    }

    /// `None` if the process does not answer.
    pub(super) fn ask(&mut self, pid: u32) -> io::Result<Option<Answer>> {
        self.answers.remove(&pid);
        // A process that has called `exec` has hung up, and is not asked.
        let Some(connection) = self.open.iter().find(|it| it.pid == pid) else {
            return Ok(Some(Answer::default()));
        };
        let (is_asked, began) = (connection.ask().is_ok(), Instant::now());
        while is_asked && !self.answers.contains_key(&pid) && began.elapsed() < PATIENCE {
            self.receive(PATIENCE.saturating_sub(began.elapsed()))?;
        }
        Ok(self.answers.remove(&pid))
    }

    /// The wait status of a process that has ended, where the kernel keeps it.
    pub(super) fn take_exit_status(&mut self, pid: u32) -> Option<i32> {
        let pidfd = self.pidfds.remove(&pid);
        // A zombie has its status in `/proc`, and a pidfd has it from when the zombie is reaped.
        crate::procfs::zombie_status(pid).or_else(|| exit_status(pidfd?))
    }
}
