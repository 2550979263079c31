//! The simulator's own offers: deaths, timers, QP numbers, decoded packets and the scripted peer.

mod common;

use std::sync::mpsc;
use std::time::Duration;

use common::{Pair, World, qp};
use softcm_cm_core::MessageKind::{Dreq, Rej, Rep, Req, Rtu};
use softcm_cm_core::sim::{Node, Packet};
use softcm_cm_core::{EventKind, IdRef, PortSpace, RejectReason};

const SECOND: Duration = Duration::from_secs(1);

/// Each stage of a connection's life, also with the latest message lost.
const STAGES: [fn(&World) -> Pair; 7] = [
    World::requested,
    World::replied,
    World::established,
    |world| lost_after(world, world.requested(), |pair| pair.passive.accept(&qp(22)).unwrap()),
    |world| lost_after(world, world.replied(), |pair| pair.active.establish().unwrap()),
    |world| lost_after(world, world.established(), |pair| pair.active.disconnect().unwrap()),
    |world| lost_after(world, world.established(), |pair| pair.passive.disconnect().unwrap()),
];

fn lost_after(world: &World, pair: Pair, call: fn(&Pair)) -> Pair {
    call(&pair);
    assert_eq!(world.network.intercept().len(), 1);
    pair
}

#[test]
fn a_death_sends_the_very_packets_that_destruction_sends() {
    let endings: [fn(&Node, &IdRef); 3] =
        [|_, id| id.destroy(), |node, _| node.kill(), |node, _| node.kill_now()];
    for stage in STAGES {
        for of_client in [false, true] {
            let [destroyed, killed, killed_now] = endings.map(|end| {
                let world = World::new();
                let pair = stage(&world);
                let seen = world.lose(Req, 0);
                let (node, own, other) = match of_client {
                    true => (&world.client, &pair.active, &pair.passive),
                    false => (&world.server, &pair.passive, &pair.active),
                };
                end(node, own);
                let events = other.events();
                (seen.lock().unwrap().clone(), events)
            });
            assert_eq!((&killed, &killed_now), (&destroyed, &destroyed));
        }
    }
}

#[test]
fn a_client_that_dies_before_the_reply_has_come_gives_reason_4() {
    let world = World::new();
    let pair = STAGES[3](&world);
    world.client.kill();
    assert_eq!(pair.passive.events(), ["REJECTED (status 4)"]);
}

#[test]
fn a_filter_can_lose_the_last_message_of_a_dead_process() {
    let world = World::new();
    let pair = world.established();
    let seen = world.lose(Dreq, 1);
    world.client.kill();
    assert_eq!(seen.lock().unwrap().iter().map(Packet::kind).collect::<Vec<_>>(), [Dreq]);
    assert!(pair.passive.future().is_empty());
}

#[test]
fn own_timers_fire_in_order_unless_they_are_cancelled_or_their_node_dies() {
    let world = World::new();
    let (report, fired) = mpsc::channel();
    let set = |node: &Node, seconds: u32| {
        let (report, clock) = (report.clone(), world.network.clone());
        node.after(SECOND * seconds, move || report.send(clock.now().as_secs()).unwrap())
    };
    let timers = [3, 1, 2].map(|seconds| set(&world.server, seconds));
    set(&world.client, 4);
    assert!(timers[2].cancel() && !timers[2].cancel());
    world.network.advance(SECOND * 2);
    assert_eq!(fired.try_iter().collect::<Vec<_>>(), [1]);
    assert!(!timers[1].cancel());
    world.client.kill();
    set(&world.client, 5);
    world.network.run();
    assert_eq!(fired.try_iter().collect::<Vec<_>>(), [3]);
}

#[test]
fn what_a_timer_sends_is_delivered() {
    let world = World::new();
    let pair = world.established();
    let id = IdRef::clone(&pair.active);
    world.client.after(SECOND, move || id.disconnect().unwrap());
    assert_eq!(pair.passive.future(), ["1000 DISCONNECTED"]);
}

#[test]
fn new_qp_numbers_keep_two_connections_apart() {
    let world = World::new();
    let listener = world.listener(PortSpace::Tcp);
    let _first = world.dial(PortSpace::Tcp, &qp(world.client.new_qp_num()));
    let _second = world.dial(PortSpace::Tcp, &qp(world.client.new_qp_num()));
    assert_eq!(listener.events(), ["CONNECT_REQUEST"; 2]);
}

#[test]
fn a_packet_shows_its_fields() {
    let world = World::new();
    let seen = world.lose(Req, 0);
    let pair = world.requested();
    pair.passive.reject(RejectReason::CONSUMER, b"busy").unwrap();
    world.network.settle();
    let [request, mut rejection] = <[Packet; 2]>::try_from(seen.lock().unwrap().clone()).unwrap();
    assert_eq!(request.field("qp_num").unwrap(), "11");
    assert_eq!((request.reject_reason(), request.receiver_id()), (None, None));
    assert_eq!((rejection.kind(), rejection.receiver_id()), (Rej, request.sender_id()));
    assert_eq!(rejection.reject_reason(), Some(RejectReason::CONSUMER));
    assert_eq!(rejection.to_string(), "REJ from 10.0.0.1 to 10.0.0.2");
    assert!(format!("{rejection:#}").contains("\n  private_data = \"busy\" and 144 zeros"));
    assert!(format!("{rejection:?}").contains("reason: 28: rejected by the program"));
    rejection.bytes_mut()[0] = 9;
    assert_eq!((rejection.fields(), rejection.reject_reason()), (vec![], None));
}

#[test]
fn a_scripted_peer_has_delivered_its_message_when_its_call_returns() {
    let world = World::new();
    let mut peer = world.network.add_peer([10, 0, 0, 3]);
    let listener = world.listener(PortSpace::Tcp);
    let seen = world.lose(Req, 0);
    let remote = peer.connect((world.server.address(), common::PORT), b"hello").unwrap();
    let (passive, offer) = world.request(&listener);
    assert!(offer.private_data.starts_with(b"hello"));
    passive.accept(&qp(22)).unwrap();
    peer.wait_for(remote, EventKind::ConnectResponse);
    peer.establish(remote).unwrap();
    peer.destroy(remote);
    let kinds: Vec<_> = seen.lock().unwrap().iter().map(Packet::kind).collect();
    assert_eq!(kinds, [Req, Rep, Rtu, Dreq]);
    assert_eq!(passive.events(), ["ESTABLISHED", "DISCONNECTED"]);
}
