//! Handles, channels and events.

use softcm_cm_core::EventKind::{AddrChange, Disconnected, Established, Rejected};
use softcm_cm_core::{ConnParams, Errno, IdState, PortSpace, Result};
use softcm_ucma_shim::{Channel, Handle};

use super::world::{ADDRESS, CHILD_TAG, DEVICE, PATIENCE, PORT, TAG, World, drain, in_world};
use super::{peer, raw};
use crate::model::{Ending, Model, spawn};

pub(super) const MODELS: &[Model] = &[
    Model::new("07-half-built-handle", 2, half_built_handle),
    Model::new("08-close-vs-downcall", 3, close_vs_downcall),
    Model::new("09-concurrent-downcalls", 4, concurrent_downcalls),
    Model::new("10-migrate-vs-destroy", 3, migrate_vs_destroy),
    Model::new("11-migrate-vs-event", 2, migrate_vs_event),
    Model::new("12-migrate-vs-reap", 4, migrate_vs_reap),
    Model::new("13-unclaimed-child-event", 2, unclaimed_child_event),
    Model::new("14-accept-vs-disconnect", 3, accept_vs_disconnect),
];

/// A command guesses the number of a handle that is rolled back and then made in earnest.
fn half_built_handle() -> Ending {
    in_world(|world| {
        let guessing = spawn(world, |world| world.first.listen(Handle(0), 1));
        assert_eq!(raw::create_and_fail_to_respond(&world.first, &world.log), Errno::EFAULT);
        let handle = world.idle(PortSpace::Tcp);
        let guessed = guessing.join();

        assert_eq!(handle, Handle(0), "the failed creation kept its number");
        match (guessed, world.first.query(handle).unwrap().state) {
            (Ok(()), IdState::Listen) => "the guess found the complete id",
            (Err(Errno::ENOENT), IdState::Idle) => "the guess found nothing",
            other => panic!("the guess found {other:?}"),
        }
    })
}

/// Closing a channel waits for a command that was admitted through the handle's former channel.
fn close_vs_downcall() -> Ending {
    in_world(|world| {
        let handle = world.idle(PortSpace::Tcp);

        let command = spawn(world, move |world| raw::downcall(&world.first, handle, &world.log));
        world.second.migrate_id(handle, &world.first).unwrap();
        world.second.close();
        world.log.note("closed");

        match (command.join(), &world.log.notes()[..]) {
            (Ok(()), ["copy", "closed"]) => "close waited for the command",
            (Err(Errno::EINVAL), ["closed"]) => "the handle had moved",
            (Err(Errno::ENOENT), ["closed"]) => "the handle was gone",
            other => panic!("the command went {other:?}"),
        }
    })
}

type Command = fn(&Channel, Handle) -> Result<()>;

/// Races two commands on an idle id. Gives whether it went as if `a` had come first.
fn serial_order(a: Command, b: Command) -> bool {
    let play = |both: &dyn Fn(&World, Handle) -> [Result<()>; 2]| {
        in_world(|world| {
            let handle = world.idle(PortSpace::Tcp);
            (both(world, handle), world.first.query(handle))
        })
    };
    let a_first = play(&|world, handle| [a(&world.first, handle), b(&world.first, handle)]);
    let b_first = play(&|world, handle| {
        let early = b(&world.first, handle);
        [a(&world.first, handle), early]
    });
    let raced = play(&|world, handle| {
        let other = spawn(&world.first, move |channel| b(channel, handle));
        [a(&world.first, handle), other.join()]
    });
    assert!(raced == a_first || raced == b_first, "no serial order gives {:?}", raced.0);
    raced == a_first
}

/// Listening and resolving each bind an idle id first.
fn concurrent_downcalls() -> Ending {
    let bind: Command = |channel, handle| channel.bind(handle, (ADDRESS, PORT));
    let listen: Command = |channel, handle| channel.listen(handle, 1);
    let resolve: Command =
        |channel, handle| channel.resolve_addr(handle, None, (peer::ADDRESS, PORT), PATIENCE);
    match (serial_order(bind, listen), serial_order(bind, resolve)) {
        (true, true) => "bind beat both",
        (true, false) => "bind beat listen",
        (false, true) => "bind beat resolve",
        (false, false) => "bind beat neither",
    }
}

