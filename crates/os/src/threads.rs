//! Threads: starting ours as a guest, and asking about others'.

use crate::guest;
use crate::own_memory::OwnMemory;
use rustix::io::{Errno, Result};
use rustix::thread::CpuSet;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// How many threads of [`spawn_internal`] have begun and not ended.
pub(crate) static RUNNING: AtomicU32 = AtomicU32::new(0);

/// As much as a thread gets by default. It costs nothing until it is used.
const STACK_SIZE: usize = 8 << 20;

static FIRST_AFFINITY: OnceLock<CpuSet> = OnceLock::new();

/// Notes the processors that the process was started on, before the program pins any thread.
pub fn note_affinity() {
    if let Ok(cpus) = rustix::thread::sched_getaffinity(None) {
        FIRST_AFFINITY.get_or_init(|| cpus);
    }
}

/// Starts a detached thread that takes none of the program's signals. Its name has a slash, which
/// no name that a program inherits from its file can have.
pub fn spawn_internal(
    name: &'static std::ffi::CStr,
    body: impl FnOnce() + Send + 'static,
) -> Result<()> {
    type Body = Box<dyn FnOnce() + Send>;
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        guest::own_thread(true);
        // SAFETY: `spawn_internal` gave up this box.
        let body = unsafe { Box::from_raw(body.cast::<Body>()) };
        RUNNING.fetch_add(1, Ordering::SeqCst);
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        RUNNING.fetch_sub(1, Ordering::SeqCst);
        guest::own_thread(false);
        std::ptr::null_mut()
    }
    // The C library's own stack would be locked by `mlockall`.
    let stack = OwnMemory::private(STACK_SIZE).or(Err(Errno::NOMEM))?;
    let named: Body = Box::new(move || {
        let _ = rustix::thread::set_name(name);
        body();
    });
    let argument = Box::into_raw(Box::new(named));
    let (mut blocked, mut previous) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills its output before the next reads it, and the mask is put back. The
    // box and the stack go to the thread, or are taken back if there is none.
    unsafe {
        let (bottom, page) = (stack.start().as_ptr(), rustix::param::page_size());
        let _ = rustix::mm::mprotect(bottom, page, rustix::mm::MprotectFlags::empty());
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setstack(attributes.as_mut_ptr(), bottom.add(page), STACK_SIZE - page);
        libc::sigfillset(blocked.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), previous.as_mut_ptr());
        let error =
            libc::pthread_create(thread.as_mut_ptr(), attributes.as_ptr(), start, argument.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, previous.as_ptr(), std::ptr::null_mut());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        if error != 0 {
            drop(Box::from_raw(argument));
            return Err(Errno::NOMEM);
        }
        stack.leak();
        libc::pthread_setname_np(thread.assume_init(), name.as_ptr());
        keep_from_starving(thread.assume_init());
        libc::pthread_detach(thread.assume_init());
    }
    Ok(())
}

/// A card works while a pinned thread spins, so our threads do not inherit their maker's pinning,
/// and run ahead of it if it is a real-time thread.
///
/// # Safety
///
/// The thread has not been detached.
unsafe fn keep_from_starving(thread: libc::pthread_t) {
    // SAFETY: as the caller promises. Zero is valid for the parameters, and a `CpuSet` is a mask.
    let priority = unsafe {
        if let Some(cpus) = FIRST_AFFINITY.get() {
            libc::pthread_setaffinity_np(
                thread,
                size_of::<CpuSet>(),
                std::ptr::from_ref(cpus).cast(),
            );
        }
        let mut parameters: libc::sched_param = std::mem::zeroed();
        libc::sched_getparam(0, &mut parameters);
        parameters.sched_priority
    };
    if priority > 0 {
        guest::uncancellable(|| outrank(priority));
    }
}

