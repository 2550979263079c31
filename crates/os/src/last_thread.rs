//! Ends the process when only softcm's threads are left.
//!
//! A program whose main thread calls `pthread_exit` ends with its last thread. Ours never end, and
//! take no signals, so such a process would stay for ever.

use crate::threads;
use std::ffi::c_void;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

const MAIN_HAS_LEFT: u8 = 1;
const HAS_JOINED: u8 = 2;
static NEWS: AtomicU8 = AtomicU8::new(0);
/// Its destructor runs if the main thread ends before the process does.
static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// Call once, on the main thread.
pub fn watch_main_thread() {
    extern "C" fn main_leaves(_: *mut c_void) {
        note(MAIN_HAS_LEFT);
    }
    extern "C" fn become_main() {
        NEWS.store(0, SeqCst);
        threads::RUNNING.store(0, SeqCst);
        if let Some(key) = KEY.get() {
            // SAFETY: the key exists, and the value is only compared with null.
            unsafe { libc::pthread_setspecific(*key, std::ptr::dangling::<u8>().cast()) };
        }
    }
    let mut key = 0;
    // SAFETY: the library is never unloaded.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(main_leaves)) == 0 && KEY.set(key).is_ok() {
            become_main();
            libc::pthread_atfork(None, None, Some(become_main));
        }
    }
}

/// This process now has a thread of ours.
pub fn note_joined() {
    note(HAS_JOINED);
}

fn note(news: u8) {
    if NEWS.fetch_or(news, SeqCst) == (MAIN_HAS_LEFT | HAS_JOINED) ^ news {
        // Not the progress thread, which the program's exit handlers may need.
        let _ = threads::spawn_internal(c"softcm/exit", || {
            while only_ours_remain() != Some(true) {
                std::thread::sleep(BETWEEN_LOOKS);
            }
            crate::guest::own_thread(false);
            // SAFETY: no other thread is left to call it at the same time.
            unsafe { libc::exit(0) }
        });
    }
}

fn only_ours_remain() -> Option<bool> {
    let ours = threads::RUNNING.load(SeqCst);
    let stat = std::fs::read("/proc/self/stat").ok()?;
    let after_name = stat.rsplit(|byte| *byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    let (main_state, all) = (fields.next()?, fields.nth(16)?.parse::<u32>().ok()?);
    // The main thread is counted until the process ends.
    Some(main_state == "Z" && all == ours + 1 && threads::RUNNING.load(SeqCst) == ours)
}
