//! `rdmacm::explore` finds each kind of mistake, and survives it. `conformance/ways-in/run` runs this.

#![cfg(loom)]

use std::collections::BTreeSet;
use std::sync::Arc;

use loom::sync::Mutex;
use softcm_cm_core::sim::{Node, Remote, ScriptedPeer, Simulator};
use softcm_cm_core::{ConnParams, EventKind, HandshakeState, PortSpace};
use softcm_ucma_shim::rdmacm::{CmId, EventChannel, Process, explore, spawn};

struct Rig {
    node: Node,
    process: Process,
    channel: EventChannel,
    peer: ScriptedPeer,
    id: CmId,
    remote: Remote,
}

fn connected() -> Rig {
    let network = Simulator::new();
    let (node, mut peer) = (network.add_node([10, 0, 0, 1]), network.add_peer([10, 0, 0, 2]));
    let process = Process::new(&node);
    let channel = process.create_event_channel();
    let (id, remote) = channel.connected_id(&mut peer).unwrap();
    Rig { node, process, channel, peer, id, remote }
}

#[track_caller]
fn assert_fails(model: fn(), words: &str) {
    let failure = explore(model).unwrap_err().to_string();
    assert!(failure.contains(words), "{failure}");
}

#[test]
fn an_event_thread_that_nobody_stops() {
    let model = || {
        let Rig { channel, id, .. } = connected();
        drop(spawn(move || channel.get_event().unwrap().ack()));
        id.destroy().unwrap();
    };
    assert_fails(model, "rdma_get_cm_event waits: channel 1 has no event");
}

#[test]
fn a_migration_under_the_lock_that_the_event_thread_needs() {
    let model = || {
        let Rig { process, channel, id, .. } = connected();
        id.write_event(0, 0).unwrap();
        let lock = Arc::new(Mutex::new(()));
        let shared = lock.clone();
        let reader = spawn(move || {
            let event = channel.try_get_event();
            let _locked = shared.lock().unwrap();
            event.map(|event| event.ack())
        });
        let locked = lock.lock().unwrap();
        id.migrate(&process.create_event_channel()).unwrap();
        drop(locked);
        let _ = reader.join().unwrap();
    };
    assert_fails(model, "rdma_migrate_id waits: of the events of id 1, 4 were fetched and 3");
}

#[test]
fn an_id_that_is_used_after_its_event_was_acknowledged() {
    let model = || {
        let Rig { channel, mut peer, id, remote, .. } = connected();
        peer.disconnect(remote).unwrap();
        let reader = spawn(move || {
            let Ok(event) = channel.try_get_event() else { return };
            let id = event.id().clone();
            event.ack();
            let _ = id.disconnect();
        });
        id.destroy().unwrap();
        reader.join().unwrap();
    };
    assert_fails(model, "id 1 was used after rdma_destroy_id had freed it");
}

#[test]
fn a_request_that_is_accepted_while_its_listener_is_destroyed() {
    let model = || {
        let Rig { node, process, channel, mut peer, .. } = connected();
        let listener = channel.create_id(PortSpace::Tcp).unwrap();
        listener.bind((node.address(), 7000)).and_then(|()| listener.listen(1)).unwrap();
        peer.connect((node.address(), 7000), &[]).unwrap();
        let reader = spawn(move || {
            let Ok(request) = channel.try_get_event() else { return };
            request.id().accept(&ConnParams::default()).unwrap();
            request.ack();
        });
        listener.destroy().unwrap();
        reader.join().unwrap();
        assert_eq!(process.live_ids(), 1, "the request's id was leaked");
    };
    assert_fails(model, "the request's id was leaked");
}

#[test]
fn two_disconnects_go_either_way_and_also_cross() {
    let endings = Arc::new(std::sync::Mutex::new(BTreeSet::new()));
    let seen = endings.clone();
    let model = move || {
        let Rig { channel, mut peer, id, remote, .. } = connected();
        let other = spawn(move || {
            peer.disconnect(remote).unwrap();
            peer
        });
        id.disconnect().unwrap();
        let mut peer = other.join().unwrap();
        peer.wait_for(remote, EventKind::Disconnected);
        assert_eq!(channel.get_event().unwrap().kind(), EventKind::Disconnected);
        seen.lock().unwrap().insert(id.query().unwrap().handshake.map(HandshakeState::name));
    };
    explore(model).unwrap();
    assert_eq!(*endings.lock().unwrap(), [Some("DREQ_RCVD"), Some("TIMEWAIT")].into());
}

#[test]
fn a_removal_wakes_the_reader_whatever_the_order() {
    let model = || {
        let Rig { node, channel, id, .. } = connected();
        let remover = spawn(move || node.unplug());
        let event = channel.get_event().unwrap();
        assert_eq!(event.kind(), EventKind::DeviceRemoval);
        event.ack();
        id.destroy().unwrap();
        remover.join().unwrap();
    };
    explore(model).unwrap();
}
