//! The C layouts and constants of `<infiniband/verbs.h>`. Posting and polling are inline in that
//! header, so the function tables are part of the ABI too.
//!
//! Types keep their C names. A test compiles every offset and value against the installed header.

#![allow(non_camel_case_types)]

#[macro_use]
mod declare;
mod attrs;
mod consts;
mod objects;
mod ops;
mod requests;

pub use attrs::*;
pub use consts::*;
pub use declare::Layout;
pub use objects::*;
pub use ops::*;
pub use requests::*;

/// Every structure that this crate declares.
pub fn layouts() -> impl Iterator<Item = &'static Layout> {
    [attrs::LAYOUTS, objects::LAYOUTS, ops::LAYOUTS, requests::LAYOUTS].into_iter().flatten()
}

/// Every constant that this crate declares, by its C name.
pub fn constants() -> impl Iterator<Item = (&'static str, u64)> {
    consts::ENUM_VALUES.iter().chain(consts::FLAG_VALUES).copied()
}
