//! Callbacks that fail.

use softcm_cm_core::{Event, Flow, PortSpace};

use super::peer;
use super::world::{DEVICE, NOBODY, PATIENCE, in_world};
use crate::model::{Ending, Model, spawn};

pub(super) const MODELS: &[Model] = &[
    Model::new("01-callback-after-nonzero", 3, callback_after_nonzero),
    Model::new("02-handler-destroy-skips-cancel", 2, handler_destroy_skips_cancel),
    Model::new("nonzero-is-final", 4, nonzero_is_final),
];

/// A REJ arrives around the reply's callback, which gives up its id if it cannot confirm.
fn callback_after_nonzero() -> Ending {
    in_world(|world| {
        let (id, log) = (world.connecting_id(), world.log.clone());
        world.handle(&id, move |id, event| {
            let failed = matches!(event, Event::ConnectResponse(_)) && id.establish().is_err();
            log.note(if failed { "nonzero" } else { "zero" });
            if failed { Flow::Destroy } else { Flow::Continue }
        });

        let rejecting = spawn(world, |world| world.receive(peer::rejection()));
        world.receive(peer::reply());
        rejecting.join();

        id.destroy();
        match world.log.notes()[..] {
            ["CONNECT_RESPONSE", "zero"] => "the REJ came before the REP, and named nobody",
            ["CONNECT_RESPONSE", "nonzero"] => "the REJ came during the callback",
            ["CONNECT_RESPONSE", "zero", "REJECTED", "zero"] => "the REJ came after the RTU",
            ref notes => panic!("the callbacks went {notes:?}"),
        }
    })
}

/// A callback destroys its id while an address query is outstanding.
fn handler_destroy_skips_cancel() -> Ending {
    in_world(|world| {
        let id = world.bound_id(PortSpace::Tcp);
        world.handle(&id, |_, event| match event {
            Event::AddrChange => Flow::Destroy,
            _ => Flow::Continue,
        });
        id.resolve_addr(None, NOBODY, PATIENCE).unwrap();

        let resolver = spawn(world, |world| world.let_time_pass());
        world.cm.address_changed(DEVICE.id);
        resolver.join();

        assert_eq!(world.cm.footprint(), 0, "the query outlived its id");
        match world.log.notes()[..] {
            ["ADDR_CHANGE"] => "the query was cancelled",
            ["ADDR_ERROR", "ADDR_CHANGE"] => "the query ended first",
            ref notes => panic!("the callbacks went {notes:?}"),
        }
    })
}

/// Four kinds of event race for an id whose every callback returns nonzero. Only one may run.
fn nonzero_is_final() -> Ending {
    in_world(|world| {
        world.handle(&world.connecting_id(), |_, _| Flow::Destroy);

        let others = [
            spawn(world, |world| world.receive(peer::reply())),
            spawn(world, |world| world.cm.address_changed(DEVICE.id)),
            spawn(world, |world| world.cm.neighbour_changed(peer::ADDRESS)),
        ];
        world.unplug();
        others.into_iter().for_each(|actor| actor.join());

        match world.log.notes()[..] {
            [only] => only,
            ref notes => panic!("the callbacks went {notes:?}"),
        }
    })
}
