//! Starting a process that outlives its starter.

use libc::c_int;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Makes `command` start as nobody's child, in a session of its own, with only its three streams.
/// What is spawned ends as soon as it has done that.
pub fn detach(command: &mut Command) -> &mut Command {
    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<c_int> = open.filter_map(|fd| fd.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        // With SIGCHLD ignored, what is spawned would leave no status.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            for fd in open.iter().filter(|fd| **fd > libc::STDERR_FILENO) {
                libc::fcntl(*fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            rustix::process::setsid()?;
            match libc::fork() {
                0 => Ok(()),
                -1 => Err(io::Error::last_os_error()),
                _ => libc::_exit(0),
            }
        })
    }
}
