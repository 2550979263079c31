//! Known findings: the bugs that a project has accepted for now, so that only new ones fail it.

mod file;
mod sighting;
mod signature;
mod words;

pub use file::{FileError, KnownFile, MAX_FILE_LEN};
pub use sighting::{Sighting, Sightings};
pub use signature::{Kind, Signature};
