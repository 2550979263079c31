//! The library that `softcm run` loads into a program: libibverbs' functions, and the C library's
//! calls by which librdmacm reaches the kernel. This crate is internal to softcm.
//!
//! An entry point translates its arguments and calls the process's [`Node`](softcm_node::Node). It
//! trusts its pointers as far as the function that it replaces would, so each is `unsafe`.
//!
//! # From C into Rust
//!
//! A verb comes straight to a function here, by its exported name or through a slot of a table. The
//! C library's functions are interposed in `c/` instead, because they are variadic, or may block, or
//! must jump to the real function. Take `write`. The one in `c/descriptors.c` looks the descriptor up,
//! and jumps to the C library's unless it is a channel. For a channel it calls `softcm_write` here,
//! whose `#[entry_point]` puts off signals and cancellation, and whose body catches panics. If the
//! command has to wait, that returns a waiter, and `c/waits.c` sleeps with no Rust frame beneath it
//! and then calls back to try again.

mod boundary;
mod descriptors;
mod device;
mod heap;
mod kernel_files;
mod netlink;
mod pages;
mod paths;
mod process;
mod system;
mod verbs;
mod waiting;
mod wrappers;

// The reserve's own test must be its only user.
#[cfg(not(test))]
#[global_allocator]
static HEAP: heap::WithReserve = heap::WithReserve;
