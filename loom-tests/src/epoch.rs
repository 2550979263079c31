//! The handle table's reclamation, with `crossbeam-epoch` itself under loom.

use softcm_sync::{Arc, HandleTable};

use crate::model::{Ending, Model, spawn};

pub(crate) const MODELS: &[Model] =
    &[Model::new("lookup-vs-reclamation", 2, lookup_vs_reclamation).bounded(2).quick(2)];

/// A lookup races with the table's growth and with its entry's removal. Loom reports an array or
/// an entry that is freed before the lookup has finished with it.
fn lookup_vs_reclamation() -> Ending {
    let (table, value) = (Arc::new(HandleTable::default()), Arc::new(7));
    let [handle, _] = [(); 2].map(|()| table.reserve().unwrap());
    table.publish(handle, &value);

    let writer = spawn(&table, move |table| {
        // The third number outgrows the first array.
        table.reserve().unwrap();
        table.hide(handle);
        // Garbage is freed two epochs after it was left.
        (0..3).for_each(|_| table.collect());
    });
    let found = table.get(handle);
    writer.join();

    match found.as_deref() {
        Some(7) => "the lookup came first",
        None => "the entry was hidden first",
        Some(other) => panic!("the lookup found {other}"),
    }
}
