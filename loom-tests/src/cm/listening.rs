//! Listening and resolution.

use softcm_cm_core::{Errno, Flow, PortSpace, RejectReason};
use softcm_wire::cm::Message;

use super::peer;
use super::world::{ADDRESS, DEVICE, NOBODY, PATIENCE, PORT, World, in_world};
use crate::model::{Ending, Model, spawn};

pub(super) const MODELS: &[Model] = &[
    Model::new("18-request-vs-listener-destroy", 3, request_vs_listener_destroy),
    Model::new("19-wildcard-unwind-vs-removal", 3, wildcard_unwind_vs_removal),
    Model::new("20-resolve-twice", 3, resolve_twice),
    Model::new("21-neighbour-work-requeue", 3, neighbour_work_requeue),
    Model::new("waiting-request-vs-removal", 2, waiting_request_vs_removal),
    Model::new("queued-request-vs-removal", 2, queued_request_vs_removal),
];

fn rejections(world: &World) -> Vec<RejectReason> {
    let reason = |message: &Message| match message {
        Message::Rej(rejection) => rejection.reason,
        other => panic!("a {} was sent", other.kind()),
    };
    world.records.with(|records| records.sent.iter().map(reason).collect())
}

/// A request is refused or reaches a live listener, and only a fetched child outlives that.
fn request_vs_listener_destroy() -> Ending {
    in_world(|world| {
        let listener = world.listener();

        let receiving = spawn(world, |world| world.receive(peer::request()));
        let reader = spawn(world, |world| world.fetch_request());
        let fetched = world.first.destroy_id(listener).unwrap();
        assert_eq!(world.cm.snapshot().len(), fetched as usize, "a child outlived its listener");
        receiving.join();

        match (reader.join(), fetched, &rejections(world)[..]) {
            (None, 0, [RejectReason::INVALID_SERVICE_ID]) => "nobody listened",
            (None, 0, [RejectReason::CONSUMER]) => "the child went with its listener",
            (Some(_), 1, []) => "the child was fetched, and survived",
            other => panic!("the request went {other:?}"),
        }
    })
}

/// A wildcard cannot listen while a rival shares its port, and removal destroys the rival.
fn wildcard_unwind_vs_removal() -> Ending {
    in_world(|world| {
        let [wildcard, _rival] = [[0; 4].into(), ADDRESS].map(|address| {
            let id = world.idle_id(PortSpace::Tcp);
            id.set_reuse_address(true).unwrap();
            id.bind((address, PORT)).unwrap();
            world.handle(&id, |_, _| Flow::Continue);
            id
        });

        let listening = spawn(&wildcard, |id| id.listen());
        let destroying = spawn(&wildcard, |id| id.destroy());
        world.cm.remove_device(DEVICE.id);
        world.cm.add_device(DEVICE);
        world.receive(peer::request());
        let listened = listening.join();
        destroying.join();

        assert_eq!(world.cm.footprint(), 0, "a part of the listener was left");
        match (listened, &rejections(world)[..]) {
            (Ok(()), [_]) => "it listened once the rival was gone",
            (Err(Errno::EADDRNOTAVAIL), [RejectReason::INVALID_SERVICE_ID]) => "it failed cleanly",
            (Err(Errno::ENXIO), [RejectReason::INVALID_SERVICE_ID]) => "it was destroyed first",
            other => panic!("listening went {other:?}"),
        }
    })
}

/// A program retries a resolution that is timing out, and destroys the id.
fn resolve_twice() -> Ending {
    in_world(|world| {
        let id = world.idle_id(PortSpace::Tcp);
        world.handle(&id, |_, _| Flow::Continue);
        id.resolve_addr(None, NOBODY, PATIENCE).unwrap();

        let program = spawn(&world.log, move |log| {
            let retried = id.resolve_addr(None, NOBODY, PATIENCE);
            id.destroy();
            log.note("destroyed");
            retried
        });
        (0..2).for_each(|_| world.let_time_pass());
        let retried = program.join();

        assert_eq!(world.cm.footprint(), 0, "a query outlived its id");
        match (retried, &world.log.notes()[..]) {
            (Err(Errno::EINVAL), ["destroyed"] | ["ADDR_ERROR", "destroyed"]) => "one was enough",
            (Ok(()), ["ADDR_ERROR", "destroyed"]) => "the retry was cancelled",
            (Ok(()), ["ADDR_ERROR", "ADDR_ERROR", "destroyed"]) => "the retry failed too",
            other => panic!("the queries went {other:?}"),
        }
    })
}

/// Two neighbour updates race with each other's callback and with destruction.
fn neighbour_work_requeue() -> Ending {
    in_world(|world| {
        let id = world.routed_id();
        world.handle(&id, |_, _| Flow::Continue);

        let updates = [(); 2].map(|()| spawn(&world.cm, |cm| cm.neighbour_changed(peer::ADDRESS)));
        id.destroy();
        world.log.note("destroyed");
        updates.into_iter().for_each(|update| update.join());

        match world.log.notes()[..] {
            ["destroyed"] => "no update ran",
            ["UNREACHABLE", "destroyed"] => "one update ran",
            ["UNREACHABLE", "UNREACHABLE", "destroyed"] => "both updates ran",
            ref notes => panic!("the callbacks went {notes:?}"),
        }
    })
}

/// A wildcard outlives the device. A request from before the removal is dropped if it still waits,
/// and one from after it is delivered all the same.
fn waiting_request_vs_removal() -> Ending {
    in_world(|world| {
        let wildcard = world.idle_id(PortSpace::Tcp);
        wildcard.bind(([0; 4], PORT)).and_then(|()| wildcard.listen()).unwrap();
        world.receive(peer::request());

        let replugging = spawn(world, |world| {
            world.cm.remove_device(DEVICE.id);
            world.cm.add_device(DEVICE);
            world.receive(peer::nth_request(1));
        });
        world.handle(&wildcard, |_, _| Flow::Continue);
        world.cm.run_pending();
        replugging.join();

        wildcard.destroy();
        match world.log.notes()[..] {
            ["CONNECT_REQUEST"] => "the first request went with its device",
            ["CONNECT_REQUEST", "CONNECT_REQUEST"] => "both were delivered",
            ref notes => panic!("the callbacks went {notes:?}"),
        }
    })
}

/// A wildcard's request is fetched around the removal. Either way its handle is a removed one.
fn queued_request_vs_removal() -> Ending {
    in_world(|world| {
        let wildcard = world.idle(PortSpace::Tcp);
        world.first.bind(wildcard, ([0; 4], PORT)).unwrap();
        world.first.listen(wildcard, 1).unwrap();
        world.receive(peer::request());

        let reader = spawn(world, |world| world.fetch_request().unwrap());
        world.unplug();
        let child = reader.join();

        assert_eq!(world.second.migrate_id(child, &world.first), Err(Errno::ENXIO));
        assert_eq!(world.first.destroy_id(child), Ok(0));
        match world.raised().len() {
            1 => "the id was gone before the fetch",
            _ => "the id was told of the removal",
        }
    })
}
