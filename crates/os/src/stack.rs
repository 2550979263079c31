//! Where a thread stands, and hooks for a process's end.

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::Timespec;
use std::ffi::{c_int, c_void};

/// Of which about ten frames are softcm's own.
pub const DEPTH: usize = 48;

type Visit = extern "C" fn(*mut c_void, *mut c_void) -> c_int;
const GO_ON: c_int = 0;
const END_OF_STACK: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_exact: *mut c_int) -> usize;
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Return addresses, innermost first.
pub struct Stack {
    addresses: [u64; DEPTH],
    len: usize,
}

impl Stack {
    /// Allocates nothing.
    pub fn here() -> Self {
        let mut stack = Self { addresses: [0; DEPTH], len: 0 };
        walk(&mut |frame| {
            // Where a signal struck is made to look like a return address, one past its instruction.
            stack.addresses[stack.len] = frame.address + u64::from(frame.was_interrupted);
            stack.len += 1;
            stack.len < DEPTH
        });
        stack
    }

    pub fn addresses(&self) -> &[u64] {
        &self.addresses[..self.len]
    }
}

/// One caller, as the unwinder finds it.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// Where it goes on.
    pub address: u64,
    /// Its stack pointer at the call.
    pub stack_pointer: usize,
    pub was_interrupted: bool,
}

/// Shows each caller to `visit`, innermost first, until that gives false.
pub(crate) fn walk(mut visit: &mut dyn FnMut(Frame) -> bool) {
    extern "C" fn step(frame: *mut c_void, visit: *mut c_void) -> c_int {
        let mut is_exact = 0;
        // SAFETY: the unwinder passes its frame, and the argument that `walk` gave it.
        let (address, stack_pointer, visit) = unsafe {
            (
                _Unwind_GetIPInfo(frame, &mut is_exact) as u64,
                _Unwind_GetCFA(frame),
                &mut *visit.cast::<&mut dyn FnMut(Frame) -> bool>(),
            )
        };
        let frame = Frame { address, stack_pointer, was_interrupted: is_exact != 0 };
        if address != 0 && visit(frame) { GO_ON } else { END_OF_STACK }
    }
    // SAFETY: `step` expects this argument.
    unsafe { _Unwind_Backtrace(step, (&raw mut visit).cast()) };
}

/// Runs `act` in a copy of this process that has only the calling thread, and waits a while for it.
/// Whatever faults or blocks there does no harm here. The program hears nothing of the copy.
/// Async-signal-safe, as `act` must be.
pub fn in_a_copy(act: impl FnOnce()) {
    const MILLISECONDS_OF_PATIENCE: u32 = 2000;
    // SAFETY: with no flags `clone` is a `fork` that runs no hook and raises no SIGCHLD. The copy
    // never returns, and blocks every signal so that none of the program's handlers runs in it.
    unsafe {
        let copy = libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize);
        if copy == 0 {
            let (all, how) = (u64::MAX, libc::SIG_BLOCK as libc::c_long);
            libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const all, 0usize, size_of::<u64>());
            let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
            act();
            libc::syscall(libc::SYS_exit_group, 0usize);
        }
        let wait = |options: c_int| {
            let options = libc::c_long::from(options | libc::__WALL);
            libc::syscall(libc::SYS_wait4, copy, 0usize, options, 0usize)
        };
        for _ in 0..MILLISECONDS_OF_PATIENCE {
            if copy < 0 || wait(libc::WNOHANG) != 0 {
                return;
            }
            let _ = rustix::thread::nanosleep(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
        }
        libc::kill(copy as libc::pid_t, libc::SIGKILL);
        wait(0);
    }
}

/// `hook` gets the status that was passed to `exit`.
pub fn at_exit(hook: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(hook, std::ptr::null_mut()) };
}

/// Handles the next `signal`, unless the program has chosen what it does.
pub fn catch_once(signal: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: zero is valid for the structure, and the library is never unloaded.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_RESETHAND;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

pub fn signal_thread(pid: u32, tid: u32, signal: c_int) {
    let [pid, tid, signal] = [pid as c_int, tid as c_int, signal].map(libc::c_long::from);
    // SAFETY: no memory is involved.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) };
}
