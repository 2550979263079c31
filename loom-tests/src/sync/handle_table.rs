//! The table of handles. Its reclamation has a model of its own, in `epoch.rs`.

use softcm_sync::{Arc, HandleTable};

use crate::model::{Model, Search};
use crate::table::{Operation, Scene, answer};
use crate::watching::{PlainMemory, Unseen};

pub(super) const MODELS: &[Model] = &[Model::table("handle-table-triples", triples).bounded(4)];

struct Object {
    handle: u32,
    /// Written before the object is published.
    contents: PlainMemory,
}

struct Shared {
    table: HandleTable<Object>,
    /// What has been published and not removed.
    objects: Unseen<Vec<Arc<Object>>>,
    /// The number of an object that one thread may remove.
    removable: Unseen<Option<u32>>,
}

impl Shared {
    fn add(&self) -> u32 {
        let handle = self.table.reserve().unwrap();
        let object = Arc::new(Object { handle, contents: PlainMemory::default() });
        object.contents.write();
        self.objects.with(|objects| objects.push(object.clone()));
        self.table.publish(handle, &object);
        handle
    }

    fn look_up(&self, handle: u32) -> bool {
        let found = self.table.get(handle).inspect(|object| object.contents.read());
        found.inspect(|object| assert_eq!(object.handle, handle)).is_some()
    }
}

impl Scene for Shared {
    /// How many objects there are. Two fill the first array.
    type Start = u32;

    fn set_up(objects: u32) -> Arc<Self> {
        let shared = Self {
            table: HandleTable::default(),
            objects: Unseen::default(),
            removable: Unseen::default(),
        };
        (0..objects).for_each(|handle| assert_eq!(shared.add(), handle));
        shared.removable.with(|removable| *removable = Some(1).filter(|_| objects > 1));
        Arc::new(shared)
    }

    fn finish(&self) -> String {
        let handles = |objects: &[Arc<Object>]| objects.iter().map(|it| it.handle).collect();
        let mut expected: Vec<u32> = self.objects.with(|objects| handles(objects));
        expected.sort_unstable();
        assert_eq!(handles(&self.table.values()), expected, "an entry was lost or left");
        assert_eq!(self.table.len(), expected.len(), "a number leaked");
        answer(expected)
    }
}

const OPERATIONS: &[Operation<Shared>] = &[
    Operation::in_steps("add", |it| answer(it.add())),
    Operation::in_steps("remove", |it| {
        answer(it.removable.with(Option::take).map(|handle| {
            // It stays alive, so that only hiding can keep it from being found.
            let place = |objects: &[Arc<Object>]| objects.iter().position(|it| it.handle == handle);
            let _object = it.objects.with(|objects| objects.remove(place(objects).unwrap()));
            it.table.hide(handle);
            assert!(!it.look_up(handle), "a hidden entry was found");
            it.table.release(handle);
        }))
    }),
    Operation::in_steps("look up", |it| {
        assert!(it.look_up(0), "an entry went missing for a moment");
        answer([1, 2].map(|handle| it.look_up(handle)))
    }),
];

fn triples(search: &mut Search) {
    (1..=2).for_each(|objects| search.race_every(3, objects, &[OPERATIONS]));
}
