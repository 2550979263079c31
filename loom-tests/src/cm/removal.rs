//! Device removal.

use softcm_cm_core::{Errno, EventKind, Flow, MessageKind, PortSpace};

use super::world::{DEVICE, PORT, TAG, drain, in_world};
use super::{peer, raw};
use crate::model::{Ending, Model, spawn};

pub(super) const MODELS: &[Model] = &[
    Model::new("03-removal-vs-downcall", 2, removal_vs_downcall),
    Model::new("04-lookup-revives-closed-id", 3, lookup_revives_closed_id),
    Model::new("05-removal-vs-destroy", 4, removal_vs_destroy),
    Model::new("06-work-queued-after-unplug", 4, work_queued_after_unplug),
];

/// The id outlives a command that was admitted, and goes without the program's help.
fn removal_vs_downcall() -> Ending {
    in_world(|world| {
        let handle = world.bound(PortSpace::Tcp);

        let command = spawn(world, move |world| raw::downcall(&world.first, handle, &world.log));
        world.unplug();
        assert!(world.cm.snapshot().is_empty(), "the id outlived its device");
        let outcome = command.join();

        assert_eq!(world.first.query(handle), Err(Errno::ENXIO));
        assert_eq!(drain(&world.first), [(TAG, EventKind::DeviceRemoval)]);
        assert_eq!(world.first.destroy_id(handle), Ok(1));
        match outcome {
            Ok(()) => "removal waited for the command",
            Err(Errno::ENXIO) => "the command came too late",
            Err(errno) => panic!("the command gave {errno}"),
        }
    })
}

/// Once a command has been refused or the event has been read, every command is refused.
fn lookup_revives_closed_id() -> Ending {
    in_world(|world| {
        let handle = world.bound(PortSpace::Tcp);

        let program = spawn(world, move |world| {
            let before = raw::downcall(&world.first, handle, &world.log);
            let was_told = world.first.get_event().is_ok();
            (before, was_told, raw::downcall(&world.first, handle, &world.log))
        });
        world.unplug();

        match program.join() {
            (Ok(()), false, Ok(())) => "both commands ran",
            (Ok(()), _, Err(Errno::ENXIO)) => "removal came between them",
            (Err(Errno::ENXIO), _, Err(Errno::ENXIO)) => "both were refused",
            other => panic!("a dead handle came back: {other:?}"),
        }
    })
}

/// Removal, destroy and close all tear down a listener that has a queued request.
fn removal_vs_destroy() -> Ending {
    in_world(|world| {
        let listener = world.listener();
        world.receive(peer::request());

        let destroying = spawn(world, move |world| world.first.destroy_id(listener));
        let closing = spawn(world, |world| world.first.close());
        world.unplug();
        let destroyed = destroying.join();
        closing.join();

        assert_eq!(world.ucma.footprint(), 0, "a step of the teardown was missed");
        assert_eq!(world.sent(), [MessageKind::Rej]);
        match (destroyed, world.raised().contains(&EventKind::DeviceRemoval)) {
            (Ok(0), false) => "destroy won",
            (Ok(0), true) => "destroy won a handle that was being removed",
            (Err(Errno::ENOENT), false) => "close won",
            (Err(Errno::ENOENT), true) => "close won a handle that was being removed",
            other => panic!("destroy gave {other:?}"),
        }
    })
}

/// A request, a retransmission and a callback race with removal. The host refuses any message that
/// is sent after it.
fn work_queued_after_unplug() -> Ending {
    in_world(|world| {
        world.handle(&world.connecting_id(), |_, _| Flow::Continue);
        let wildcard = world.idle_id(PortSpace::Tcp);
        wildcard.bind(([0, 0, 0, 0], PORT)).unwrap();
        world.collect_requests(&wildcard);

        let receiving = spawn(world, |world| world.receive(peer::request()));
        let timer = spawn(world, |world| {
            world.let_time_pass();
            world.cm.address_changed(DEVICE.id);
        });
        world.unplug();
        let survivors: Vec<_> = world.cm.snapshot().iter().map(|info| info.number).collect();
        assert_eq!(survivors, [wildcard.number()], "an id outlived its device");
        receiving.join();
        timer.join();

        wildcard.destroy();
        let count = |kind| world.sent().into_iter().filter(|&sent| sent == kind).count();
        match (count(MessageKind::Req), count(MessageKind::Rej)) {
            (1, 1) => "removal came first",
            (2, 1) => "the timer came before removal",
            (1, 2) => "the request came before removal",
            (2, 2) => "removal came last",
            _ => panic!("the messages were {:?}", world.sent()),
        }
    })
}
