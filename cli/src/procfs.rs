//! Looks at the run's processes from outside, through `/proc`. Whatever cannot be read is taken
//! for a thread that is running, so a closed `/proc` delays reports and never invents one.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt};

use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use softcm_lab::check::{Thread, Wait};

/// softcm's own threads in a program have names that start with this. No file's name can.
const OWN_THREADS: &str = "softcm/";
/// How deep one epoll set can lie in another.
const MAX_NESTING: usize = 5;
const MAX_DESCRIPTORS: u64 = 1 << 16;

/// A `status` file.
struct Status(String);

impl Status {
    fn of(path: &str) -> Option<Self> {
        Some(Self(String::from_utf8_lossy(&fs::read(format!("{path}/status")).ok()?).into_owned()))
    }

    fn field(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    fn number(&self, name: &str) -> u64 {
        self.field(name).parse().unwrap_or(0)
    }

    fn inner_tid(&self, outer: u32) -> u32 {
        self.field("NSpid")
            .split_whitespace()
            .next_back()
            .and_then(|tid| tid.parse().ok())
            .unwrap_or(outer)
    }

    fn is_dead(&self) -> bool {
        self.field("State").starts_with(['Z', 'X'])
    }
}

fn numbered(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Every living process below this one, but for `spared` and those below them.
pub(crate) fn descendants(spared: &[u32]) -> Vec<u32> {
    let parent = |pid| {
        let status = Status::of(&format!("/proc/{pid}"))?;
        (!status.is_dead() || status.number("Threads") > 1).then(|| (pid, status.number("PPid")))
    };
    let all: Vec<(u32, u64)> = numbered("/proc")
        .into_iter()
        .filter(|pid| !spared.contains(pid))
        .filter_map(parent)
        .collect();
    let mut found = vec![std::process::id()];
    let mut next = 0;
    while let Some(&pid) = found.get(next) {
        found
            .extend(all.iter().filter(|(_, parent)| *parent == u64::from(pid)).map(|(pid, _)| pid));
        next += 1;
    }
    found.split_off(1)
}

/// The wait status of a process that has ended and has not been reaped.
pub(crate) fn zombie_status(pid: u32) -> Option<i32> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&stat).split_whitespace().next_back()?.parse().ok()
}

/// The id in our own pid namespace of the thread that knows itself as `tid`.
pub(crate) fn outer_tid(pid: u32, tid: u32) -> Option<u32> {
    let inner = |outer| Some(Status::of(&format!("/proc/{pid}/task/{outer}"))?.inner_tid(outer));
    numbered(&format!("/proc/{pid}/task")).into_iter().find(|outer| inner(*outer) == Some(tid))
}

#[derive(Default)]
pub(crate) struct Threads {
    pub(crate) program: Vec<Thread>,
    pub(crate) softcm: Vec<Thread>,
    /// The signals that have a handler or are being waited for, with signal 1 as the lowest bit.
    pub(crate) noticed_signals: u64,
}

/// `None` if the process has ended. Threads have the ids by which they know themselves.
pub(crate) fn threads(pid: u32) -> Option<Threads> {
    let living = numbered(&format!("/proc/{pid}/task")).into_iter().filter_map(|outer| {
        let path = format!("/proc/{pid}/task/{outer}");
        let status = Status::of(&path).filter(|status| !status.is_dead())?;
        Some((status.inner_tid(outer), path, status))
    });
    let living: Vec<_> = living.collect();
    let tids: Vec<_> = living.iter().map(|(tid, ..)| *tid).collect();
    let mut threads = Threads::default();
    for (tid, path, status) in living {
        let mut sleeper = Sleeper { pid, path, tids: &tids, awaited_signals: 0 };
        let wait = match status.field("State").chars().next() {
            Some('T' | 't') => Wait::Continue,
            Some('S') => sleeper.wait().unwrap_or(Wait::Nothing),
            _ => Wait::Nothing,
        };
        let caught = u64::from_str_radix(status.field("SigCgt"), 16).unwrap_or(0);
        threads.noticed_signals |= caught | sleeper.awaited_signals;
        let switches =
            status.number("voluntary_ctxt_switches") + status.number("nonvoluntary_ctxt_switches");
        let is_ours = status.field("Name").starts_with(OWN_THREADS);
        let list = if is_ours { &mut threads.softcm } else { &mut threads.program };
        list.push(Thread { tid, wait, switches });
    }
    (!tids.is_empty()).then_some(threads)
}

/// A thread that is asleep in a system call.
struct Sleeper<'a> {
    pid: u32,
    path: String,
    /// By `sigwait` or through a signalfd.
    awaited_signals: u64,
    /// Of its whole process.
    tids: &'a [u32],
}

