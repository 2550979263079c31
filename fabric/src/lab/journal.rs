//! Writing records.

use super::Lab;
use crate::sys::stack;
use softcm_lab::names::Call;
use softcm_lab::sweep::CRASH_SIGNALS;
use softcm_lab::trace::{Entry, Micros, Object, Record};
use std::ffi::{c_int, c_void};
use std::io::Write;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Linux never raises it.
const WHERE_ARE_YOU: c_int = libc::SIGSTKFLT;

/// For the handlers, which a forked child inherits.
static LATEST: AtomicPtr<Lab> = AtomicPtr::new(std::ptr::null_mut());

/// The records' clock.
pub fn now() -> Micros {
    let mut time = std::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: zero is valid for the structure, which the call only fills.
    let time = unsafe {
        libc::clock_gettime(libc::CLOCK_MONOTONIC, time.as_mut_ptr());
        time.assume_init()
    };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

fn thread() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// Has a thread record where it stands. It then stays there for good.
pub fn ask_for_backtrace(pid: u32, tid: u32) {
    stack::signal_thread(pid, tid, WHERE_ARE_YOU);
}

/// While this lasts, the checker knows that the thread is in a call that may block.
pub struct Waiting(&'static Lab);

impl Drop for Waiting {
    fn drop(&mut self) {
        if self.0.is_ours() {
            self.0.record(Entry::Resumed);
        }
    }
}

impl Lab {
    pub fn record(&self, entry: Entry) {
        self.write(entry, Vec::new());
    }

    /// With the program's backtrace, if the checker is on.
    pub fn record_call(&self, entry: Entry) {
        if !self.checks() || super::IS_OVERLOOKED.get() {
            return self.record(entry);
        }
        let loads = stack::loads();
        if self.loads_listed.load(Relaxed) != loads {
            self.record(Entry::Modules { modules: stack::modules() });
            self.loads_listed.store(loads, Relaxed);
        }
        self.write(entry, stack::Stack::here().addresses().to_vec());
    }

    /// For what only the checker needs.
    pub fn tell_checker(&self, entry: Entry) {
        if self.checks() {
            self.record_call(entry);
        }
    }

    pub fn waiting(&'static self, call: Call, object: Object) -> Option<Waiting> {
        self.tell_checker(Entry::Waiting { call, object });
        self.checks().then(|| Waiting(self))
    }

    fn write(&self, entry: Entry, stack: Vec<u64>) {
        if self.session.settings.records && !super::IS_OVERLOOKED.get() {
            let record = Record { time: now(), pid: self.pid, tid: thread(), entry, stack };
            self.session.append(&record.to_line());
        }
    }

    /// False in a forked child.
    fn is_ours(&self) -> bool {
        self.pid == rustix::process::getpid().as_raw_pid() as u32
    }

    pub(super) fn watch_for_the_end(&'static self) {
        if LATEST.swap(std::ptr::from_ref(self).cast_mut(), Release).is_null() {
            stack::at_exit(note_exit);
        }
        if self.checks() {
            CRASH_SIGNALS.into_iter().for_each(|signal| stack::catch_once(signal, note_crash));
            stack::catch_once(WHERE_ARE_YOU, note_standing);
        }
    }
}

fn current() -> Option<&'static Lab> {
    // SAFETY: a lab is never freed.
    unsafe { LATEST.load(Acquire).as_ref() }.filter(|lab| lab.is_ours())
}

extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    if let Some(lab) = current() {
        lab.record(Entry::Exit { status: status & 0xff });
    }
}

extern "C" fn note_crash(signal: c_int) {
    write_from_handler(format_args!(r#""crash","signal":{signal}"#));
    // It is blocked until this returns, and by then has its default action again.
    stack::signal_thread(std::process::id(), thread(), signal);
}

extern "C" fn note_standing(_: c_int) {
    write_from_handler(format_args!(r#""standing""#));
    loop {
        rustix::event::pause();
    }
}

/// Spells the record out, because the signal may have come inside `malloc`.
fn write_from_handler(entry: std::fmt::Arguments<'_>) {
    let Some(lab) = current() else { return };
    let (time, pid, tid, stack) = (now(), lab.pid, thread(), stack::Stack::here());
    let mut line = std::io::Cursor::new([0; 128 + stack::DEPTH * 22]);
    let stack = stack.addresses();
    let spelt = writeln!(
        line,
        r#"{{"time_us":{time},"pid":{pid},"tid":{tid},"type":{entry},"stack":{stack:?}}}"#
    );
    if spelt.is_ok() {
        lab.session.append(&line.get_ref()[..line.position() as usize]);
    }
}