/// The id has one owner at a time, and that owner destroys it.
fn migrate_vs_destroy() -> Ending {
    in_world(|world| {
        let handle = world.idle(PortSpace::Tcp);

        let migrating = spawn(world, move |world| world.second.migrate_id(handle, &world.first));
        let closing = spawn(world, |world| world.second.close());
        let destroyed = world.first.destroy_id(handle);
        let migrated = migrating.join();
        closing.join();

        assert_eq!(world.ucma.footprint(), 0, "nobody destroyed the id");
        match (migrated, destroyed) {
            (Ok(0), Err(Errno::EINVAL | Errno::ENOENT)) => "it moved, and close destroyed it",
            (Err(Errno::ENOENT), Ok(0)) => "destroy claimed it first",
            (Err(Errno::EBADF), Ok(0)) => "the destination had closed",
            other => panic!("migrate and destroy gave {other:?}"),
        }
    })
}

/// Two events are posted while the handle moves and the old channel is read.
fn migrate_vs_event() -> Ending {
    in_world(|world| {
        let child = world.child();
        world.first.accept(child, CHILD_TAG, &ConnParams::default()).unwrap();

        let producer = spawn(world, |world| {
            world.receive(peer::confirmation());
            world.receive(peer::disconnection());
        });
        let reader = spawn(&world.first, |channel| channel.get_event().ok());
        world.second.migrate_id(child, &world.first).unwrap();
        producer.join();
        let early = reader.join().map(|delivery| delivery.event.kind());

        assert_eq!(world.first.queued(), 0, "an event stayed in the old channel");
        match (early, &drain(&world.second)[..]) {
            (None, [(CHILD_TAG, Established), (CHILD_TAG, Disconnected)]) => "both moved",
            (Some(Established), [(CHILD_TAG, Disconnected)]) => "one was read before the move",
            other => panic!("the events went {other:?}"),
        }
    })
}

/// Migrate and destroy each report exactly the events that were fetched before them.
fn migrate_vs_reap() -> Ending {
    in_world(|world| {
        let handle = world.bound(PortSpace::Tcp);
        (0..2).for_each(|_| world.cm.address_changed(DEVICE.id));

        let readers = [&world.first, &world.second].map(|channel| {
            spawn(channel, |channel| channel.get_event().map(|own| (own.uid, own.event.kind())))
        });
        let at_migration = world.second.migrate_id(handle, &world.first).unwrap();
        let at_destruction = world.second.destroy_id(handle).unwrap();
        let read = readers.map(|reader| reader.join() == Ok((TAG, AddrChange)));

        match (read, at_migration, at_destruction) {
            ([false, false], 0, 0) => "both were discarded",
            ([true, false], 1, 1) => "one was read before the move",
            ([false, true], 0, 1) => "one was read after the move",
            ([true, true], 1, 2) => "both were read",
            other => panic!("the counts were {other:?}"),
        }
    })
}

/// The peer gives up while its request is fetched and accepted.
fn unclaimed_child_event() -> Ending {
    in_world(|world| {
        let listener = world.listener();
        world.receive(peer::request());

        let giving_up = spawn(world, |world| world.receive(peer::withdrawal()));
        let child = world.fetch_request().unwrap();
        let accepted = world.first.accept(child, CHILD_TAG, &ConnParams::default());
        world.cm.run_pending();
        giving_up.join();

        let events = drain(&world.first);
        assert_eq!(world.first.destroy_id(listener), Ok(1), "the listener got its child's event");
        match (accepted, &events[..]) {
            (Err(Errno::EINVAL), []) => "the child was dead, and silent",
            (Ok(()), [(CHILD_TAG, Rejected)]) => "the child was accepted, and then told",
            other => panic!("accepting went {other:?}"),
        }
    })
}

/// The peer confirms and disconnects as soon as it can. No event falls before the tag is set.
fn accept_vs_disconnect() -> Ending {
    in_world(|world| {
        let child = world.child();

        let peer = spawn(world, |world| {
            world.receive(peer::confirmation());
            world.receive(peer::disconnection());
        });
        world.first.accept(child, CHILD_TAG, &ConnParams::default()).unwrap();
        peer.join();

        let raised: Vec<_> = world.raised()[1..].iter().map(|&kind| (CHILD_TAG, kind)).collect();
        assert_eq!(drain(&world.first), raised, "an event was lost");
        match raised[..] {
            [] => "both messages came too early",
            [(_, Disconnected)] => "the DREQ came without an RTU",
            [(_, Established), (_, Disconnected)] => "both messages counted",
            _ => panic!("the events were {raised:?}"),
        }
    })
}
