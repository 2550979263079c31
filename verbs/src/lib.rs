//! The software verbs device: protection domains, memory keys, queues, and the RC, UC and UD
//! transports.
//!
//! An [`Engine`] holds every object of one process. It owns no memory of the program's, no link
//! and no clock, and reaches them through a [`Host`]. A [`Device`] is the engine under its lock,
//! with the calls that have to wait. This crate is internal to softcm.

#![forbid(unsafe_code)]

mod address;
mod completion;
mod context;
pub mod describe;
mod device;
mod engine;
mod error;
mod event_queue;
mod events;
mod grant;
mod handles;
mod host;
mod keys;
pub mod limits;
mod memory;
mod multicast;
mod packet;
mod path;
mod psn;
mod qp;
mod receive_queue;
mod request;
mod requester;
mod responder;
mod shared_queue;
mod timers;

pub use completion::Backlog;
pub use device::Device;
pub use engine::Engine;
pub use error::{Error, Result};
pub use event_queue::Bell;
pub use events::{AsyncEvent, Subject};
pub use grant::{Claimant, Grant};
pub use handles::{AhId, ChannelId, ContextId, CqId, KeyId, PdId, Plug, Qpn, SrqId};
pub use host::{
    Advert, AtomicOp, Direction, Fault, Host, Incident, Part, Refused, Route, Span, Transfer,
};
pub use memory::RegionSpec;
pub use packet::{Flags, Header, Op, Syndrome};
pub use path::{GRH_LEN, Path};
pub use psn::Psn;
pub use qp::{QpSpec, QpSummary};
pub use request::{Binding, SendData, SendRequest, Target};
