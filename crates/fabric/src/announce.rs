//! Tells a fabric's processes that its devices have changed.

use crate::Registry;
use crate::link::announce_to;
use rustix::event::{PollFd, PollFlags, Timespec};
use std::time::{Duration, Instant};

/// Returns when each process has acted on the change, or when `patience` runs out: a stopped
/// process acts when it is continued.
pub fn announce(registry: &Registry, patience: Duration) {
    let deadline = Instant::now() + patience;
    let calls: Vec<_> = registry
        .live_processes()
        .filter_map(|process| announce_to(registry.folder(), process, &[]).ok())
        .collect();
    for call in &calls {
        let _ = rustix::io::retry_on_intr(|| {
            let remaining = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))
                .unwrap_or_default();
            rustix::event::poll(&mut [PollFd::new(call, PollFlags::IN)], Some(&remaining))
        });
    }
}
