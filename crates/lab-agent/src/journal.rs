//! Writing records.

use crate::Lab;
use crate::session::{inherited_journal, pid_namespace};
use rustix::fs::{Mode, OFlags};

use softcm_lab::names::Call;
use softcm_lab::trace::{CRASH_SIGNALS, Entry, Micros, Object, Record};
use softcm_os::shareable::file_size_limit;
use softcm_os::{fork, guest, stack};
use std::ffi::{c_int, c_void};
use std::fmt::Arguments;
use std::io::Write;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Linux never raises it.
const WHERE_ARE_YOU: c_int = libc::SIGSTKFLT;

const FAULTS_TRACED: u64 = 4;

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

impl Lab {
    pub(crate) fn record(&self, entry: Entry) {
        self.write(entry, Vec::new());
    }

    /// With the program's backtrace, if the checker is on.
    pub(crate) fn record_call(&self, entry: Entry) {
        if !self.checks() || crate::IS_PROBING.get() {
            return self.record(entry);
        }
        self.follow_test();
        // An older unwinder takes the loader's lock, which a child must not inherit.
        let stack = fork::excluded(stack::Stack::here);
        self.record_with_stack(entry, stack.addresses().to_vec());
    }

    pub(crate) fn record_with_stack(&self, entry: Entry, stack: Vec<u64>) {
        if !crate::IS_PROBING.get() {
            self.list_files_of(&stack);
            self.write(entry, stack);
        }
    }

    /// Sees that the checker knows the files in which these addresses lie.
    pub(crate) fn list_files_of(&self, stack: &[u64]) {
        let mut code = self.listed_code.lock();
        let is_listed = |address: &u64| code.iter().any(|range| range.contains(address));
        if self.has_loaded.swap(false, Relaxed) || !stack.iter().all(is_listed) {
            let modules;
            (modules, *code) = guest::uncancellable(crate::modules::modules);
            self.record(Entry::Modules { modules });
        }
    }

    /// The program is loading a library, perhaps where another one was.
    pub(crate) fn note_loading(&self) {
        self.has_loaded.store(true, Relaxed);
    }

    /// For what only the checker needs.
    pub(crate) fn tell_checker(&self, entry: Entry) {
        if self.checks() {
            self.record_call(entry);
        }
    }

    /// Returns whether the checker expects [`Entry::Resumed`].
    pub(crate) fn note_waiting(&self, call: Call, object: Object) -> bool {
        if self.checks() {
            self.record_from(self.site_here(), Entry::Waiting { call, object });
        }
        self.checks()
    }

    fn write(&self, entry: Entry, stack: Vec<u64>) {
        // A forked child can still end a wait that its parent began.
        if self.session.settings.records
            && !crate::IS_PROBING.get()
            && (entry != Entry::Resumed || self.is_ours())
        {
            let (pid, namespace) = (self.pid, self.namespace);
            self.append(
                &Record { time: now(), pid, namespace, tid: thread(), entry, stack }.to_line(),
            );
        }
    }

    /// Async-signal-safe.
    fn append(&self, line: &[u8]) {
        // Writing past the limit would raise SIGXFSZ. There is no going back, to keep the order.
        if file_size_limit() < u64::MAX {
            self.avoids_files.store(true, Relaxed);
        }
        match self.supervisor.as_ref().filter(|_| self.avoids_files.load(Relaxed)) {
            Some(supervisor) => self.session.note_write(supervisor.send_record(line)),
            None => self.session.append(line),
        }
    }

    /// The program's own handler is about to get a fault. If that only logs it and raises it again,
    /// this is the backtrace that counts. Some programs take faults all the time, so few get one.
    pub(crate) fn note_fault(&self, signal: c_int) {
        if !self.is_ours() {
            return;
        }
        let is_traced = self.faults.fetch_add(1, Relaxed) < FAULTS_TRACED;
        self.traced_fault.store(if is_traced { signal } else { 0 }, Relaxed);
        if is_traced {
            self.write_faulted(signal);
        }
    }

    /// The process is about to die of `signal`.
    pub(crate) fn note_crash(&self, signal: c_int, is_fault: bool) {
        if !self.is_ours() {
            return;
        }
        if is_fault || self.traced_fault.load(Relaxed) != signal {
            self.write_faulted(signal);
        }
        self.write_from_handler(thread(), format_args!(r#""crash","signal":{signal}"#), &[]);
    }

    /// Unwinding a damaged stack can fault too, which must not change how the process dies.
    fn write_faulted(&self, signal: c_int) {
        let tid = thread();
        stack::in_a_copy(|| {
            let stack = stack::Stack::here();
            self.write_from_handler(
                tid,
                format_args!(r#""faulted","signal":{signal}"#),
                stack.addresses(),
            );
        });
    }

    fn write_from_handler(&self, tid: u32, entry: Arguments<'_>, stack: &[u64]) {
        spell((self.pid, self.namespace, tid), entry, stack, |line| self.append(line));
    }

    /// False in a forked child.
    fn is_ours(&self) -> bool {
        self.pid == rustix::process::getpid().as_raw_pid() as u32
    }

    pub(crate) fn watch_for_the_end(&'static self) {
        if LATEST.swap(std::ptr::from_ref(self).cast_mut(), Release).is_null() {
            stack::at_exit(note_exit);
        }
        if self.checks() {
            stack::catch_once(WHERE_ARE_YOU, note_standing);
        }
    }
}

fn current() -> Option<&'static Lab> {
    // SAFETY: a lab is never freed.
    unsafe { LATEST.load(Acquire).as_ref() }.filter(|lab| lab.is_ours())
}

extern "C" fn note_exit(status: c_int, _: *mut c_void) {
    guest::enter();
    if let Some(lab) = current() {
        lab.follow_test();
        lab.record(Entry::Exit { status: status & 0xff });
    }
    // SAFETY: it was entered above, and nothing is held.
    unsafe { guest::leave() };
}

extern "C" fn note_standing(_: c_int) {
    if let Some(lab) = current() {
        lab.write_from_handler(
            thread(),
            format_args!(r#""standing""#),
            stack::Stack::here().addresses(),
        );
    }
    loop {
        rustix::event::pause();
    }
}

/// For any process of the run, whether or not it uses RDMA: its child has died of `signal`.
/// Async-signal-safe.
pub fn note_reaped(child: u32, signal: c_int) {
    let is_wanted = CRASH_SIGNALS.contains(&signal) && file_size_limit() == u64::MAX;
    let flags = OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
    let open = |path| rustix::fs::open(path, flags, Mode::empty()).ok();
    if let Some(journal) = inherited_journal().filter(|_| is_wanted).and_then(open) {
        let who = (std::process::id(), pid_namespace(), thread());
        spell(who, format_args!(r#""reaped","child":{child},"signal":{signal}"#), &[], |line| {
            let _ = rustix::io::write(&journal, line);
        });
    }
}

/// Writes a record out by hand, because a signal may have come inside `malloc`.
fn spell(
    (pid, namespace, tid): (u32, u64, u32),
    entry: Arguments<'_>,
    stack: &[u64],
    write: impl FnOnce(&[u8]),
) {
    let (time, mut line) = (now(), std::io::Cursor::new([0; 192 + stack::DEPTH * 22]));
    let spelt = writeln!(
        line,
        r#"{{"time_us":{time},"pid":{pid},"namespace":{namespace},"tid":{tid},"type":{entry},"stack":{stack:?}}}"#
    );
    if spelt.is_ok() {
        write(&line.get_ref()[..line.position() as usize]);
    }
}
