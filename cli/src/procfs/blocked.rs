//! What a sleeping thread waits for, from the system call that it is in.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt};

use procfs_core::FromRead;
use procfs_core::process::Syscall;
use rustix::net::sockopt::{Timeout, socket_timeout};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use softcm_report::check::Wait;

/// How deep one epoll set can lie in another.
const MAX_NESTING: usize = 5;
const MAX_DESCRIPTORS: u64 = 1 << 16;

/// A thread that is asleep in a system call.
pub(super) struct BlockedThread<'a> {
    pub(super) pid: u32,
    /// Its folder in `/proc`.
    pub(super) path: &'a str,
    /// The ids of all the threads of its process.
    pub(super) tids: &'a [u32],
    /// The signals that [`wait`](Self::wait) found it to await, by `sigwait` or through a signalfd.
    pub(super) awaited_signals: u64,
    /// Whether it found a timerfd, whose state can change while no thread runs.
    pub(super) has_timer: bool,
}

impl BlockedThread<'_> {
    /// `None` if it may wake by itself, as from a time-out, or if that cannot be told.
    pub(super) fn wait(&mut self) -> Option<Wait> {
        let Syscall::Blocked {
            syscall_number: call, argument_registers: [a, b, c, d, e, _], ..
        } = Syscall::from_file(format!("{}/syscall", self.path)).ok()?
        else {
            return None;
        };
        let endless = |milliseconds: u64| (milliseconds as i32) < 0;

        let descriptors = match call as libc::c_long {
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
            libc::SYS_accept | libc::SYS_accept4 => return Some(Wait::Accept),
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

    /// Whether `fd` could ever become readable: false for a timerfd that is not set. `None` if the
    /// thread will wake by itself, as `fd` is a timerfd that is set or an epoll set that has one.
    fn can_bring_input(&mut self, fd: i32, nesting: usize) -> Option<bool> {
        let target = fs::read_link(format!("{}/fd/{fd}", self.path)).unwrap_or_default();
        match target.to_str() {
            Some("anon_inode:[timerfd]") => {
                self.has_timer = true;
                return (self.fd_info(fd, "it_value:")?.first()? == "(0, 0)").then_some(false);
            }
            Some("anon_inode:[signalfd]") => {
                let mask = self.fd_info(fd, "sigmask:")?.pop()?;
                self.awaited_signals |= u64::from_str_radix(&mask, 16).ok()?;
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
        // Only a socket is copied: closing a copy of another kind of file can have side effects.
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
        let watched = self.fd_info(set as i32, "tfd:")?;
        watched.iter().map(|value| value.split_whitespace().next()?.parse().ok()).collect()
    }

    /// The value of each line of a descriptor's `fdinfo` that starts with `label`. `procfs-core` has
    /// no parser for this file.
    fn fd_info(&self, fd: i32, label: &str) -> Option<Vec<String>> {
        let info = fs::read_to_string(format!("{}/fdinfo/{fd}", self.path)).ok()?;
        Some(
            info.lines().filter_map(|line| Some(line.strip_prefix(label)?.trim().into())).collect(),
        )
    }
}
