#![cfg(loom)]

use std::sync::Arc;

use loom::sync::Mutex;
use softcm_cm_core::sim::Simulator;
use softcm_ucma_shim::rdmacm::{self, CmId, Process};

/// The program's connection, if it has one. The event thread locks it to handle an event.
type Connection = Mutex<Option<CmId>>;

fn close_while_the_peer_disconnects(close: fn(&Connection)) {
    let network = Simulator::new();
    let process = Process::new(&network.add_node([10, 0, 0, 1]));
    let mut peer = network.add_peer([10, 0, 0, 2]);
    let channel = process.create_event_channel();
    let (id, remote) = channel.connected_id(&mut peer).unwrap();

    let connection = Arc::new(Mutex::new(Some(id)));
    let shared = connection.clone();
    let event_thread = rdmacm::spawn(move || {
        peer.disconnect(remote).unwrap();
        let Ok(event) = channel.try_get_event() else { return };
        if let Some(id) = &*shared.lock().unwrap() {
            id.disconnect().unwrap();
        }
        event.ack();
    });

    close(&connection);
    event_thread.join().unwrap();
    assert_eq!(process.live_ids(), 0);
}

#[test]
fn destroying_under_the_lock_deadlocks() {
    let close = |connection: &Connection| {
        let mut locked = connection.lock().unwrap();
        locked.take().unwrap().destroy().unwrap();
    };
    let failure = rdmacm::explore(move || close_while_the_peer_disconnects(close)).unwrap_err();
    println!("{failure}");
    assert!(failure.is_deadlock() && failure.to_string().contains("rdma_destroy_id waits"));
}

#[test]
fn destroying_after_the_lock_is_safe() {
    let close = |connection: &Connection| {
        let id = connection.lock().unwrap().take().unwrap();
        id.destroy().unwrap();
    };
    let executions = rdmacm::explore(move || close_while_the_peer_disconnects(close)).unwrap();
    println!("{executions} executions pass");
}
