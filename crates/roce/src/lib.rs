//! RoCEv2 between hosts, over UDP sockets that need no privilege. This crate is internal to
//! softcm.
//!
//! A [`gateway`] holds port 4791 of an [`Endpoint`] for one fabric. It lends each process a socket of
//! its own on that port, and has the kernel steer packets to it by QP number, so that data takes no
//! detour. Connection messages pass through the gateway, which can then speak for a dead process.

#![forbid(unsafe_code)]

mod control;
mod counters;
mod endpoint;
pub mod gateway;
mod port;
mod receive_batch;
mod send_batch;
mod shaper;
mod translate;

pub use counters::{Counter, Counters};
pub use endpoint::{Endpoint, Ends, RoceError, attachment_to, largest_mtu};
pub use port::{Arrival, Port};
pub use receive_batch::{Datagram, KeptDatagram};

/// Tells a program which address its gateway serves.
pub const ROCE_VARIABLE: &str = "SOFTCM_ROCE";
