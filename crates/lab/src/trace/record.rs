//! What a trace can say.

use serde::{Deserialize, Serialize};

pub use softcm_hooks::Queue;

use super::Object;
use super::{Finding, Frame, Note, QpSettings, Reason, Region, Repeated, Trouble};
use crate::cluster::{Change, HostName, Plan};
use crate::names::{Call, names};
use softcm_abi::EventKind;

/// Microseconds on the machine's monotonic clock.
pub type Micros = u64;

/// One thing that happened in one thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "time_us")]
    pub time: Micros,
    pub pid: u32,
    /// The pid namespace that `pid` and `tid` belong to, unless it is the supervisor's. The
    /// supervisor translates `pid`, so traces never have this.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub namespace: u64,
    #[serde(default)]
    pub tid: u32,
    #[serde(flatten)]
    pub entry: Entry,
    /// Return addresses, innermost first. Only the checker needs them, so traces leave them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<u64>,
}

/// What happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Entry {
    /// A process used RDMA for the first time.
    Process {
        command: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        host: Option<HostName>,
    },
    /// The run has a cluster. This comes before any process.
    Cluster(Plan),
    /// A command or a rule has changed the cluster.
    ClusterChanged {
        change: Change,
        /// The change had a time, and has now been undone.
        #[serde(default, skip_serializing_if = "is_zero")]
        is_over: bool,
    },
    Created {
        object: Object,
        /// What must outlive it. An id uses its channel.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        uses: Vec<Object>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        device: Option<String>,
        /// A channel's descriptor.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fd: Option<i32>,
        /// Where the request came in, for an id that a request made.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        listener: Option<Object>,
    },
    Destroyed {
        object: Object,
    },
    Migrated {
        id: Object,
        channel: Object,
    },
    /// A call is about to take effect.
    Command {
        call: Call,
        object: Object,
    },
    /// A call failed.
    Failed {
        call: Call,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        object: Option<Object>,
        errno: i32,
    },
    /// An id has a communication id, and perhaps knows its peer's.
    Linked {
        id: Object,
        local: u32,
        remote: u32,
    },
    State {
        object: Object,
        layer: Layer,
        state: String,
    },
    Message {
        way: Way,
        /// Repeats what `bytes` holds, for those who search a trace.
        kind: String,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    /// The program was handed an event.
    Event {
        id: Object,
        #[serde(with = "crate::names::event_name")]
        event: EventKind,
        status: i32,
        /// A request counts as its listener's event.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        listener: Option<Object>,
    },
    DeviceRemoved {
        device: String,
    },
    /// The process was forked, and has not called `exec` since. This follows `Process`.
    Forked,
    /// `softcm mark` has named the phase that now begins.
    Mark {
        name: String,
    },
    /// The process has found that pytest is in another test, or in none.
    Test {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        name: Option<String>,
    },
    Fault {
        rule: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        object: Option<Object>,
        /// At a message: this side's and the other's communication ids, where it has them.
        #[serde(default, skip_serializing_if = "is_zero")]
        local: u32,
        #[serde(default, skip_serializing_if = "is_zero")]
        remote: u32,
    },
    Finding(Finding),
    Note(Note),
    Repeated(Repeated),
    /// The process called `exit` or returned from `main`.
    Exit {
        status: i32,
    },
    Crash {
        signal: i32,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        frames: Vec<Frame>,
    },
    /// The process no longer exists.
    Gone,
    /// `--require-rdma` fails the run, because no work request has succeeded.
    NoWork,
    /// The run is over.
    End {
        #[serde(flatten)]
        ending: Ending,
        /// The rules that never fired.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unfired: Vec<String>,
    },

    /// One of a process's first occurrences of a fault point.
    Reached {
        point: String,
        /// Of a message: this process sent it.
        #[serde(default)]
        leaving: bool,
        /// The code that reached it, innermost first. The supervisor fills this in.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        site: Vec<Frame>,
    },
    /// The files mapped into the process.
    Modules {
        modules: Vec<Module>,
    },
    /// An event joined a channel's queue.
    Queued {
        id: Object,
        #[serde(with = "crate::names::event_name")]
        event: EventKind,
    },
    /// The thread is in a call that may block.
    Waiting {
        call: Call,
        object: Object,
    },
    Resumed,
    /// The answer to a request for a backtrace: the record's stack is where the thread is blocked.
    Standing,
    /// The record's stack is where the thread got a signal that may yet end the process.
    Faulted {
        signal: i32,
    },
    /// The process has reaped a child that died of this signal.
    Reaped {
        child: u32,
        signal: i32,
    },
    Armed {
        cq: Object,
        count: u32,
    },
    /// The program was handed completion events or asynchronous ones. The stack is the last one's.
    Fetched {
        object: Object,
        queue: Queue,
        count: u32,
    },
    Acked {
        object: Object,
        queue: Queue,
        count: u32,
    },

    /// A region has been registered, or registered again.
    Registered {
        mr: Object,
        region: Region,
    },
    /// `ibv_modify_qp` has succeeded.
    Modified {
        qp: Object,
        settings: QpSettings,
    },
    /// A QP or a region is about to be destroyed. That can yet fail.
    Destroying {
        object: Object,
    },
    /// An id holds a port.
    Bound {
        id: Object,
        port: u16,
        space: u16,
    },
    /// A QP has not carried out its peer's request. The stack is that of the receive, if one was taken.
    Declined {
        qp: Object,
        reason: Reason,
    },
    Trouble {
        trouble: Box<Trouble>,
    },

    /// Written by a later softcm.
    #[serde(other)]
    Unknown,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

names! {
    /// Whose state changed.
    pub Layer {
        /// An id, with the state names of Linux.
        Rdma = "rdma",
        /// The handshake, with the state names of the InfiniBand specification.
        Cm = "cm",
        Qp = "qp",
    }

    /// What a process did with a message.
    pub Way {
        Sent = "sent",
        /// Lost to a fault, after it was sent.
        Dropped = "dropped",
        Received = "received",
    }


}

/// A file mapped into a process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
    /// What was added to the file's own addresses.
    pub bias: u64,
    pub range: std::ops::Range<u64>,
    /// Whether it is softcm's library.
    pub own: bool,
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "kebab-case")]
pub enum Ending {
    Exited {
        status: i32,
    },
    Signalled {
        signal: i32,
    },
    /// The checker ended it.
    Finding,
    /// Only servers were left, waiting for a client.
    LeftWaiting,
    Hung {
        reason: String,
    },
}

impl Record {
    /// Whether traces keep it. The rest serves only the checker, and there can be a lot of it.
    pub fn belongs_in_trace(&self) -> bool {
        !matches!(
            self.entry,
            Entry::Reached { .. }
                | Entry::Modules { .. }
                | Entry::Queued { .. }
                | Entry::Waiting { .. }
                | Entry::Resumed
                | Entry::Standing
                | Entry::Faulted { .. }
                | Entry::Reaped { .. }
                | Entry::Armed { .. }
                | Entry::Fetched { .. }
                | Entry::Acked { .. }
                | Entry::Registered { .. }
                | Entry::Modified { .. }
                | Entry::Destroying { .. }
                | Entry::Bound { .. }
                | Entry::Declined { .. }
                | Entry::Trouble { .. }
        )
    }

    /// With its line break, so that one write adds it whole.
    pub fn to_line(&self) -> Vec<u8> {
        super::file::to_line(self)
    }

    pub fn from_line(line: &[u8]) -> Result<Self, serde_json::Error> {
        serde_json::from_slice(line)
    }
}
