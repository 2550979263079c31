//! The handshake through real ids. Times are those of Linux 6.12 on RoCE.

mod common;

use std::time::Duration;

use common::{Pair, World, qp};
use softcm_cm_core::MessageKind::{Drep, Dreq, Mra, Rep, Req, Rtu};
use softcm_cm_core::handshake::HandshakeTracker;
use softcm_cm_core::sim::Packet;
use softcm_cm_core::{
    ConnParams, Ece, Errno, Event, PortSpace, QpAttr, QpState, QpType, ReadLimits, RejectReason,
    Retries,
};
use softcm_wire::cm::Mad;

const NONE: [&str; 0] = [];

#[test]
fn both_qps_get_matching_attributes() {
    let world = World::new();
    let listener = world.listener(PortSpace::Tcp);
    let asked = ReadLimits { responder_resources: 4, initiator_depth: 8 };
    let ece = Ece { vendor_id: 0x123456, options: 0xf0f1 };
    let request = ConnParams { limits: asked, retry_count: 9, rnr_retry_count: 3, ece, ..qp(11) };
    let active = world.dial(PortSpace::Tcp, &request);
    let (passive, offer) = world.request(&listener);
    assert_eq!((offer.qp_num, offer.our_limits, offer.retry_count), (11, asked.swapped(), 7));
    assert_eq!((offer.ece, offer.private_data.len()), (ece, 56));
    assert_eq!(active.qp_attr(QpState::Rtr), Err(Errno::EINVAL));

    // librdmacm readies the passive QP before it accepts.
    let Ok(QpAttr::Rtr { psn: expected, remote_qp_num: 11, .. }) = passive.qp_attr(QpState::Rtr)
    else {
        panic!("the passive side knows its peer");
    };
    let granted = ReadLimits { responder_resources: 2, initiator_depth: 1 };
    passive.accept(&ConnParams { limits: granted, rnr_retry_count: 6, ..qp(22) }).unwrap();
    let Event::ConnectResponse(reply) = active.next() else { panic!("no reply") };
    assert_eq!((reply.qp_num, reply.our_limits), (22, granted.swapped()));
    let retries = Some(Retries { retry_count: 7, rnr_retry_count: 6, initiator_depth: 2 });
    let attr = QpAttr::Rts { psn: expected, ack_timeout: Some(17), retries };
    assert_eq!(active.qp_attr(QpState::Rts), Ok(attr));
    assert_eq!(passive.info().unwrap().destination, active.info().unwrap().source);
}

#[test]
fn a_disconnect_needs_both_sides() {
    let world = World::new();
    let Pair { active, passive, .. } = &world.established();
    active.disconnect().unwrap();
    assert_eq!(passive.events(), ["DISCONNECTED"]);
    assert_eq!(active.events(), NONE);
    passive.disconnect().unwrap();
    assert_eq!(active.future(), ["0 DISCONNECTED", "512 TIMEWAIT_EXIT"]);
    assert_eq!(passive.future(), ["512 TIMEWAIT_EXIT"]);
}

#[test]
fn an_unanswered_disconnect_times_out() {
    let world = World::new();
    let Pair { active, passive, .. } = &world.established();
    passive.disconnect().unwrap();
    assert_eq!(passive.future(), ["65536 DISCONNECTED (status -110)", "66048 TIMEWAIT_EXIT"]);
    assert_eq!(active.future(), ["0 DISCONNECTED"]);
}

#[test]
fn a_request_is_sent_sixteen_times() {
    let world = World::new();
    let seen = world.lose(Req, usize::MAX);
    let active = world.dial(PortSpace::Tcp, &qp(11));
    assert_eq!(active.future(), ["73728 UNREACHABLE (status -110)"]);
    let times: Vec<_> = seen.lock().unwrap().iter().map(|req| req.sent_at().as_millis()).collect();
    assert_eq!(times, (0..16).map(|n| n * 4608).collect::<Vec<_>>());
}

