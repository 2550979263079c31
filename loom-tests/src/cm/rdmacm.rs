//! The layer that is shaped like librdmacm, on which users build their own models. A wait that it
//! skipped would hide their deadlocks, and a wake-up that it lost would invent one.

use softcm_cm_core::sim::{Node, Simulator};
use softcm_cm_core::{EventKind, IdState, PortSpace};
use softcm_ucma_shim::rdmacm::{CmId, EventChannel, Process};

use crate::model::{Ending, Model, Search, spawn};
use crate::watching::Unseen;

pub(super) const MODELS: &[Model] = &[
    Model::new("rdmacm-two-blocked-readers", 2, two_blocked_readers).bounded(3),
    Model::new("rdmacm-migrate-wakes-reader", 1, migrate_wakes_reader),
    Model::table("rdmacm-waits-for-acks", waits_for_acks).bounded(3),
    Model::new("rdmacm-peer-waits-for-packet", 1, peer_waits_for_packet).bounded(3),
];

fn node(network: &Simulator) -> Node {
    network.add_node([10, 0, 0, 1])
}

/// An id in the first of two channels.
fn idle_id() -> (CmId, [EventChannel; 2]) {
    let process = Process::new(&node(&Simulator::new()));
    let channels = [(); 2].map(|()| process.create_event_channel());
    (channels[0].create_id(PortSpace::Tcp).unwrap(), channels)
}

fn fetch_argument(channel: &EventChannel) -> u64 {
    let event = channel.get_event().unwrap();
    let argument = event.argument().unwrap();
    event.ack();
    argument
}

fn two_blocked_readers() -> Ending {
    let (id, [channel, _]) = idle_id();
    let readers = [(); 2].map(|()| spawn(&channel, fetch_argument));
    [1, 2].into_iter().for_each(|argument| id.write_event(0, argument).unwrap());
    match readers.map(|reader| reader.join()) {
        [1, 2] => "the first reader came first",
        [2, 1] => "the second reader came first",
        other => panic!("the readers got {other:?}"),
    }
}

fn migrate_wakes_reader() -> Ending {
    let (id, [_, destination]) = idle_id();
    id.write_event(0, 1).unwrap();
    let reader = spawn(&destination, fetch_argument);
    id.migrate(&destination).unwrap();
    assert_eq!(reader.join(), 1);
    "the event moved"
}

/// One event is fetched before the call, and another perhaps. Two threads acknowledge them.
fn waits_for_acks(search: &mut Search) {
    for call in ["destroy", "migrate"] {
        search.race(call, move || {
            let (id, [channel, destination]) = idle_id();
            (0..2).for_each(|_| id.write_event(0, 0).unwrap());
            let (early, acknowledged) = (channel.get_event().unwrap(), Unseen::<u32>::default());
            let first = spawn(&acknowledged, |count| {
                count.with(|count| *count += 1);
                early.ack();
            });
            let second = spawn(&acknowledged, move |count| {
                let event = channel.try_get_event().ok()?;
                // Lets other threads run here.
                event.id().context();
                count.with(|count| *count += 1);
                Some(event.ack())
            });
            if call == "destroy" { id.destroy() } else { id.migrate(&destination) }.unwrap();
            let on_return = acknowledged.with(|count| *count);
            first.join();
            assert_eq!(on_return, 1 + u32::from(second.join().is_some()), "{call} did not wait");
        });
    }
}

fn peer_waits_for_packet() -> Ending {
    let network = Simulator::new();
    let (process, mut peer) = (Process::new(&node(&network)), network.add_peer([10, 0, 0, 2]));
    let channel = process.create_event_channel();
    let (id, remote) = channel.connected_id(&mut peer).unwrap();
    assert!(network.intercept().is_empty(), "the peer has not had the RTU");
    let program = spawn(&id, move |id| {
        id.disconnect().unwrap();
        let event = channel.get_event().unwrap();
        assert_eq!(event.kind(), EventKind::Disconnected);
        event.ack();
    });
    peer.wait_for(remote, EventKind::Disconnected);
    assert_eq!(peer.call(remote, |id| id.info().unwrap().state), IdState::Disconnect);
    peer.disconnect(remote).unwrap();
    program.join();
    id.destroy().unwrap();
    "both sides were told"
}
