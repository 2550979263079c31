//! This process's node: joined on first use, and abandoned in a forked child.

pub(crate) mod privileges;

use crate::boundary::{Errno, Error, Report, Result, uncancellable};
use crate::device::Device;
use crate::heap;
use rustix::mm::MlockAllFlags;
use softcm_entry_point::entry_point;
use softcm_fabric::Folder;
use softcm_hooks::{Address, Attempt, Call, Notice};
use softcm_node::Node;
use softcm_os::{command, descriptors, fork, guest, last_thread, own_memory, threads};
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

type Devices = Vec<Arc<Device>>;

static FOLDER: OnceLock<Option<Folder>> = OnceLock::new();
static NODE: AtomicPtr<Node> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(export_name = "softcm_is_in_use")]
static IS_IN_USE: AtomicBool = AtomicBool::new(false);
/// The process whose descriptors the marks describe. A `vfork` child shares them, and is not it.
static PID: AtomicI32 = AtomicI32::new(0);
/// Also held to join, and across `fork`. A child keeps the devices, as librdmacm compares pointers.
static DEVICES: Mutex<Devices> = Mutex::new(Vec::new());

thread_local!(static FORKING: Cell<Option<MutexGuard<'static, Devices>>> = const { Cell::new(None) });

unsafe extern "C" {
    safe fn softcm_adopt_signals(records_crashes: bool);
    safe fn softcm_own_signals();
}

/// Notes how the process was started, before the program can change that.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_loaded() {
    let _ = uncancellable(|| {
        // By the first RDMA call, the address space may be full.
        heap::set_reserve_aside();
        FOLDER.get_or_init(Folder::inherited);
        softcm_lab_agent::inherited_session();
        softcm_node::inherited_card();
        command::line();
        threads::note_affinity();
        last_thread::watch_main_thread();
        Ok(())
    });
}

pub(crate) fn devices() -> MutexGuard<'static, Devices> {
    DEVICES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The node, if this process has joined.
#[inline]
pub(crate) fn joined() -> Option<&'static Node> {
    // SAFETY: a node is never freed.
    unsafe { NODE.load(Acquire).as_ref() }
}

pub(crate) fn node() -> Result<&'static Node> {
    joined().map_or_else(|| guest::uncancellable(join), Ok)
}

/// Runs a call unless the hooks make it fail, and tells them of any failure.
#[inline]
pub(crate) fn attempt<T>(
    call: Call,
    object: Option<Address>,
    act: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if_admitted(call, object, || Attempt::Call(call, object), act)
}

/// As [`attempt`], for a call that makes something on a device.
#[inline]
pub(crate) fn attempt_on_device<T>(
    call: Call,
    device: &Device,
    act: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if_admitted(call, None, || Attempt::Create(call, device.plug), act)
}

#[inline(always)]
fn if_admitted<T>(
    call: Call,
    object: Option<Address>,
    attempt: impl FnOnce() -> Attempt<'static>,
    act: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(hooks) = node().ok().and_then(Node::hooks) else { return act() };
    let outcome = hooks.admit(attempt()).map_err(Error::from).and_then(|()| act());
    outcome.inspect_err(|error| hooks.notice(Notice::Failed { call, object, errno: error.errno() }))
}

/// Call before opening a descriptor of our own. Nobody forks or joins while the guard lasts.
fn prepare() -> MutexGuard<'static, Devices> {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| {
        name_our_panics();
        // SAFETY: the library is never unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    });
    let alone = devices();
    if joined().is_none() {
        note_pid();
        IS_IN_USE.store(true, Relaxed);
    }
    alone
}

#[cold]
fn join() -> Result<&'static Node> {
    let folder =
        FOLDER.get_or_init(Folder::inherited).as_ref().ok_or(Error::Host(Errno(libc::ENOSYS)))?;
    let _alone = prepare();
    if joined().is_none() {
        softcm_adopt_signals(false);
        softcm_fabric::tracer::admit_own_run(folder);
        let softcm_lab_agent::Joined { node, is_checked } = softcm_lab_agent::join(folder)?;
        if is_checked {
            softcm_adopt_signals(true);
        }
        NODE.store(Arc::into_raw(node).cast_mut(), Release);
    }
    joined().ok_or(Errno::EIO.into())
}

/// This library has a standard library of its own, so a Rust program's hook is not touched.
fn name_our_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let _ = rustix::io::write(std::io::stderr(), b"softcm: internal error; please report it:");
        report(panic);
        joined().inspect(|node| node.notice(Notice::Panicked));
    }));
}

fn note_pid() {
    PID.store(rustix::process::getpid().as_raw_pid(), Relaxed);
}

pub(crate) fn owns_descriptors() -> bool {
    PID.load(Relaxed) == rustix::process::getpid().as_raw_pid()
}

extern "C" fn before_fork() {
    guest::enter();
    let _ = FORKING.try_with(|held| held.set(Some(devices())));
    fork::begin();
}

extern "C" fn after_fork() {
    fork::end();
    let _ = FORKING.try_with(Cell::take);
    // SAFETY: `before_fork` entered, and nothing is held any more.
    unsafe { guest::leave() };
}

extern "C" fn in_child() {
    NODE.store(std::ptr::null_mut(), Release);

    note_pid();
    softcm_own_signals();
    // SAFETY: the parent's node is leaked, and `Owner` keeps its objects from reaching it.
    unsafe { descriptors::close_all_hidden() };
    after_fork();
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn mlockall(flags: c_int) -> c_int {
    let flags = MlockAllFlags::from_bits_retain(flags as u32);
    uncancellable(|| Ok(own_memory::lock_all_but_ours(flags).map(|()| 0)?)).or_minus_one()
}

/// The program is about to give a thread this real-time priority.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_outrank(priority: c_int) {
    let _ = uncancellable(|| Ok(joined().map(|_| threads::outrank(priority))));
}

/// The node that made an object.
#[derive(Clone, Copy)]
pub(crate) struct Owner(pub &'static Node);

impl Owner {
    /// Fails in a forked child, which cannot use its parent's objects.
    #[inline]
    pub(crate) fn node(self) -> Result<&'static Node> {
        softcm_verbs::require(std::ptr::eq(self.0, NODE.load(Relaxed)), Error::Inherited)
            .map(|()| self.0)
    }

    /// A forked child may destroy its copy of an object, which leaves the parent's alone.
    pub(crate) fn destroy(self, act: impl FnOnce(&Node) -> Result<()>) -> Result<()> {
        self.node().map_or(Ok(()), act)
    }
}
