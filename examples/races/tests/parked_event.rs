#![cfg(loom)]

use std::sync::Arc;

use loom::sync::Mutex;
use softcm_cm_core::sim::Simulator;
use softcm_cm_core::{EventKind, PortSpace};
use softcm_ucma_shim::rdmacm::{self, CmEvent, Process};

/// An event thread parks each event for the main thread, which is about to destroy the id.
fn shutdown<Parked: Send + 'static>(park: fn(CmEvent) -> Parked, handle: fn(Parked)) {
    let network = Simulator::new();
    let process = Process::new(&network.add_node([10, 0, 0, 1]));
    let mut peer = network.add_peer([10, 0, 0, 2]);
    let channel = process.create_event_channel();
    let (id, remote) = channel.connected_id(&mut peer).unwrap();
    let stopper = channel.create_id(PortSpace::Tcp).unwrap();

    let inbox = Arc::new(Mutex::new(Vec::new()));
    let parked = inbox.clone();
    let event_thread = rdmacm::spawn(move || {
        loop {
            let event = channel.get_event().unwrap();
            if event.kind() == EventKind::User {
                return event.ack();
            }
            let event = park(event);
            parked.lock().unwrap().push(event);
        }
    });

    peer.disconnect(remote).unwrap();
    inbox.lock().unwrap().drain(..).for_each(handle);
    id.destroy().unwrap();
    stopper.write_event(0, 0).unwrap();
    event_thread.join().unwrap();
}

#[test]
fn parking_the_event_deadlocks() {
    let failure = rdmacm::explore(|| shutdown(|event| event, CmEvent::ack)).unwrap_err();
    println!("{failure}");
    assert!(failure.is_deadlock() && failure.to_string().contains("rdma_destroy_id waits"));
}

#[test]
fn parking_a_copy_is_safe() {
    let copy_and_ack = |event: CmEvent| {
        let kind = event.kind();
        event.ack();
        kind
    };
    let executions = rdmacm::explore(move || shutdown(copy_and_ack, drop)).unwrap();
    println!("{executions} executions pass");
}
