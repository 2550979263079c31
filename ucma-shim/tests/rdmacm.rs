//! The layer that is shaped like librdmacm, on real threads. `examples/races` runs it under loom.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use softcm_cm_core::sim::{Node, Remote, ScriptedPeer, Simulator};
use softcm_cm_core::{ConnParams, Errno, EventKind, PortSpace};
use softcm_ucma_shim::rdmacm::{self, CmEvent, CmId, EventChannel, Process};

const TIMEOUT: Duration = Duration::from_secs(2);

struct Rig {
    node: Node,
    process: Process,
    channel: EventChannel,
    peer: ScriptedPeer,
}

impl Rig {
    fn new() -> Self {
        let network = Simulator::new();
        let (node, peer) = (network.add_node([10, 0, 0, 1]), network.add_peer([10, 0, 0, 2]));
        let process = Process::new(&node);
        Self { channel: process.create_event_channel(), node, process, peer }
    }

    fn connected(&mut self) -> (CmId, Remote) {
        self.channel.connected_id(&mut self.peer).unwrap()
    }

    /// The queued events, each acknowledged.
    fn events(&self) -> Vec<(EventKind, i32)> {
        let read = |event: CmEvent| {
            let read = (event.kind(), event.status());
            event.ack();
            read
        };
        std::iter::from_fn(|| self.channel.try_get_event().ok()).map(read).collect()
    }

    fn routed(&self) -> CmId {
        let id = self.channel.create_id(PortSpace::Tcp).unwrap();
        id.resolve_addr(None, self.peer.address(), TIMEOUT).unwrap();
        id.resolve_route(TIMEOUT).unwrap();
        assert_eq!(self.events(), [(EventKind::AddrResolved, 0), (EventKind::RouteResolved, 0)]);
        id
    }

    fn requested(&mut self) -> (CmId, Remote) {
        let listener = self.channel.create_id(PortSpace::Tcp).unwrap();
        listener.set_context(7);
        listener.bind((self.node.address(), 7000)).unwrap();
        listener.listen(1).unwrap();
        (listener, self.peer.connect((self.node.address(), 7000), b"hi").unwrap())
    }
}

/// Starts `call`, lets it get as far as `has_begun`, and sees that it outlasts the acknowledgement.
fn waits_for_ack(
    event: CmEvent,
    call: impl FnOnce() + Send + 'static,
    has_begun: impl Fn() -> bool,
) {
    let is_acked = Arc::new(AtomicBool::new(false));
    let seen = is_acked.clone();
    let caller = rdmacm::spawn(move || {
        call();
        seen.load(Ordering::SeqCst)
    });
    while !has_begun() {
        std::thread::yield_now();
    }
    is_acked.store(true, Ordering::SeqCst);
    event.ack();
    assert!(caller.join().unwrap());
}

#[test]
fn destroy_waits_for_the_acknowledgement() {
    let mut rig = Rig::new();
    let (id, remote) = rig.connected();
    rig.peer.disconnect(remote).unwrap();
    let (event, own) = (rig.channel.get_event().unwrap(), id.clone());
    waits_for_ack(event, move || own.destroy().unwrap(), || id.query() == Err(Errno::ENOENT));
    assert_eq!((rig.process.live_ids(), rig.node.footprint()), (0, 0));
}

#[test]
fn migrate_moves_queued_events_and_waits_for_fetched_ones() {
    let mut rig = Rig::new();
    let (id, remote) = rig.connected();
    id.write_event(0, 42).unwrap();
    rig.peer.disconnect(remote).unwrap();
    let (event, to) = (rig.channel.get_event().unwrap(), rig.process.create_event_channel());
    assert_eq!(event.argument(), Some(42));
    let (own, destination) = (id.clone(), to.clone());
    let has_left = || to.get_event().unwrap().kind() == EventKind::Disconnected;
    waits_for_ack(event, move || own.migrate(&destination).unwrap(), has_left);
    assert_eq!(id.disconnect(), Ok(()));
}

#[test]
fn a_request_counts_against_its_listener() {
    let mut rig = Rig::new();
    let (listener, _) = rig.requested();
    let event = rig.channel.get_event().unwrap();
    assert_eq!((event.listen_id(), event.id().context()), (Some(&listener), 7));
    assert!(event.private_data().starts_with(b"hi"));
    assert_eq!(event.id().write_event(0, 0), Err(Errno::EINVAL));
    event.id().destroy().unwrap();
    let own = listener.clone();
    waits_for_ack(event, move || own.destroy().unwrap(), || listener.query().is_err());
}

#[test]
fn an_accepted_id_gets_its_events() {
    let mut rig = Rig::new();
    let (_, remote) = rig.requested();
    let request = rig.channel.get_event().unwrap();
    request.id().create_qp().unwrap();
    request.id().accept(&ConnParams::default()).unwrap();
    rig.peer.wait_for(remote, EventKind::ConnectResponse);
    rig.peer.establish(remote).unwrap();
    let event = rig.channel.get_event().unwrap();
    assert_eq!((event.kind(), event.id()), (EventKind::Established, request.id()));
}

#[test]
fn without_a_qp_the_program_confirms_the_reply() {
    let mut rig = Rig::new();
    let id = rig.routed();
    id.connect(&ConnParams { qp_num: 5, ..ConnParams::default() }).unwrap();
    let remote = rig.peer.next_request();
    rig.peer.accept(remote, &[]).unwrap();
    assert_eq!(rig.events(), [(EventKind::ConnectResponse, 0)]);
    id.establish().unwrap();
    rig.peer.wait_for(remote, EventKind::Established);
}

#[test]
fn a_reply_that_was_withdrawn_is_one_connect_error() {
    let mut rig = Rig::new();
    let id = rig.routed();
    id.create_qp().unwrap();
    id.connect(&ConnParams::default()).unwrap();
    let remote = rig.peer.next_request();
    rig.peer.accept(remote, &[]).unwrap();
    rig.peer.destroy(remote);
    assert_eq!(rig.events(), [(EventKind::ConnectError, -1)]);
    id.destroy().unwrap();
}

#[test]
fn a_reader_and_the_peer_each_block_until_the_other_acts() {
    let mut rig = Rig::new();
    let (id, channel) = (rig.routed(), rig.channel.clone());
    let client = rdmacm::spawn(move || {
        id.connect(&ConnParams::default()).unwrap();
        channel.get_event().unwrap().status()
    });
    let remote = rig.peer.next_request();
    rig.peer.reject(remote, &[]).unwrap();
    assert_eq!(client.join().unwrap(), 28);
}

#[test]
fn after_removal_only_destroy_works() {
    let mut rig = Rig::new();
    let (id, _) = rig.connected();
    rig.node.unplug();
    assert_eq!(rig.events(), [(EventKind::DeviceRemoval, 0)]);
    assert_eq!((id.disconnect(), id.destroy()), (Err(Errno::ENXIO), Ok(())));
}

#[test]
fn a_process_that_is_dropped_leaves_nothing() {
    let mut rig = Rig::new();
    rig.connected();
    let node = rig.node.clone();
    drop(rig);
    assert_eq!(node.footprint(), 0);
}

#[test]
#[should_panic(expected = "id 1 was used after rdma_destroy_id had freed it")]
fn a_freed_id_cannot_be_used() {
    let (id, _) = Rig::new().connected();
    id.destroy().unwrap();
    let _ = id.disconnect();
}

#[test]
#[should_panic(expected = "--cfg loom")]
fn a_model_does_not_pass_without_loom() {
    let _ = rdmacm::explore(|| {});
}
