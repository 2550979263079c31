//! What the `softcm` command needs to stand between a program and its parent unnoticed.

use libc::c_int;
use rustix::fd::{AsFd, AsRawFd};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{
    DumpableBehavior, Pid, Resource, Rlimit, getpid, getppid, getrlimit, setrlimit,
};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, mem, ptr};

/// What this process was started with, before Rust's runtime or a supervisor changed it.
#[derive(Clone, Copy)]
struct Inheritance {
    blocked: libc::sigset_t,
    ignored: [bool; CHANGED_SIGNALS.len()],
    closed: [bool; 3],
    limits: [Rlimit; RAISED_LIMITS.len()],
}

const CHANGED_SIGNALS: [c_int; 3] = [libc::SIGPIPE, libc::SIGCHLD, libc::SIGXFSZ];
/// The supervisor has two descriptors for each process, and the registry is a large sparse file.
const RAISED_LIMITS: [Resource; 2] = [Resource::Nofile, Resource::Fsize];
static INHERITANCE: OnceLock<Inheritance> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = note_inheritance;

extern "C" fn note_inheritance() {
    // SAFETY: these calls only read the process's state, into plain data for which zero is valid.
    INHERITANCE.get_or_init(|| unsafe {
        let mut blocked = mem::zeroed();
        libc::sigprocmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        let ignored = CHANGED_SIGNALS.map(|signal| {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        });
        let closed = [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0);
        Inheritance { blocked, ignored, closed, limits: RAISED_LIMITS.map(getrlimit) }
    });
}

/// Raises this process's own limits as far as it may, and makes too large a file an error.
pub fn raise_limits() {
    for resource in RAISED_LIMITS {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// The wait status of a process that has been reaped, whoever did that. Linux 6.15.
pub fn exit_status(pidfd: impl AsFd) -> Option<c_int> {
    const PIDFD_GET_INFO: libc::Ioctl = 0xc040_ff0b_u32 as libc::Ioctl;
    const EXIT: u64 = 1 << 3;
    #[repr(C)]
    struct Info {
        mask: u64,
        _others: [u32; 13],
        status: c_int,
    }
    let mut info = Info { mask: EXIT, _others: [0; 13], status: 0 };
    // SAFETY: the request names the structure's size, and the kernel writes no more.
    let failed = unsafe { libc::ioctl(pidfd.as_fd().as_raw_fd(), PIDFD_GET_INFO, &raw mut info) };
    (failed == 0 && info.mask & EXIT != 0).then_some(info.status)
}

/// Makes `command` start with the signal state, limits and closed streams that this process was given.
pub fn pass_on_inheritance(command: &mut Command) {
    let Some(&inheritance) = INHERITANCE.get() else { return };
    // SAFETY: the closure makes only async-signal-safe calls and installs no handler. The streams
    // that it closes were opened by Rust's runtime, which keeps no hold on them.
    unsafe {
        command.pre_exec(move || {
            for (signal, ignored) in CHANGED_SIGNALS.into_iter().zip(inheritance.ignored) {
                libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            for (stream, _) in (0..).zip(inheritance.closed).filter(|(_, closed)| *closed) {
                libc::fcntl(stream, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            for (resource, limit) in RAISED_LIMITS.into_iter().zip(inheritance.limits) {
                let _ = setrlimit(resource, limit);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &inheritance.blocked, ptr::null_mut());
            Ok(())
        });
    }
}

/// Makes `command`, once spawned, get `signal` if the calling thread dies.
pub fn signal_when_orphaned(command: &mut Command, signal: rustix::process::Signal) {
    let parent = getpid();
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            rustix::process::set_parent_process_death_signal(Some(signal))?;
            if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
        });
    }
}

fn set_of(signal: Option<c_int>) -> libc::sigset_t {
    // SAFETY: a zeroed set is valid, and is empty on Linux.
    unsafe {
        let mut set = mem::zeroed();
        match signal {
            Some(signal) => libc::sigaddset(&mut set, signal),
            None => libc::sigfillset(&mut set),
        };
        set
    }
}

/// Proof that every signal now waits to be taken. Make it before starting any thread.
pub struct HeldSignals(());

pub struct Received {
    pub signal: c_int,
    /// A terminal signals the whole process group.
    pub is_from_kernel: bool,
    pub sender: Option<Pid>,
}

impl HeldSignals {
    pub fn hold() -> Self {
        // SAFETY: no handler is installed. With SIGCHLD ignored, a child would leave no status.
        unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, &set_of(None), ptr::null_mut());
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        }
        Self(())
    }

    /// Returns `None` if `patience` runs out or the wait is disturbed.
    pub fn take(&self, patience: Duration) -> Option<Received> {
        // SAFETY: zero is valid for both structures, and the sender is read as a plain integer.
        unsafe {
            let (mut info, mut time): (libc::siginfo_t, libc::timespec) = mem::zeroed();
            time.tv_sec = patience.as_secs().min(i32::MAX as u64) as _;
            time.tv_nsec = patience.subsec_nanos() as _;
            let signal = libc::sigtimedwait(&set_of(None), &mut info, &time);
            (signal > 0).then(|| Received {
                signal,
                is_from_kernel: info.si_code > 0,
                sender: Pid::from_raw(info.si_pid().max(0)),
            })
        }
    }
}

/// Unlike `rustix`, sends real-time signals too.
pub fn send(process: Pid, signal: c_int) {
    // SAFETY: no memory is involved.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// Takes `signal`'s default action. Returns if that is to stop, once continued, or to do nothing.
pub fn suffer(signal: c_int) {
    // SAFETY: no handler is installed, and the mask is put back.
    unsafe {
        let mut mask = mem::zeroed();
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(Some(signal)), &mut mask);
        libc::sigprocmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
    }
}

/// Ends as a child did, without writing a core file over the child's.
pub fn die_of(signal: c_int) -> ! {
    let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    suffer(signal);
    // Only a namespace's first process gets here.
    std::process::exit(128 + signal)
}

/// Names this network namespace until reboot, where its inode number is soon reused. Linux 5.14.
pub fn network_cookie() -> Option<u64> {
    const SO_NETNS_COOKIE: c_int = 71;
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None).ok()?;
    let (mut cookie, mut length) = (0u64, 8);
    // SAFETY: the kernel writes at most `length` bytes.
    let failed = unsafe {
        let value = (&raw mut cookie).cast();
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut length)
    };
    (failed == 0).then_some(cookie)
}
