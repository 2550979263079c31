//! The software verbs device: protection domains, memory keys, queues, and the RC, UC and UD
//! transports.
//!
//! An [`Engine`] holds every object of one process. It owns no memory of the program's, no link
//! and no clock, and reaches them through a [`Host`]. A [`SharedEngine`] is the engine under its lock,
//! with the calls that have to wait. This crate is internal to softcm.

#![forbid(unsafe_code)]

mod address;
mod card;
mod choices;
mod completion;
mod context;
mod copies;
mod counter;
mod engine;
mod error;
mod event_queue;
mod events;
mod failure;
mod grant;
mod handles;
mod host;
pub mod hot_path;
pub mod inventory;
mod keys;
mod lateness;
pub mod limits;
mod memory;
mod multicast;
mod network;
mod packet;
mod path;
mod port;
mod psn;
mod qp;
mod receive_queue;
mod registered;
mod request;
mod requester;
mod responder;
mod room;
mod route;
mod shared_engine;
mod shared_queue;
mod strict_cq;
mod timers;
mod watch;

pub use card::{Card, Section, Setting, Value};
pub use completion::{Backlog, Unpolled};
pub use copies::CopyMark;
pub use counter::PortCounter;
pub use engine::Engine;
pub use error::{Error, Result, require, within};
pub use event_queue::Notifier;
pub use events::{AsyncEvent, EventSource};
pub use failure::{KeyFailure, KeyProblem, RequestFailure, SendFailure};
pub use grant::{Claimant, Grant};
pub use handles::{AhId, ChannelId, ContextId, CqId, KeyId, PdId, Plug, Qpn, SrqId};
pub use host::{
    AtomicOp, Connection, Consequence, Direction, Fault, Host, Incident, Local, Observation, Part,
    PublishedQp, Refused, Transfer,
};
pub use memory::RegionSpec;
pub use packet::{Flags, Header, Op, Syndrome};
pub use path::{GRH_LEN, Path, PathSummary};
pub use port::{GidEntry, LinkState, Port};
pub use psn::Psn;
pub use qp::{QpSpec, QpSummary};
pub use receive_queue::ReceiveTarget;
pub use request::{Binding, FlushScope, PlainRequest, SendData, SendRequest, Target};
pub use requester::WorkFault;
pub use room::Room;
pub use route::Route;
pub use shared_engine::SharedEngine;
pub use watch::{CallSite, MemoryUse, Posted, User};
