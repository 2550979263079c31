//! The layer that Linux calls the IB CM.

use softcm_cm_core::HandshakeState::{DreqRcvd, Established, RepSent};
use softcm_cm_core::MessageKind::{Drep, Dreq, Rej, Rep, SidrRep};
use softcm_cm_core::{CommId, ConnParams, Event, Flow, Id, IdRef, PortSpace};

use super::peer;
use super::world::in_world;
use crate::model::{Ending, Model, spawn};
use crate::watching::Unseen;

pub(super) const MODELS: &[Model] = &[
    Model::new("22-rej-vs-req-setup", 3, rej_vs_req_setup),
    Model::new("23-destroy-vs-incoming-message", 3, destroy_vs_incoming_message),
    Model::new("24-sidr-table-unlocked", 2, sidr_table_unlocked),
    Model::new("stale-qp-vs-confirmation", 2, stale_qp_vs_confirmation),
    Model::new("ignored-request-vs-death", 2, ignored_request_vs_death),
];

/// The peer withdraws its request while the listener's callback accepts it, or fails to.
fn rej_vs_req_setup() -> Ending {
    in_world(|world| {
        let (listener, accepted) = (world.bound_id(PortSpace::Tcp), Unseen::<Vec<Id>>::default());
        let (inner, kept) = (world.clone(), accepted.clone());
        world.handle(&listener, move |_, event| {
            if let Event::ConnectRequest { child, .. } = event
                && child.accept(&ConnParams::default()).is_ok()
            {
                inner.handle(&child, |_, _| Flow::Continue);
                kept.with(|kept| kept.push(child));
            }
            Flow::Continue
        });
        listener.listen().unwrap();

        let withdrawing = spawn(world, |world| world.receive(peer::withdrawal()));
        world.receive(peer::request());
        withdrawing.join();

        let (notes, sent) = (world.log.notes(), world.sent());
        // The same request is a duplicate for exactly as long as its handshake lasts.
        world.receive(peer::request());
        let ids = world.records.with(|records| records.spawned.len());
        drop(accepted.with(std::mem::take));
        listener.destroy();
        match (&notes[..], &sent[..], ids) {
            (["CONNECT_REQUEST"], [Rep], 1) => "the REJ found no id",
            (["CONNECT_REQUEST"], [], 2) => "the REJ made accepting fail",
            (["CONNECT_REQUEST", "REJECTED"], [Rep], 2) => "the REJ came after the REP",
            other => panic!("the request went {other:?}"),
        }
    })
}

/// The final message suits the state that the id was in, and nothing is sent again.
fn destroy_vs_incoming_message() -> Ending {
    in_world(|world| {
        let child = world.child();
        world.first.accept(child, 1, &ConnParams::default()).unwrap();

        let peer = spawn(world, |world| {
            world.receive(peer::confirmation());
            world.receive(peer::disconnection());
        });
        world.first.destroy_id(child).unwrap();
        peer.join();

        world.let_time_pass();
        // A DREQ that finds no id is answered too.
        match (world.records.with(|records| records.last_state), &world.sent()[..]) {
            (Some(RepSent), [Rep, Rej, Drep]) => "it rejected",
            (Some(Established), [Rep, Dreq, Drep]) => "it asked to disconnect",
            (Some(DreqRcvd), [Rep, Drep]) => "it agreed to disconnect",
            other => panic!("the final message was {other:?}"),
        }
    })
}

/// One lookup is answered while its duplicate and another lookup arrive.
fn sidr_table_unlocked() -> Ending {
    in_world(|world| {
        let listener = world.bound_id(PortSpace::Udp);
        let children = world.collect_requests(&listener);
        world.receive(peer::nth_lookup(0));
        let answered = children.with(|children| children[0].clone());

        let lookups = [0, 1].map(|n| spawn(world, move |world| world.receive(peer::nth_lookup(n))));
        answered.accept(&ConnParams::default()).unwrap();
        lookups.into_iter().for_each(|lookup| lookup.join());

        let spawned = || world.records.with(|records| records.spawned.clone());
        let ending = match spawned()[..] {
            [0, _] => "the duplicate came before the answer, and was dropped",
            [0, _, 1] => "the duplicate came after the answer, and was new",
            ref other => panic!("ids were made after {other:?} answers"),
        };
        // The table holds exactly the unanswered: of these, only one that is missing makes an id.
        [0, 1].into_iter().for_each(|n| world.receive(peer::nth_lookup(n)));
        assert_eq!(spawned().len(), 3, "the table of lookups is wrong");
        assert_eq!(world.sent(), [SidrRep]);
        children.with(std::mem::take).iter().chain([&listener]).for_each(IdRef::destroy);
        ending
    })
}

/// The peer's QP is offered to another process. Only a connection that is established ends for that.
fn stale_qp_vs_confirmation() -> Ending {
    in_world(|world| {
        world.first.accept(world.child(), 1, &ConnParams::default()).unwrap();

        let confirming = spawn(world, |world| world.receive(peer::confirmation()));
        world.cm.end_stale_connection(peer::GUID, 1);
        confirming.join();

        match world.sent()[..] {
            [Rep] => "the news came before the RTU",
            [Rep, Dreq] => "the connection was ended",
            ref other => panic!("the messages were {other:?}"),
        }
    })
}

/// A peer that dies rejects our request, unless it is known to have discarded it.
fn ignored_request_vs_death() -> Ending {
    in_world(|world| {
        let id = world.connecting_id();
        world.handle(&id, |_, _| Flow::Continue);

        let dying = spawn(&world.cm, |cm| cm.peer_died(peer::ENVELOPE.peer));
        world.cm.request_ignored(CommId(1));
        dying.join();

        id.destroy();
        match world.log.notes()[..] {
            [] => "the request had been ignored",
            ["REJECTED"] => "the death came first",
            ref notes => panic!("the callbacks went {notes:?}"),
        }
    })
}
