//! The Rust half of `c/memory.c`.

use softcm_entry_point::entry_point;
use softcm_lab_agent::pages::{self, ReleasingCall};
use softcm_node::Node;
use softcm_os::guest;

unsafe extern "C" {
    safe fn softcm_watch_pages();
}

/// Call before memory is registered, with no lock held.
pub(crate) fn watch(node: &Node) {
    if node.hooks().is_some_and(|hooks| hooks.watches_memory()) {
        guest::uncancellable(|| softcm_watch_pages());
    }
}

#[unsafe(no_mangle)]
extern "C" fn softcm_pages_moment() -> u64 {
    pages::moment()
}

#[unsafe(no_mangle)]
extern "C" fn softcm_pages_may_be_registered(start: usize, length: usize) -> bool {
    pages::may_be_registered(start as u64..start.saturating_add(length) as u64)
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_pages_lost(start: usize, length: usize, call: ReleasingCall, moment: u64) {
    let range = start as u64..start.saturating_add(length) as u64;
    let _ = crate::boundary::caught(|| {
        pages::note_loss(range, call, moment);
        Ok(())
    });
}
