//! Multicast membership.

use softcm_cm_core::{Errno, EventKind, PortSpace};

use super::raw;
use super::world::{GROUP, drain, in_world};
use crate::model::{Ending, Model, spawn};

pub(super) const MODELS: &[Model] = &[
    Model::new("15-join-rollback-vs-worker", 3, join_rollback_vs_worker),
    Model::new("16-double-join-rollback", 2, double_join_rollback),
    Model::new("17-leave-vs-destroy-scan", 2, leave_vs_destroy_scan),
];

const GROUP_TAG: u64 = 9;

/// A join fails, and another is left, while a worker completes them. Neither leaves an event.
fn join_rollback_vs_worker() -> Ending {
    in_world(|world| {
        let handle = world.bound(PortSpace::Udp);

        let worker = spawn(world, |world| world.cm.run_pending());
        raw::join_and_fail_to_respond(&world.first, handle, &world.log);
        let group = world.first.join(handle, GROUP_TAG, GROUP).unwrap();
        assert_eq!(world.first.leave(group), Ok(0));
        worker.join();

        let begun = world.raised().len();
        world.cm.run_pending();
        assert_eq!(world.raised().len(), begun, "a join's work outlived it");
        assert_eq!(drain(&world.first), [], "a join's event outlived it");
        ["the worker saw neither", "the worker saw one", "the worker saw both"][begun]
    })
}

/// Of two joins of one group, the one that fails takes only itself back.
fn double_join_rollback() -> Ending {
    in_world(|world| {
        let handle = world.bound(PortSpace::Udp);

        let worker = spawn(world, |world| world.cm.run_pending());
        let joining = spawn(world, move |world| world.first.join(handle, GROUP_TAG, GROUP));
        raw::join_and_fail_to_respond(&world.first, handle, &world.log);
        let group = joining.join().unwrap();
        worker.join();

        world.cm.run_pending();
        let events = drain(&world.first);
        assert_eq!(events, [(GROUP_TAG, EventKind::MulticastJoin)], "the wrong join was undone");
        assert_eq!(world.first.leave(group), Ok(1));
        match world.raised().len() {
            1 => "the worker saw only the good join",
            2 => "the worker saw the failed join too",
            count => panic!("two joins made {count} events"),
        }
    })
}

/// An id is destroyed while one of its groups, and one of another id's, are left.
fn leave_vs_destroy_scan() -> Ending {
    in_world(|world| {
        let [doomed, other] = [(); 2].map(|()| world.bound(PortSpace::Udp));
        let [own, foreign, kept] =
            [doomed, other, other].map(|id| world.first.join(id, GROUP_TAG, GROUP).unwrap());

        let leaving =
            spawn(&world.first, move |channel| [foreign, own].map(|group| channel.leave(group)));
        assert_eq!(world.first.destroy_id(doomed), Ok(0));
        let left = leaving.join();

        assert_eq!(world.first.leave(kept), Ok(0), "destroy took another id's group");
        match left {
            [Ok(0), Ok(0)] => "leave took the id's group",
            [Ok(0), Err(Errno::ENOENT)] => "destroy took the id's group",
            _ => panic!("leaving gave {left:?}"),
        }
    })
}
