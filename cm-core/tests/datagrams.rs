//! Service lookups that fail or are repeated, and options that reach the peer.

mod common;

use common::{World, qp};
use softcm_cm_core::{Errno, MessageKind, PortSpace, QpAttr, QpState, RejectReason};

#[test]
fn a_refused_lookup_is_unreachable() {
    let world = World::new();
    assert_eq!(world.dial(PortSpace::Udp, &qp(11)).events(), ["UNREACHABLE (status 1)"]);

    let listener = world.listener(PortSpace::Udp);
    let rejected = world.dial(PortSpace::Udp, &qp(11));
    let (passive, _) = world.request(&listener);
    assert_eq!(passive.reject(RejectReason::CONSUMER, &[1; 137]), Err(Errno::EINVAL));
    passive.reject(RejectReason::CONSUMER, b"busy").unwrap();
    let refusal = rejected.next();
    assert_eq!((refusal.status(), &refusal.private_data()[..4]), (2, &b"busy"[..]));

    let abandoned = world.dial(PortSpace::Udp, &qp(11));
    drop(world.request(&listener));
    assert_eq!(abandoned.events(), ["UNREACHABLE (status 2)"]);
}

#[test]
fn a_lookup_is_sent_sixteen_times() {
    let world = World::new();
    let sent = world.lose(MessageKind::SidrReq, usize::MAX);
    assert_eq!(world.dial(PortSpace::Udp, &qp(11)).future(), ["65536 UNREACHABLE (status -110)"]);
    assert_eq!(sent.lock().unwrap().len(), 16);
}

#[test]
fn a_lookup_whose_answer_is_lost_comes_as_a_new_one() {
    let world = World::new();
    world.lose(MessageKind::SidrRep, 1);
    let listener = world.listener(PortSpace::Udp);
    let active = world.dial(PortSpace::Udp, &qp(11));
    world.request(&listener).0.accept(&qp(22)).unwrap();
    world.network.advance(std::time::Duration::from_millis(4096));
    world.request(&listener).0.accept(&qp(23)).unwrap();
    assert_eq!(active.future(), ["4096 ESTABLISHED"]);
}

#[test]
fn the_requesters_options_shape_the_peers_qp() {
    let world = World::new();
    let listener = world.listener(PortSpace::Tcp);
    let id = world.id(&world.client, PortSpace::Tcp);
    id.set_type_of_service(0x68).unwrap();
    id.set_ack_timeout(20).unwrap();
    let id = world.route(id);
    id.connect(&qp(11)).unwrap();

    let (passive, _) = world.request(&listener);
    let Ok(QpAttr::Rtr { route, .. }) = passive.qp_attr(QpState::Rtr) else { panic!("no route") };
    assert_eq!(route.traffic_class, 0x68);
    let ready = passive.qp_attr(QpState::Rts);
    assert!(matches!(ready, Ok(QpAttr::Rts { ack_timeout: Some(20), .. })), "{ready:?}");
    assert_eq!(world.id(&world.client, PortSpace::Udp).set_ack_timeout(20), Err(Errno::EINVAL));
}
