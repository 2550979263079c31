//! System calls, and memory that is not softcm's. This crate knows nothing of RDMA, and is internal
//! to softcm.
//!
//! System calls go through `rustix`, which leaves `errno` alone, is no cancellation point, and does
//! not pass through our own interposers.

pub mod command;
pub mod daemon;
pub mod descriptors;
pub mod fork;
pub mod guard;
pub mod guest;
pub mod known_stacks;
pub mod last_thread;
#[cfg(feature = "launch")]
pub mod launch;
pub mod mapping;
pub mod maps;
pub mod memory;
#[cfg(feature = "launch")]
pub mod namespaces;
pub mod netlink;
#[cfg(feature = "launch")]
pub mod network_setup;
pub mod own_memory;
#[cfg(feature = "launch")]
pub mod own_network;
pub mod passing;
pub mod range_lock;
pub mod semaphore;
pub mod shareable;
pub mod small_file;
pub mod stack;
pub mod threads;
pub mod timers;
pub mod udp;
pub mod working_folder;

use rustix::io::Errno;

/// The environment that each process started with, where it may be read. A zero ends each entry.
pub fn environments() -> impl Iterator<Item = Vec<u8>> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(|process| std::fs::read(process.path().join("environ")).ok())
}

/// For the few calls that `rustix` lacks.
fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