#[test]
fn a_slow_server_asks_for_time() {
    let world = World::new();
    let Pair { active, passive, listener } = &world.requested();
    let seen = world.lose(Mra, 0);
    world.network.advance(Duration::from_secs(100));
    let times: Vec<_> =
        seen.lock().unwrap().iter().map(|sent| (sent.kind(), sent.sent_at().as_millis())).collect();
    assert_eq!(times, [(Req, 4608), (Mra, 4608), (Req, 70656), (Mra, 70656)]);
    assert_eq!(listener.events(), NONE);
    passive.accept(&qp(22)).unwrap();
    assert_eq!(active.events(), ["CONNECT_RESPONSE"]);
}

#[test]
fn each_lost_message_is_made_good() {
    for (kind, established, disconnected) in
        [(Rep, 4096, 0), (Rtu, 4096, 0), (Dreq, 0, 4608), (Drep, 0, 4608)]
    {
        let world = World::new();
        let Pair { active, passive, .. } = &world.requested();
        world.lose(kind, 1);
        passive.accept(&qp(22)).unwrap();
        if kind == Rep {
            world.network.advance(Duration::from_millis(4096));
        }
        assert_eq!(active.events(), ["CONNECT_RESPONSE"]);
        active.establish().unwrap();
        assert_eq!(passive.future(), [format!("{established} ESTABLISHED")], "{kind}");

        let start = world.network.now().as_millis();
        active.disconnect().unwrap();
        if kind == Dreq {
            world.network.advance(Duration::from_millis(4608));
        }
        assert_eq!(passive.events(), ["DISCONNECTED"]);
        passive.disconnect().unwrap();
        passive.destroy();
        assert_eq!(active.future()[0], format!("{} DISCONNECTED", start + disconnected), "{kind}");
    }
}

#[test]
fn a_rejection_is_the_last_event() {
    let world = World::new();
    let Pair { active, passive, .. } = &world.replied();
    // The server gives up just as the client confirms.
    passive.reject(RejectReason::CONSUMER, b"no").unwrap();
    active.establish().unwrap();
    assert_eq!(active.events(), ["REJECTED (status 28)"]);
    active.disconnect().unwrap();
    assert!(!active.info().unwrap().expects_event);
    assert_eq!((active.future(), passive.future()), (vec![], vec![]));
}

#[test]
fn a_refusal_names_its_cause() {
    let world = World::new();
    assert_eq!(world.dial(PortSpace::Tcp, &qp(1)).events(), ["REJECTED (status 8)"]);
    assert_eq!(world.dial(PortSpace::Udp, &qp(1)).events(), ["UNREACHABLE (status 1)"]);

    let listener = world.watch(world.server.cm().create_id(PortSpace::Ib, QpType::UC));
    listener.bind(([0, 0, 0, 0], common::PORT)).unwrap();
    listener.listen().unwrap();
    assert_eq!(world.dial(PortSpace::Ib, &qp(1)).events(), ["REJECTED (status 28)"]);
}

#[test]
fn a_reused_qp_ends_the_stale_connection() {
    let world = World::new();
    let pair = world.established();
    assert_eq!(world.dial(PortSpace::Tcp, &qp(11)).events(), ["REJECTED (status 10)"]);
    assert_eq!(pair.active.events(), ["DISCONNECTED"]);
    assert_eq!(pair.listener.events(), NONE);
}

#[test]
fn private_data_past_the_limit_is_refused() {
    let world = World::new();
    let data = |len| ConnParams { private_data: &[7; 256][..len], ..qp(11) };
    let listener = world.listener(PortSpace::Tcp);
    let active = world.route(world.id(&world.client, PortSpace::Tcp));
    assert_eq!(active.connect(&data(57)), Err(Errno::EINVAL));
    active.connect(&data(56)).unwrap();
    let (passive, offer) = world.request(&listener);
    assert_eq!(*offer.private_data, [7; 56]);
    assert_eq!(passive.reject(RejectReason::CONSUMER, &[7; 149]), Err(Errno::EINVAL));
    assert_eq!(passive.accept(&data(197)), Err(Errno::EINVAL));
    assert_eq!(active.events(), ["REJECTED (status 28)"]);
}

/// A stage of the handshake, and what the passive and the active side hear if the other vanishes.
type Ending = (fn(&World) -> Pair, &'static str, &'static str);

