//! Wire formats. Bytes are validated once and become plain values; no input makes a parser panic.

#![forbid(unsafe_code)]

pub mod cm;
pub mod roce;
