//! Everything that rustdoc showed for `softcm-cm-core` and `softcm-ucma-shim` at commit 2b12ee1,
//! used as a program could use it.
//!
//! This crate is frozen. If it stops compiling or a test fails, a released program would break
//! too: repair the library. A later release adds to it, and changes nothing here.

#![cfg(test)]

#[macro_use]
mod shapes;

mod calls;
mod constants;
mod data;
mod traits;