/// Lets the threads of [`spawn_internal`] run on any processor, and ahead of this real-time priority.
pub fn outrank(priority: libc::c_int) {
    let mut all_cpus = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| all_cpus.set(cpu));
    for task in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
        let is_ours =
            std::fs::read(task.path().join("comm")).is_ok_and(|name| name.starts_with(b"softcm/"));
        let Some(thread) =
            task.file_name().to_str().and_then(|id| id.parse().ok()).filter(|_| is_ours)
        else {
            continue;
        };
        let _ = rustix::thread::sched_setaffinity(rustix::thread::Pid::from_raw(thread), &all_cpus);
        // SAFETY: zero is valid for the parameters, which the calls only fill and read.
        unsafe {
            let mut parameters: libc::sched_param = std::mem::zeroed();
            if libc::sched_getparam(thread, &mut parameters) == 0
                && parameters.sched_priority <= priority
            {
                parameters.sched_priority = priority.saturating_add(1);
                let (thread, policy) =
                    (libc::c_long::from(thread), libc::c_long::from(libc::SCHED_FIFO));
                libc::syscall(libc::SYS_sched_setscheduler, thread, policy, &raw const parameters);
            }
        }
    }
}

/// The calling thread's stack, or an empty range.
#[cold]
pub(crate) fn stack_bounds() -> (u64, u64) {
    let (mut attributes, mut bottom, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are used only if they were filled in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut bottom, &mut size);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
        }
    }
    (bottom as u64, bottom as u64 + size as u64)
}

/// The calling thread's id. `process` tells a forked child from its parent.
#[inline]
pub fn current_id(process: u32) -> u32 {
    thread_local!(static KNOWN: std::cell::Cell<(u32, u32)> = const { std::cell::Cell::new((0, 0)) });
    if KNOWN.get().0 != process {
        KNOWN.set((process, rustix::thread::gettid().as_raw_pid() as u32));
    }
    KNOWN.get().1
}

/// Names the pid namespace, if `/proc` shows this one. Only then do thread ids mean anything.
pub fn pid_namespace() -> Option<u64> {
    let shown = rustix::fs::readlink("/proc/self", Vec::new()).ok()?;
    let is_ours = shown.to_str().ok()?.parse() == Ok(rustix::process::getpid().as_raw_pid());
    Some(rustix::fs::stat("/proc/self/ns/pid").ok().filter(|_| is_ours)?.st_ino)
}

/// False once the thread is known to be stopped, asleep or gone, none of which happens in mid-copy.
pub fn may_be_in_a_copy(thread: u32) -> bool {
    match crate::small_file::read(&format!("/proc/{thread}/stat"), &mut [0; 64]) {
        Ok(line) => {
            let after_name = line.iter().rposition(|byte| *byte == b')');
            matches!(after_name.and_then(|index| line.get(index + 2)), Some(b'R' | b'D'))
        }
        Err(error) => !matches!(error, Errno::NOENT | Errno::SRCH),
    }
}

/// Shared memory in which one thread shows its id for as long as it lives: a robust mutex that it
/// holds for ever, whose owner the kernel erases. The id of a dead thread may be another's by now.
pub struct LiveThread<'a>(pub &'a [AtomicU64; LIVE_THREAD_WORDS]);

pub const LIVE_THREAD_WORDS: usize = 8;
const _: () = assert!(size_of::<libc::pthread_mutex_t>() <= LIVE_THREAD_WORDS * 8);

impl LiveThread<'_> {
    /// # Safety
    ///
    /// The memory stays mapped until the calling thread ends, and is entered once.
    pub unsafe fn enter(&self) {
        let (mutex, mut attributes) = (self.0[0].as_ptr().cast(), MaybeUninit::uninit());
        // SAFETY: the words have a mutex's size and alignment.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            if libc::pthread_mutex_init(mutex, attributes.as_ptr()) == 0 {
                libc::pthread_mutex_lock(mutex);
            }
        }
    }

    #[inline]
    pub fn thread(&self) -> Option<u32> {
        // SAFETY: a mutex of the GNU C library starts with its futex word.
        let futex = unsafe { AtomicU32::from_ptr(self.0[0].as_ptr().cast()) };
        Some(futex.load(Ordering::Relaxed) & libc::FUTEX_TID_MASK).filter(|thread| *thread != 0)
    }
}