const ENDINGS: [Ending; 3] = [
    (World::requested, "REJECTED (status 4)", "REJECTED (status 28)"),
    (World::replied, "REJECTED (status 28)", "REJECTED (status 28)"),
    (World::established, "DISCONNECTED", "DISCONNECTED"),
];

#[test]
fn death_looks_like_destruction() {
    for (stage, passive_hears, active_hears) in ENDINGS {
        for killed in [false, true] {
            let world = World::new();
            let pair = stage(&world);
            if killed {
                world.client.kill()
            } else {
                pair.active.destroy()
            }
            assert_eq!(pair.passive.events(), [passive_hears]);

            let world = World::new();
            let pair = stage(&world);
            if killed {
                world.server.kill()
            } else {
                pair.passive.destroy()
            }
            assert_eq!(pair.active.events(), [active_hears]);
        }
    }
}

#[test]
fn a_tracker_says_what_destruction_says() {
    let parse = |packet: &Packet| Mad::parse(packet.bytes()).unwrap();
    for (stage, ..) in ENDINGS {
        for of_client in [false, true] {
            let world = World::new();
            let seen = world.lose(Req, 0);
            let pair = stage(&world);
            let seen = seen.lock().unwrap().clone();
            let (request, later) = seen.split_first().unwrap();
            let begin =
                if of_client { HandshakeTracker::of_sent } else { HandshakeTracker::of_received };
            let mut tracker = begin(&parse(request)).unwrap();
            for packet in later {
                let is_own = (packet.from() == world.client.address()) == of_client;
                if is_own { tracker.sent(&parse(packet)) } else { tracker.received(&parse(packet)) }
            }
            assert!(!tracker.is_over());
            let (said, id) = (tracker.final_message().unwrap(), [&pair.passive, &pair.active]);
            id[usize::from(of_client)].destroy();
            let real = parse(&world.network.intercept()[0]).message;
            assert_eq!(
                (said.message.kind(), said.message.receiver()),
                (real.kind(), real.receiver())
            );
            // Before its REP, the passive side's name has not been seen, and is not needed.
            assert!(said.message == real || later.is_empty() && !of_client);
        }
    }
}

#[test]
fn data_can_stand_in_for_the_confirmation() {
    let world = World::new();
    let Pair { active, passive, .. } = &world.replied();
    assert_eq!(active.notify_established(), Err(Errno::EINVAL));
    passive.notify_established().unwrap();
    assert_eq!(passive.notify_established(), Err(Errno::EISCONN));
    active.establish().unwrap();
    assert_eq!(passive.events(), ["ESTABLISHED"]);
}

#[test]
fn an_ignored_request_comes_again() {
    let world = World::new();
    let listener = world.listener(PortSpace::Tcp);
    let active = world.dial(PortSpace::Tcp, &qp(11));
    let Event::ConnectRequest { child, .. } = listener.next() else { panic!("no request") };
    child.ignore_request();
    assert_eq!(active.events(), NONE);
    world.network.advance(Duration::from_millis(4608));
    assert_eq!(listener.events(), ["CONNECT_REQUEST"]);
}

#[test]
fn a_service_lookup_finds_the_qp() {
    let world = World::new();
    let listener = world.listener(PortSpace::Udp);
    let active = world.dial(PortSpace::Udp, &qp(11));
    let (passive, offer) = world.request(&listener);
    assert_eq!(offer.private_data.len(), 180);
    world.network.advance(Duration::from_secs(10));
    assert_eq!(listener.events(), NONE);
    passive.accept(&qp(22)).unwrap();
    let Event::ServiceFound { target, private_data } = active.next() else { panic!("not found") };
    assert_eq!((target.qp_num, target.qkey, private_data.len()), (22, 0x0123_4567, 136));
    assert_eq!(target.route.destination.ip(), world.server.address());
    assert_eq!(passive.future(), NONE);
}

#[test]
fn a_killed_node_hears_nothing_more() {
    let world = World::new();
    let pair = world.established();
    world.client.kill();
    world.server.fail_over();
    world.server.kill();
    assert!(pair.active.future().is_empty());
}
