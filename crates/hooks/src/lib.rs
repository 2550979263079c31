//! The one interface by which a process's RDMA work is watched and steered. The node and the C entry
//! points call it, and the failure lab's agent implements it. This crate is internal to softcm.
//!
//! A process that runs with none of the lab's flags has no hooks, and each place that would call
//! them only tests for that.

#![forbid(unsafe_code)]

mod names;

pub use names::{Call, ObjectKind, Queue, Work};

use softcm_abi::{Errno, EventKind, EventType, ibv_sge};
use softcm_cm_core::host::{self as cm, Envelope};
use softcm_verbs::{CallSite, Plug, Qpn, SendRequest, WorkFault};
use softcm_wire::cm::MadBytes;
use std::ffi::CStr;
use std::os::fd::RawFd;

/// The node's locks are not held, except where a method or a variant says so.
pub trait Hooks: Sync {
    /// How many times faster than real time the protocol's timers run.
    fn time_scale(&self) -> u32;

    /// An error prevents the attempt.
    fn admit(&'static self, attempt: Attempt<'_>) -> Result<(), Errno>;

    /// Whether posts go through [`admit`](Self::admit) and [`admit_work`](Self::admit_work), one
    /// request at a time. Asked for each call that posts.
    fn watches_work(&'static self) -> bool;

    /// Whether [`watches_work`](Self::watches_work) may be true at any time.
    fn may_watch_work(&'static self) -> bool;

    /// A request is valid, and is about to be posted to the queue at this address. Gives what is
    /// to go wrong with it, if anything. A receive can only fail.
    fn admit_work(&'static self, queue: Address, request: Request<'_>) -> Option<WorkFault>;

    /// What the engine is to keep with the requests of the call that this thread is in.
    fn call_site(&'static self) -> CallSite;

    /// Whether each use of registered memory is to be observed. No peer may then reach that memory
    /// by direct copies.
    fn watches_memory(&self) -> bool;

    /// Takes charge of a connection message, and hands it back to the node if and when it is to go
    /// on. The connection manager's lock may be held.
    fn carry(&'static self, direction: Direction, envelope: &Envelope, mad: &MadBytes);

    fn notice(&'static self, notice: Notice<'_>);

    /// The thread is entering a call that may block. True asks for [`Notice::Resumed`] at its end.
    fn begin_wait(&'static self, call: Call, target: Target) -> bool;
}

/// Where an object's C structure lies, which is how the program knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address(pub usize);

impl Address {
    pub fn of<T>(object: *const T) -> Self {
        Self(object.addr())
    }
}

/// What a call waits on.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Object(Address),
    Channel(RawFd),
}

/// Something about to happen.
#[derive(Clone, Copy, Debug)]
pub enum Attempt<'a> {
    /// A verb, or a call of librdmacm that writes no command.
    Call(Call, Option<Address>),
    /// A verb that opens this device, or makes an object on it.
    Create(Call, Plug),
    /// A request is about to be posted to this queue of a device that is the machine's own.
    Work(Work, Address),
    /// A step of the connection manager. Its lock is held, except for a command.
    Cm(cm::Attempt<'a>),
    /// The address or route lookup that this thread's command starts. The manager's lock is held.
    Lookup,
}

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Send(&'a SendRequest),
    Receive { wr_id: u64, list: &'a [ibv_sge] },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Leaving,
    Arriving,
}

/// A new verbs object.
#[derive(Clone, Copy)]
pub struct Created<'a> {
    pub kind: ObjectKind,
    pub address: Address,
    pub context: Address,
    pub device: &'a CStr,
    /// What must outlive it. A null address stands for nothing.
    pub uses: &'a [Address],
    /// A QP's.
    pub number: Option<Qpn>,
    /// A completion channel's.
    pub fd: Option<RawFd>,
}

/// A call of a verb, by its name in C.
#[derive(Clone, Copy, Debug)]
pub struct Verb {
    pub name: &'static str,
    pub object: Option<Address>,
}

impl Verb {
    #[inline(always)]
    pub fn on<T>(name: &'static str, object: *const T) -> Self {
        Self { name, object: Some(Address::of(object)) }
    }
}

impl From<&'static str> for Verb {
    #[inline(always)]
    fn from(name: &'static str) -> Self {
        Self { name, object: None }
    }
}

/// A region that has been registered, or registered again.
#[derive(Clone, Copy)]
pub struct Registered {
    pub mr: Address,
    pub lkey: u32,
    pub rkey: u32,
    /// The address that work requests use for its first byte.
    pub iova: u64,
    pub memory: softcm_abi::Span,
}

/// Something that has happened.
#[derive(Clone, Copy)]
pub enum Notice<'a> {
    /// In the connection manager, whose lock may be held. A refused command comes with its reason.
    Cm(cm::Observation<'a>),
    /// In the verbs engine, whose lock is held: each completion, and why any work failed.
    Verbs(softcm_verbs::Observation<'a>),
    /// Why the verb that this thread is in is about to fail.
    Refused {
        verb: Verb,
        error: softcm_verbs::Error,
    },
    Failed {
        call: Call,
        object: Option<Address>,
        errno: Errno,
    },

    Created(Created<'a>),
    Registered(Registered),
    /// The program is trying to destroy it.
    Destroying(Address),
    /// It is about to be freed.
    Destroyed(Address),
    /// Closing a device context has destroyed all that it held.
    ContextClosed(Address),
    ChannelOpened {
        number: u64,
        fd: RawFd,
    },
    ChannelClosed {
        number: u64,
    },
    DeviceRemoved {
        name: &'a str,
    },
    /// Another process has announced a change to the fabric.
    Announced,

    Armed(Address),
    /// The program is being handed a completion event or an asynchronous one.
    Fetched {
        object: Address,
        queue: Queue,
    },
    /// Follows [`Fetched`](Self::Fetched), for an asynchronous event.
    AsyncEvent(EventType),
    Acked {
        object: Address,
        queue: Queue,
        count: u32,
    },
    Resumed,

    /// The thread has entered a call of librdmacm's, on this id or on none.
    Entered {
        call: Call,
        id: Address,
    },
    /// It has left the one that it entered last.
    Left,
    /// librdmacm begins or ends a test of what the kernel supports, which is not the program's doing.
    Probing(bool),
    /// `rdma_get_cm_event` is returning this structure.
    CmEventReturned {
        event: Address,
        id: Address,
        kind: EventKind,
        status: i32,
    },
    CmEventAcked(Address),

    /// The program is loading a library.
    Loading,
    /// From a signal handler: the program's own handler is about to get a fault.
    Faulted {
        signal: i32,
    },
    /// From a signal handler: the process is about to die. A fault is raised by an instruction.
    Crashing {
        signal: i32,
        is_fault: bool,
    },
    /// softcm itself has panicked, perhaps with any lock held.
    Panicked,
}

/// While this lasts, the hooks know that the thread is in a call that may block.
pub struct Waiting(&'static dyn Hooks);

impl Waiting {
    pub fn begin(hooks: &'static dyn Hooks, call: Call, target: Target) -> Option<Self> {
        hooks.begin_wait(call, target).then(|| Self(hooks))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.notice(Notice::Resumed);
    }
}
