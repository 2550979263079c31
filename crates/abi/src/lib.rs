//! The C layouts and constants of `<infiniband/verbs.h>`. Posting and polling are inline in that
//! header, so the function tables are part of the ABI too.
//!
//! The other crates share its error numbers, QP types and events too.
//!
//! Types keep their C names. A test compiles every offset and value against the installed header.

#![allow(non_camel_case_types)]

#[macro_use]
mod declare;
mod attrs;
mod cm_event;
mod consts;
mod errno;
mod objects;
mod ops;
mod qp_type;
mod requests;
mod span;

pub use attrs::*;
pub use cm_event::EventKind;
pub use consts::*;
pub use declare::Layout;
pub use errno::Errno;
pub use objects::*;
pub use ops::*;
pub use qp_type::QpType;
pub use requests::*;
pub use span::Span;

/// Every structure that this crate declares.
pub fn layouts() -> impl Iterator<Item = &'static Layout> {
    [attrs::LAYOUTS, objects::LAYOUTS, ops::LAYOUTS, requests::LAYOUTS].into_iter().flatten()
}

/// Every constant that this crate declares, by its C name.
pub fn constants() -> impl Iterator<Item = (&'static str, u64)> {
    let qp_types = QpType::SUPPORTED.map(|(value, name)| (name, value.0.into()));
    consts::ENUM_VALUES.iter().chain(consts::FLAG_VALUES).copied().chain(qp_types)
}
