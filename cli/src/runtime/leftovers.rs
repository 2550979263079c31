//! Clears a runtime folder of what nobody uses, such as the fabric of a run that was killed.
//!
//! A fabric is in use while a `softcm` command holds its lease, a process has joined it, or a
//! process that could still join names it in its environment.

use super::user_folder;
use anyhow::{Result, bail};
use rustix::fs::{FlockOperation, flock};
use softcm_fabric::{DEFAULT_DEVICE, Folder, Registry};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub(super) const PRIVATE_PREFIX: &str = "private-";
pub(super) const SHARED_PREFIX: &str = "fabric-";
pub(super) const LIBRARY_PREFIX: &str = "libsoftcm-";
const LEASE: &str = "lease";

/// How long an unused fabric or library is kept. A fabric whose devices were changed is kept
/// longer, since removing it would undo the change.
const KEEP_SHARED: Duration = Duration::from_secs(60);
const KEEP_CHANGED: Duration = Duration::from_secs(24 * 3600);
const KEEP_LIBRARY: Duration = Duration::from_secs(600);

/// Keeps a fabric's folder from being cleared. It ends with the process, or at `exec`.
pub(super) struct Lease {
    _file: File,
}

impl Lease {
    /// Makes the folder if it is missing.
    pub(super) fn take(folder: &Path) -> Result<Self> {
        const TRIES: usize = 100;
        for _ in 0..TRIES {
            let taken = user_folder::make_private(folder)
                .and_then(|()| Ok(Self::lock(folder, FlockOperation::LockShared)?));
            let was_cleared = |error: &io::Error| error.kind() == ErrorKind::NotFound;
            if !taken.as_ref().is_err_and(|error| error.downcast_ref().is_some_and(was_cleared)) {
                touch(folder);
                return taken;
            }
        }
        bail!("the fabric's folder keeps disappearing")
    }

    fn lock(folder: &Path, operation: FlockOperation) -> io::Result<Self> {
        let path = folder.join(LEASE);
        let file = File::options().read(true).append(true).create(true).mode(0o600).open(&path)?;
        rustix::io::retry_on_intr(|| flock(&file, operation))?;
        if fs::metadata(&path)?.ino() != file.metadata()?.ino() {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(Self { _file: file })
    }
}

/// Notes that `path` has just been used.
pub(super) fn touch(path: &Path) {
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
}

fn has_idled(path: &Path, stay: Duration) -> bool {
    let touched = fs::metadata(path).and_then(|found| found.modified());
    touched.is_ok_and(|touched| touched.elapsed().is_ok_and(|idle| idle > stay))
}

/// Spares the entry named `wanted`. What cannot be removed is left for the next run.
pub(super) fn clear(runtime_folder: &Path, wanted: &str) {
    let mut unused: Vec<(PathBuf, Option<Lease>)> = Vec::new();
    for entry in fs::read_dir(runtime_folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        let name = name.to_string_lossy();
        if name == wanted {
            continue;
        }
        if name.starts_with(LIBRARY_PREFIX) && has_idled(&path, KEEP_LIBRARY) {
            unused.push((path, None));
        } else if let Some(lease) = take_if_unused(&path, &name) {
            unused.push((path, Some(lease)));
        }
    }
    spare_those_in_environments(&mut unused);
    for (path, lease) in unused {
        if lease.is_none() {
            let _ = fs::remove_file(path);
            continue;
        }
        // Moved in one step, so that a run which wants the name never finds half a fabric.
        let gone = runtime_folder.join(format!("{PRIVATE_PREFIX}cleared-{}", std::process::id()));
        let _ = fs::remove_dir_all(if fs::rename(&path, &gone).is_ok() { gone } else { path });
    }
}

fn take_if_unused(path: &Path, name: &str) -> Option<Lease> {
    let is_private = name.starts_with(PRIVATE_PREFIX);
    if !(is_private || name.starts_with(SHARED_PREFIX) && has_idled(path, KEEP_SHARED)) {
        return None;
    }
    let lease = Lease::lock(path, FlockOperation::NonBlockingLockExclusive).ok()?;
    let registry = Registry::open(&Folder::at(path)).ok();
    if registry.as_ref().is_some_and(|registry| registry.live_processes().next().is_some()) {
        return None;
    }
    let stay = if registry.as_ref().is_some_and(is_as_new) { KEEP_SHARED } else { KEEP_CHANGED };
    (is_private || has_idled(path, stay)).then_some(lease)
}

fn is_as_new(registry: &Registry) -> bool {
    registry.devices().all(|device| {
        let is_down =
            device.plug.is_some() && device.outage.is_on() && device.outage.time_left().is_none();
        device.plug.is_some() == (device.name == DEFAULT_DEVICE) && !is_down
    })
}

fn spare_those_in_environments(unused: &mut Vec<(PathBuf, Option<Lease>)>) {
    if unused.is_empty() {
        return;
    }
    for environment in softcm_os::environments() {
        let values: Vec<_> = environment.split(|byte| b"\0=:".contains(byte)).collect();
        unused.retain(|(path, _)| {
            let last_part = path.as_os_str().as_bytes().rsplit(|byte| b"=:".contains(byte)).next();
            let is_named = last_part.is_some_and(|part| values.contains(&part));
            if is_named {
                touch(path);
            }
            !is_named
        });
    }
}
