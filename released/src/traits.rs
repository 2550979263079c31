//! The traits that each type has, and the one that a program implements.

use std::cell::Cell;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};

use softcm_cm_core::sim::{Fate, Node, Packet, Simulator};
use softcm_cm_core::{
    Address, AddressVector, Cm, CommId, ConnParams, DatagramTarget, Device, DeviceId, Ece, Errno,
    Event, EventKind, Flow, Gid, HandshakeState, IbAddress, Id, IdInfo, IdNumber, IdRef, IdState,
    Membership, MessageKind, Offer, PathRecord, PortSpace, QpAttr, QpState, QpType, ReadLimits,
    RejectReason, Retries, SidrStatus,
};
use softcm_ucma_shim::{
    Channel, ContextInfo, Delivery, GroupHandle, Handle, IdOption, Notifier, Ucma,
};

trait Shared: Send + Sync + Unpin {}
impl<T: Send + Sync + Unpin> Shared for T {}

trait Value: Shared + UnwindSafe + RefUnwindSafe + Clone + Debug + Eq {}
impl<T: Shared + UnwindSafe + RefUnwindSafe + Clone + Debug + Eq> Value for T {}

implement! {
    [Shared + Debug] for Id, Event;
    [Shared + Clone] for Cm, Node, Simulator, Ucma;
    [Shared + Clone + Debug] for Channel, IdRef;
    [Value] for ContextInfo, Delivery, Event<Handle>, IdInfo, Offer, Packet;
    [Value + Copy] for AddressVector, ConnParams<'_>, DatagramTarget, Device, Fate, Flow, IdOption,
        PathRecord, QpAttr, QpState, Retries;
    [Value + Copy + Hash] for Address, Ece, Errno, EventKind, HandshakeState, IbAddress, IdState,
        Membership, QpType, ReadLimits;
    [Value + Copy + Hash + Ord] for CommId, DeviceId, Gid, GroupHandle, Handle, IdNumber,
        MessageKind, PortSpace, RejectReason, SidrStatus;

    [Default] for AddressVector, CommId, ConnParams<'_>, DatagramTarget, Ece, Gid, IbAddress, Offer,
        PathRecord, ReadLimits, RejectReason, SidrStatus, Simulator;
    [Display] for Address, CommId, Errno, Event, Event<Handle>, EventKind, MessageKind, Packet;
    [Error] for Errno;
    [Deref<Target = IdRef>] for Id;
    [From<IpAddr>] for Gid;
    [Into<Address>] for IbAddress, SocketAddr, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16),
        ([u8; 4], u16), ([u16; 8], u16);
    [From<IbAddress> + From<SocketAddr> + From<(IpAddr, u16)>] for Address;
    [Notifier] for (), Counter;
    [Send] for Box<dyn Notifier>;
}

/// Has no trait but `Send`. Both of the trait's methods are required, and it has no others.
struct Counter(Cell<usize>);

impl Notifier for Counter {
    fn event_queued(&self) {
        self.0.set(self.0.get() + 1);
    }

    fn drained(&self) {
        self.0.set(0);
    }
}

#[test]
fn a_notifier_can_be_a_trait_object() {
    let notifier: &dyn Notifier = &Counter(Cell::new(0));
    notifier.event_queued();
    notifier.drained();
}