impl Sleeper<'_> {
    /// `None` if it may wake by itself.
    fn wait(&mut self) -> Option<Wait> {
        let line = fs::read_to_string(format!("{}/syscall", self.path)).ok()?;
        let mut words = line.split_whitespace();
        let call: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let [a, b, c, d, e] = [argument()?, argument()?, argument()?, argument()?, argument()?];
        let endless = |milliseconds: u64| (milliseconds as i32) < 0;

        let descriptors = match call {
            libc::SYS_futex if d == 0 => return self.futex(b as i32, c as u32),
            libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
                if self.has_time_out(a as i32) =>
            {
                return None;
            }
            libc::SYS_accept | libc::SYS_accept4 => return Some(Wait::Caller),
            libc::SYS_wait4 | libc::SYS_waitid => return Some(Wait::Child),
            libc::SYS_rt_sigsuspend => Vec::new(),
            libc::SYS_rt_sigtimedwait if c == 0 => {
                self.awaited_signals |= u64::from_ne_bytes(self.memory(a, 8)?.try_into().ok()?);
                Vec::new()
            }
            libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg => {
                vec![a as i32]
            }
            libc::SYS_ppoll if c == 0 => self.polled(a, b)?,
            libc::SYS_pselect6 if e == 0 => self.selected(a, [b, c, d])?,
            libc::SYS_epoll_pwait if endless(d) => self.epolled(a)?,
            libc::SYS_epoll_pwait2 if d == 0 => self.epolled(a)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_pause => Vec::new(),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_poll if endless(c) => self.polled(a, b)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_select if e == 0 => self.selected(a, [b, c, d])?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_epoll_wait if endless(d) => self.epolled(a)?,
            _ => return None,
        };
        let mut inputs = Vec::new();
        for fd in descriptors {
            inputs.extend(self.can_bring_input(fd, MAX_NESTING)?.then_some(fd));
        }
        Some(if inputs.is_empty() { Wait::Signal } else { Wait::Input(inputs) })
    }

    /// False for a timerfd that is not set. `None` for one that is, or an epoll set that has one.
    fn can_bring_input(&mut self, fd: i32, nesting: usize) -> Option<bool> {
        let target = fs::read_link(format!("{}/fd/{fd}", self.path)).unwrap_or_default();
        let info = || fs::read_to_string(format!("{}/fdinfo/{fd}", self.path)).ok().map(Status);
        match target.to_str() {
            Some("anon_inode:[timerfd]") => {
                return (info()?.field("it_value") == "(0, 0)").then_some(false);
            }
            Some("anon_inode:[signalfd]") => {
                self.awaited_signals |= u64::from_str_radix(info()?.field("sigmask"), 16).ok()?;
            }
            Some("anon_inode:[eventpoll]") if nesting > 0 => {
                for inner in self.epolled(fd as u64)? {
                    self.can_bring_input(inner, nesting - 1)?;
                }
            }
            _ => {}
        }
        Some(true)
    }

    /// Whether the descriptor is a socket with `SO_RCVTIMEO`. A sandbox may forbid asking.
    fn has_time_out(&self, fd: i32) -> bool {
        // Closing a copy of any other kind of file may do more than that.
        let is_socket = fs::metadata(format!("{}/fd/{fd}", self.path))
            .is_ok_and(|it| it.file_type().is_socket());
        let time_out = || {
            let process = pidfd_open(Pid::from_raw(self.pid as i32)?, PidfdFlags::empty()).ok()?;
            socket_timeout(pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).ok()?, Timeout::Recv)
                .ok()?
        };
        is_socket && time_out().is_some()
    }

    /// Another process can wake a shared futex, unless it is the one that `pthread_join` uses,
    /// which holds a thread's id.
    fn futex(&self, operation: i32, value: u32) -> Option<Wait> {
        let waits =
            matches!(operation & libc::FUTEX_CMD_MASK, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
        let private = operation & libc::FUTEX_PRIVATE_FLAG != 0;
        (waits && (private || self.tids.contains(&value))).then_some(Wait::Sibling)
    }

    fn memory(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len as usize];
        File::open(format!("{}/mem", self.path)).ok()?.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    fn polled(&self, list: u64, count: u64) -> Option<Vec<i32>> {
        let bytes = self.memory(list, (count <= MAX_DESCRIPTORS).then_some(count)? * 8)?;
        let fds = bytes.as_chunks().0.iter().step_by(2).map(|&fd| i32::from_ne_bytes(fd));
        Some(fds.filter(|&fd| fd >= 0).collect())
    }

    fn selected(&self, count: u64, sets: [u64; 3]) -> Option<Vec<i32>> {
        let count = (count <= MAX_DESCRIPTORS).then_some(count)?;
        let mut fds = Vec::new();
        for set in sets.into_iter().filter(|&set| set != 0) {
            let bytes = self.memory(set, count.div_ceil(64) * 8)?;
            let word = |fd: u64| u64::from_ne_bytes(bytes.as_chunks().0[fd as usize / 64]);
            fds.extend((0..count).filter(|&fd| word(fd) >> (fd % 64) & 1 == 1).map(|fd| fd as i32));
        }
        Some(fds)
    }

    fn epolled(&self, set: u64) -> Option<Vec<i32>> {
        let info = fs::read_to_string(format!("{}/fdinfo/{}", self.path, set as i32)).ok()?;
        let watched = info.lines().filter_map(|line| line.strip_prefix("tfd:"));
        watched.map(|rest| rest.split_whitespace().next()?.parse().ok()).collect()
    }
}
