//! What softcm keeps on disk while programs run: fabrics, and the library.

mod fabric;
mod leftovers;
mod library;
mod user_folder;

pub(crate) use fabric::{Fabric, FabricName};
pub(crate) use library::{BYTES as LIBRARY_BYTES, Library};
pub(crate) use user_folder::make_private;
