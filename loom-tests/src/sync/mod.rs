//! The primitives of `crates/sync`, each by itself.

mod biased;
mod event_flag;
mod handle_table;
mod revocable;

use crate::model::Model;

pub(crate) const MODELS: &[&[Model]] =
    &[biased::MODELS, event_flag::MODELS, handle_table::MODELS, revocable::MODELS];
