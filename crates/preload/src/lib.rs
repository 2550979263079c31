//! The library that `softcm run` loads into a program: libibverbs' functions, and the C library's
//! calls by which librdmacm reaches the kernel. This crate is internal to softcm.
//!
//! An entry point translates its arguments and calls the process's [`Node`](softcm_fabric::Node).
//! Its pointers are trusted as far as the function that it replaces would trust them. Entry points
//! that are variadic or may block are in `c/`, and call the `softcm_` functions here.

mod boundary;
mod descriptors;
mod device;
mod lab;
mod paths;
mod process;
mod verbs;
mod waiting;

#[global_allocator]
static HEAP: softcm_fabric::sys::heap::WithReserve = softcm_fabric::sys::heap::WithReserve;
