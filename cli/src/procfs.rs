//! Looks at the run's processes from outside, through `/proc`. Whatever cannot be read is taken
//! for a thread that is running, so a closed `/proc` delays reports and never invents one.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use softcm_lab::check::{Thread, Wait};

/// softcm's own threads in a program have names that start with this.
const OWN_THREADS: &str = "softcm";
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

/// Whether the process has a handler for `signal`.
pub(crate) fn catches(pid: u32, signal: i32) -> bool {
    let caught = Status::of(&format!("/proc/{pid}"))
        .and_then(|status| u64::from_str_radix(status.field("SigCgt"), 16).ok());
    caught.is_some_and(|caught| caught >> (signal - 1) & 1 == 1)
}

#[derive(Default)]
pub(crate) struct Threads {
    pub(crate) program: Vec<Thread>,
    pub(crate) softcm: Vec<Thread>,
}

/// `None` if the process has ended.
pub(crate) fn threads(pid: u32) -> Option<Threads> {
    let tids = numbered(&format!("/proc/{pid}/task"));
    let mut alive = false;
    let mut threads = Threads::default();
    for &tid in &tids {
        let path = format!("/proc/{pid}/task/{tid}");
        let Some(status) = Status::of(&path).filter(|status| !status.is_dead()) else { continue };
        alive = true;
        let wait = match status.field("State").chars().next() {
            Some('T' | 't') => Wait::Continue,
            Some('S') => Sleeper { path, tids: &tids }.wait().unwrap_or(Wait::Nothing),
            _ => Wait::Nothing,
        };
        let switches =
            status.number("voluntary_ctxt_switches") + status.number("nonvoluntary_ctxt_switches");
        let is_ours = tid != pid && status.field("Name").starts_with(OWN_THREADS);
        let list = if is_ours { &mut threads.softcm } else { &mut threads.program };
        list.push(Thread { tid, wait, switches });
    }
    alive.then_some(threads)
}

/// A thread that is asleep in a system call.
struct Sleeper<'a> {
    path: String,
    /// Of its whole process.
    tids: &'a [u32],
}

impl Sleeper<'_> {
    /// `None` if it may wake by itself.
    fn wait(&self) -> Option<Wait> {
        let line = fs::read_to_string(format!("{}/syscall", self.path)).ok()?;
        let mut words = line.split_whitespace();
        let call: libc::c_long = words.next()?.parse().ok()?;
        let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        let [a, b, c, d, e] = [argument()?, argument()?, argument()?, argument()?, argument()?];
        let endless = |milliseconds: u64| (milliseconds as i32) < 0;

        let descriptors = match call {
            libc::SYS_futex if d == 0 => return self.futex(b as i32, c as u32),
            libc::SYS_accept | libc::SYS_accept4 => return Some(Wait::Caller),
            libc::SYS_wait4 | libc::SYS_waitid => return Some(Wait::Child),
            libc::SYS_rt_sigsuspend => Vec::new(),
            libc::SYS_rt_sigtimedwait if c == 0 => Vec::new(),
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
        let is_timer = |fd: &i32| {
            fs::read_link(format!("{}/fd/{fd}", self.path))
                .is_ok_and(|target| target.as_os_str() == "anon_inode:[timerfd]")
        };
        match descriptors.as_slice() {
            [] => Some(Wait::Signal),
            some if some.iter().any(is_timer) => None,
            _ => Some(Wait::Input(descriptors)),
        }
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
