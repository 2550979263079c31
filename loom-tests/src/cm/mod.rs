//! The connection manager: the 24 races that Linux has had, and tables of every other pair.

mod callbacks;
mod handle_tables;
mod handles;
mod host;
mod id_tables;
mod listening;
mod multicast;
mod peer;
mod protocol;
mod raw;
mod rdmacm;
mod removal;
mod world;

use crate::model::Model;

pub(crate) const MODELS: &[&[Model]] = &[
    callbacks::MODELS,
    removal::MODELS,
    handles::MODELS,
    multicast::MODELS,
    listening::MODELS,
    protocol::MODELS,
    id_tables::MODELS,
    handle_tables::MODELS,
    rdmacm::MODELS,
];
