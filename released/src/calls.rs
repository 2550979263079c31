//! The signature of every method.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use softcm_cm_core::sim::{Fate, Node, Packet, Simulator};
use softcm_cm_core::{
    Address, Cm, ConnParams, Device, Errno, Event, EventKind, Flow, Gid, HandshakeState, Id,
    IdInfo, IdNumber, IdRef, IdState, Membership, MessageKind, PathRecord, PortSpace, QpAttr,
    QpState, QpType, ReadLimits, RejectReason, Result,
};
use softcm_ucma_shim::{
    Channel, ContextInfo, Delivery, GroupHandle, Handle, IdOption, Notifier, Ucma,
};

/// The parameters stand for whatever a program may pass for an `impl Trait`, so that a narrower
/// bound does not compile.
fn signatures<AnyAddress, AnyIp, AnyChild, AnyHandler, AnyFilter, AnyNotifier>()
where
    AnyAddress: Into<Address>,
    AnyIp: Into<IpAddr>,
    AnyHandler: FnMut(&IdRef, Event) -> Flow + Send + 'static,
    AnyFilter: FnMut(&Packet) -> Fate + Send + 'static,
    AnyNotifier: Notifier + 'static,
{
    methods! {
        Address {
            fn port(&Address) -> u16;
            fn socket_addr(&Address) -> Option<SocketAddr>;
        }
        Address { fn from((AnyIp, u16)) -> Address; }
        Event<AnyChild> {
            fn kind(&Event<AnyChild>) -> EventKind;
            fn status(&Event<AnyChild>) -> i32;
            fn private_data(&Event<AnyChild>) -> &[u8];
            fn to_string(&Event<AnyChild>) -> String;
        }
        EventKind { fn name(EventKind) -> &'static str; }
        Gid { fn ip(Gid) -> IpAddr; }
        HandshakeState { fn name(HandshakeState) -> &'static str; }
        IdState { fn name(IdState) -> &'static str; }
        MessageKind { fn name(MessageKind) -> &'static str; }
        ReadLimits { fn swapped(ReadLimits) -> ReadLimits; }

        Cm {
            fn create_id(&Cm, PortSpace, QpType) -> Id;
            fn snapshot(&Cm) -> Vec<IdInfo>;
        }
        Id {
            fn detach(Id) -> IdRef;
            fn ignore_request(Id);
        }
        IdRef {
            fn number(&IdRef) -> IdNumber;
            fn info(&IdRef) -> Result<IdInfo>;
            fn set_handler(&IdRef, AnyHandler) -> Result<()>;
            fn destroy(&IdRef);
            fn bind(&IdRef, AnyAddress) -> Result<()>;
            fn listen(&IdRef) -> Result<()>;
            fn resolve_addr(&IdRef, Option<Address>, AnyAddress, Duration) -> Result<()>;
            fn resolve_route(&IdRef, Duration) -> Result<()>;
            fn set_path(&IdRef, PathRecord) -> Result<()>;
            fn connect(&IdRef, &ConnParams<'_>) -> Result<()>;
            fn accept(&IdRef, &ConnParams<'_>) -> Result<()>;
            fn establish(&IdRef) -> Result<()>;
            fn reject(&IdRef, RejectReason, &[u8]) -> Result<()>;
            fn disconnect(&IdRef) -> Result<()>;
            fn notify_established(&IdRef) -> Result<()>;
            fn qp_attr(&IdRef, QpState) -> Result<QpAttr>;
            fn join(&IdRef, AnyAddress) -> Result<Membership>;
            fn leave(&IdRef, Membership) -> Result<()>;
            fn set_reuse_address(&IdRef, bool) -> Result<()>;
            fn set_family_only(&IdRef, bool) -> Result<()>;
            fn set_type_of_service(&IdRef, u8) -> Result<()>;
            fn set_ack_timeout(&IdRef, u8) -> Result<()>;
        }

        Simulator {
            fn new() -> Simulator;
            fn add_node(&Simulator, AnyIp) -> Node;
            fn now(&Simulator) -> Duration;
            fn set_filter(&Simulator, AnyFilter);
            fn intercept(&Simulator) -> Vec<Packet>;
            fn deliver(&Simulator, &Packet);
            fn step(&Simulator) -> bool;
            fn settle(&Simulator);
            fn advance(&Simulator, Duration);
            fn run(&Simulator);
        }
        Node {
            fn cm(&Node) -> &Cm;
            fn address(&Node) -> IpAddr;
            fn device(&Node) -> Option<Device>;
            fn run_handlers(&Node);
            fn plug(&Node);
            fn unplug(&Node);
            fn fail_over(&Node);
            fn kill(&Node);
            fn fail_addresses(&Node, Option<Errno>);
            fn fail_routes(&Node, Option<Errno>);
            fn footprint(&Node) -> usize;
        }
        Packet {
            fn from(&Packet) -> IpAddr;
            fn to(&Packet) -> IpAddr;
            fn kind(&Packet) -> MessageKind;
            fn sent_at(&Packet) -> Duration;
            fn bytes(&Packet) -> &[u8; 256];
            fn bytes_mut(&mut Packet) -> &mut [u8; 256];
        }

        Ucma {
            fn new(Cm) -> Ucma;
            fn cm(&Ucma) -> &Cm;
            fn open_channel(&Ucma, AnyNotifier) -> Channel;
            fn snapshot(&Ucma) -> Vec<ContextInfo>;
        }
        Channel {
            fn number(&Channel) -> u64;
            fn queued(&Channel) -> usize;
            fn close(&Channel);
            fn create_id(&Channel, u64, PortSpace, QpType) -> Result<Handle>;
            fn destroy_id(&Channel, Handle) -> Result<u32>;
            fn migrate_id(&Channel, Handle, &Channel) -> Result<u32>;
            fn get_event(&Channel) -> Result<Delivery>;
            fn bind(&Channel, Handle, AnyAddress) -> Result<()>;
            fn listen(&Channel, Handle, u32) -> Result<()>;
            fn resolve_addr(&Channel, Handle, Option<Address>, AnyAddress, Duration) -> Result<()>;
            fn resolve_route(&Channel, Handle, Duration) -> Result<()>;
            fn connect(&Channel, Handle, &ConnParams<'_>) -> Result<()>;
            fn accept(&Channel, Handle, u64, &ConnParams<'_>) -> Result<()>;
            fn establish(&Channel, Handle) -> Result<()>;
            fn reject(&Channel, Handle, RejectReason, &[u8]) -> Result<()>;
            fn disconnect(&Channel, Handle) -> Result<()>;
            fn notify_established(&Channel, Handle) -> Result<()>;
            fn qp_attr(&Channel, Handle, QpState) -> Result<QpAttr>;
            fn query(&Channel, Handle) -> Result<IdInfo>;
            fn set_option(&Channel, Handle, IdOption) -> Result<()>;
            fn write_event(&Channel, Handle, i32, u64) -> Result<()>;
            fn join(&Channel, Handle, u64, AnyAddress) -> Result<GroupHandle>;
            fn leave(&Channel, GroupHandle) -> Result<u32>;
        }
    }
}

#[test]
fn methods_keep_their_signatures() {
    signatures::<Address, IpAddr, Id, fn(&IdRef, Event) -> Flow, fn(&Packet) -> Fate, ()>();
}
