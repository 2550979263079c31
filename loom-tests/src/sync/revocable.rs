//! The guard that keeps an id alive during a command.

use softcm_sync::{Arc, Revocable};

use crate::model::{Model, Search};
use crate::table::{Operation, Scene, answer};
use crate::watching::{PlainMemory, Unseen};

pub(super) const MODELS: &[Model] = &[Model::table("revocable-triples", triples).bounded(4)];

#[derive(Default)]
struct Counts {
    users: u32,
    /// A call that refuses newcomers has returned.
    is_closed: bool,
}

struct Shared {
    /// Users read it, and it is torn down with a write.
    value: Revocable<PlainMemory>,
    counts: Unseen<Counts>,
    /// The first revoker to return tears the value down.
    is_torn_down: Unseen<bool>,
}

impl Shared {
    fn use_value(&self) -> bool {
        let was_closed = self.counts.with(|counts| counts.is_closed);
        let Some(access) = self.value.try_access() else { return false };
        assert!(!was_closed, "a user was admitted too late");
        self.counts.with(|counts| counts.users += 1);
        // Lets other threads run here.
        self.value.is_revoked();
        access.read();
        self.counts.with(|counts| counts.users -= 1);
        true
    }

    fn note_closed(&self) {
        self.counts.with(|counts| counts.is_closed = true);
        assert!(self.value.is_revoked());
    }
}

impl Scene for Shared {
    type Start = ();

    fn set_up((): ()) -> Arc<Self> {
        let (counts, is_torn_down) = Default::default();
        Arc::new(Self { value: Revocable::new(PlainMemory::default()), counts, is_torn_down })
    }

    fn finish(&self) -> String {
        let is_closed = self.counts.with(|counts| counts.is_closed);
        assert_eq!((self.value.is_revoked(), !self.use_value()), (is_closed, is_closed));
        self.value.revoke().write();
        String::new()
    }
}

const OPERATIONS: &[Operation<Shared>] = &[
    Operation::one_step("use", |it| answer(it.use_value())),
    Operation::one_step("close", |it| {
        it.value.close();
        answer(it.note_closed())
    }),
    Operation::one_step("revoke", |it| {
        let value = it.value.revoke();
        assert_eq!(it.counts.with(|counts| counts.users), 0, "revocation did not wait for a user");
        if !it.is_torn_down.with(|done| std::mem::replace(done, true)) {
            value.write();
        }
        answer(it.note_closed())
    }),
];

fn triples(search: &mut Search) {
    search.race_every(3, (), &[OPERATIONS]);
}
