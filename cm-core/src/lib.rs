//! Linux's RDMA connection manager as a library: ids, listeners, ports and the handshake.

#![forbid(unsafe_code)]

mod address;
mod cm;
mod engine;
mod errno;
mod event;
#[doc(hidden)]
pub mod handshake;
#[doc(hidden)]
pub mod host;
mod id;
mod info;
mod params;
mod port;

pub use address::{Address, IbAddress, PortSpace};
pub use cm::Cm;
pub use errno::{Errno, Result};
pub use event::{DatagramTarget, Event, EventKind, Flow, Membership, Offer};
pub use handshake::HandshakeState;
pub use id::{Id, IdRef};
pub use info::{Device, DeviceId, IdInfo, IdNumber, IdState};
pub use params::{
    AddressVector, ConnParams, PathRecord, QpAttr, QpState, QpType, ReadLimits, Retries,
};
pub use softcm_wire::cm::{CommId, Ece, Gid, Kind as MessageKind, RejectReason, SidrStatus};
