//! The failure lab's logic. Nothing here touches a process, a clock or shared memory.

#![forbid(unsafe_code)]

pub mod fault;
pub mod names;
