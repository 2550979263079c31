//! Where a thread stands, which files its addresses lie in, and hooks for a process's end.

use softcm_lab::trace::Module;
use std::ffi::{CStr, c_int, c_void};

/// Of which about ten frames are softcm's own.
pub(crate) const DEPTH: usize = 48;

type Visit = extern "C" fn(*mut c_void, *mut c_void) -> c_int;
const GO_ON: c_int = 0;
const END_OF_STACK: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(visit: Visit, argument: *mut c_void) -> c_int;
    fn _Unwind_GetIPInfo(frame: *mut c_void, is_exact: *mut c_int) -> usize;
    fn on_exit(hook: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Return addresses, innermost first.
pub(crate) struct Stack {
    addresses: [u64; DEPTH],
    len: usize,
}

impl Stack {
    /// Allocates nothing.
    pub(crate) fn here() -> Self {
        extern "C" fn visit(frame: *mut c_void, stack: *mut c_void) -> c_int {
            let mut is_exact = 0;
            // SAFETY: the unwinder passes its frame, and the stack that `here` gave it.
            let (address, stack) =
                unsafe { (_Unwind_GetIPInfo(frame, &mut is_exact), &mut *stack.cast::<Stack>()) };
            if address == 0 || stack.len == DEPTH {
                return END_OF_STACK;
            }
            // Where a signal struck is made to look like a return address, one past its instruction.
            stack.addresses[stack.len] = address as u64 + u64::from(is_exact != 0);
            stack.len += 1;
            GO_ON
        }
        let mut stack = Self { addresses: [0; DEPTH], len: 0 };
        // SAFETY: `visit` expects this argument.
        unsafe { _Unwind_Backtrace(visit, (&raw mut stack).cast()) };
        stack
    }

    pub(crate) fn addresses(&self) -> &[u64] {
        &self.addresses[..self.len]
    }
}

/// Visits the loaded files until `visit` returns false.
fn each_file<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> bool>(
        file: *mut libc::dl_phdr_info,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a description, and the closure that it was given.
        unsafe { c_int::from(!(*visit.cast::<F>())(&*file)) }
    }
    // SAFETY: `call` expects this argument.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// How many files the process has ever loaded.
pub(crate) fn loads() -> u64 {
    let mut count = 0;
    each_file(|file| {
        count = file.dlpi_adds;
        false
    });
    count
}

pub(crate) fn modules() -> Vec<Module> {
    let own_code = (modules as *const ()).addr() as u64;
    let mut found = Vec::new();
    each_file(|file| {
        // SAFETY: the loader keeps the name and the headers while it calls us.
        let (name, segments) = unsafe {
            let segments = std::slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into());
            (CStr::from_ptr(file.dlpi_name).to_string_lossy(), segments)
        };
        let loaded = || segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD);
        let start = loaded().map(|segment| segment.p_vaddr).min().unwrap_or(0);
        let end = loaded().map(|segment| segment.p_vaddr + segment.p_memsz).max().unwrap_or(0);
        let (bias, path) = (file.dlpi_addr, name.into_owned());
        let range = bias.wrapping_add(start)..bias.wrapping_add(end);
        found.push(Module { path, bias, own: range.contains(&own_code), range });
        true
    });
    // The program itself has no name, and a library's may be relative.
    for module in found.iter_mut().filter(|module| !module.path.starts_with('/')) {
        let path = if module.path.is_empty() { "/proc/self/exe" } else { &module.path };
        if let Ok(whole) = std::fs::canonicalize(path) {
            module.path = whole.to_string_lossy().into_owned();
        }
    }
    found
}

/// `hook` gets the status that was passed to `exit`.
pub(crate) fn at_exit(hook: extern "C" fn(c_int, *mut c_void)) {
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(hook, std::ptr::null_mut()) };
}

/// Handles the next `signal`, unless the program has chosen what it does.
pub(crate) fn catch_once(signal: c_int, handler: extern "C" fn(c_int)) {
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

pub(crate) fn signal_thread(pid: u32, tid: u32, signal: c_int) {
    let [pid, tid, signal] = [pid as c_int, tid as c_int, signal].map(libc::c_long::from);
    // SAFETY: no memory is involved.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) };
}
