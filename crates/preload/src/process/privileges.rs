//! The Rust half of `c/privileges.c`: what a change of user or of root means for softcm.

use super::{FOLDER, IS_IN_USE, joined, owns_descriptors, prepare};
use crate::boundary::uncancellable;
use softcm_entry_point::entry_point;
use softcm_fabric::Folder;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

static CREDENTIAL_CHANGES: AtomicU64 = AtomicU64::new(0);
/// What `/dev` was before the first `chroot`.
static FIRST_DEV: OnceLock<Option<(u64, u64)>> = OnceLock::new();

/// Differs after each change of the process's credentials, even one that puts the old ones back.
pub(crate) fn credentials() -> u64 {
    CREDENTIAL_CHANGES.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn softcm_credentials_changed() {
    CREDENTIAL_CHANGES.fetch_add(1, Relaxed);
}

fn dev_folder() -> Option<(u64, u64)> {
    rustix::fs::stat(c"/dev").ok().map(|found| (found.st_dev, found.st_ino))
}

/// False in a `chroot` that on Linux would lack `/dev/infiniband`.
pub(crate) fn has_device_files() -> bool {
    FIRST_DEV
        .get()
        .is_none_or(|first| *first == dev_folder() || rustix::fs::stat(c"/dev/infiniband").is_ok())
}

/// The program is about to change its user or its root, and may never get them back.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_confining(changes_root: bool) {
    let _ = uncancellable(|| {
        let Some(fabric) = FOLDER.get_or_init(Folder::inherited) else { return Ok(()) };
        if IS_IN_USE.load(Relaxed) && !owns_descriptors() {
            return Ok(());
        }
        let alone = prepare();
        if changes_root {
            FIRST_DEV.get_or_init(dev_folder);
        }
        // If a folder cannot be held, the call that needs it says so.
        let _ = fabric.hold();
        let _ = softcm_lab_agent::inherited_session().map(|lab| Folder::at(lab).hold());
        drop(alone);
        // A root without `/proc` does not show whether a peer is in mid-copy, so it counts too.
        joined().inspect(|node| node.end_direct_copies());
        Ok(())
    });
}
