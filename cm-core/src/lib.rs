//! Linux's RDMA connection manager as a library: ids, listeners, ports and the handshake.
//!
//! An [`Id`] is a `struct rdma_cm_id`: calls on it return at once, and a handler gets its
//! [`Event`]s, as in the kernel. The active side confirms the peer's reply itself, as in userspace.
//! The [`sim`] module supplies managers, a network and a clock, and can search for the faults
//! that break your handlers.
//!
//! ```
//! use std::sync::mpsc;
//! use std::time::Duration;
//!
//! use softcm_cm_core::sim::Simulator;
//! use softcm_cm_core::{ConnParams, Event, Flow, PortSpace, QpType, RejectReason};
//!
//! let network = Simulator::new();
//! let (server, client) = (network.add_node([10, 0, 0, 1]), network.add_node([10, 0, 0, 2]));
//!
//! let listener = server.cm().create_id(PortSpace::Tcp, QpType::RC);
//! listener.set_handler(|_, event| {
//!     if let Event::ConnectRequest { child, .. } = event {
//!         child.reject(RejectReason::CONSUMER, b"busy").unwrap();
//!     }
//!     Flow::Continue
//! })?;
//! listener.bind((server.address(), 7174))?;
//! listener.listen()?;
//!
//! let (report, outcome) = mpsc::channel();
//! let timeout = Duration::from_secs(2);
//! // Each connection needs its own QP number: a peer takes a repeated one for a stale connection.
//! let params = ConnParams { qp_num: client.new_qp_num(), ..ConnParams::default() };
//! let id = client.cm().create_id(PortSpace::Tcp, QpType::RC);
//! id.set_handler(move |id, event| {
//!     match event {
//!         Event::AddrResolved => id.resolve_route(timeout).unwrap(),
//!         Event::RouteResolved => id.connect(&params).unwrap(),
//!         other => report.send(other).unwrap(),
//!     }
//!     Flow::Continue
//! })?;
//! id.resolve_addr(None, (server.address(), 7174), timeout)?;
//!
//! network.settle();
//! let rejected = outcome.try_recv().unwrap();
//! assert_eq!(rejected.to_string(), "REJECTED (status 28)");
//! assert!(rejected.private_data().starts_with(b"busy"));
//! # Ok::<(), softcm_cm_core::Errno>(())
//! ```

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod address;
mod cm;
mod command;
mod engine;
mod event;
mod explained;
#[doc(hidden)]
pub mod handshake;
#[doc(hidden)]
pub mod host;
mod id;
mod info;
mod params;
mod port;
mod refusal;
pub mod sim;

pub use address::{Address, IbAddress, PortSpace};
pub use cm::Cm;
pub use event::{DatagramTarget, Event, Flow, Membership, Offer};
pub use handshake::HandshakeState;
pub use id::{Id, IdRef};
pub use info::{Device, DeviceId, IdInfo, IdNumber, IdState};
pub use params::{AddressVector, ConnParams, PathRecord, QpAttr, QpState, ReadLimits, Retries};
pub use softcm_abi::{Errno, EventKind, QpType};
pub use softcm_wire::cm::{CommId, Ece, Gid, Kind as MessageKind, RejectReason, SidrStatus};

/// The outcome of any call.
pub type Result<T> = std::result::Result<T, Errno>;
