//! What softcm keeps on disk while programs run: fabrics, and the library.

mod fabric;
mod home;
mod leftovers;
mod library;

pub(crate) use fabric::{Fabric, FabricName};
pub(crate) use library::{BYTES as LIBRARY_BYTES, Library};
