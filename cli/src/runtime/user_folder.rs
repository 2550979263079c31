//! A user's runtime folder, which nobody else can read, write or swap.

use anyhow::{Context, Result, bail, ensure};
use rustix::process::geteuid;
use std::fs::{self, DirBuilder, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const OWNER_ONLY: u32 = 0o700;
const OPEN_TO_OTHERS: u32 = 0o077;
const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// Where runtime folders may be, best first. The first is the same in every terminal.
pub(super) fn places() -> impl Iterator<Item = PathBuf> {
    let named = ["XDG_RUNTIME_DIR", "TMPDIR"].into_iter().filter_map(std::env::var_os);
    let all =
        ["/dev/shm".into()].into_iter().chain(named).chain(["/tmp".into(), "/var/tmp".into()]);
    all.map(PathBuf::from).filter(|place| place.is_absolute())
}

/// Gives `attempt` this user's folder in each place, until it succeeds.
pub(super) fn first_usable<T>(mut attempt: impl FnMut(&Path) -> Result<T>) -> Result<T> {
    let name = format!("softcm-{}", outer_uid());
    let mut refusals = String::new();
    for place in places() {
        let runtime_folder = place.join(&name);
        match check_place(&place)
            .and_then(|()| make_private(&runtime_folder))
            .and_then(|()| attempt(&runtime_folder))
        {
            Ok(done) => return Ok(done),
            Err(error) => refusals += &format!("\n  {}: {error:#}", runtime_folder.display()),
        }
    }
    bail!("no runtime folder is usable. Set XDG_RUNTIME_DIR to a folder of your own.{refusals}")
}

fn check_place(place: &Path) -> Result<()> {
    let mode = fs::metadata(place)?.mode();
    let is_safe = mode & WRITABLE_BY_OTHERS == 0 || mode & STICKY != 0;
    ensure!(is_safe, "other users could replace it, as the folder above lacks the sticky bit");
    Ok(())
}

/// Makes a folder for this user alone, or checks that it is one.
pub(crate) fn make_private(folder: &Path) -> Result<()> {
    match DirBuilder::new().mode(OWNER_ONLY).create(folder) {
        // Whatever the umask.
        Ok(()) => Ok(fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY))?),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => check_private(folder),
        Err(error) => Err(error).context("cannot make it"),
    }
}

pub(super) fn check_private(folder: &Path) -> Result<()> {
    let found = fs::symlink_metadata(folder)?;
    ensure!(found.is_dir(), "it is a link or a file, not a folder");
    ensure!(found.uid() == geteuid().as_raw(), "it belongs to another user");
    ensure!(found.mode() & OPEN_TO_OTHERS == 0, "it is open to other users");
    Ok(())
}

/// Our uid outside our user namespace. Inside their own namespaces, different users are all root.
fn outer_uid() -> u32 {
    let uid = geteuid().as_raw();
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.lines().find_map(|line| mapped(line, uid)).unwrap_or(uid)
}

fn mapped(range: &str, uid: u32) -> Option<u32> {
    let mut numbers = range.split_whitespace().map(|number| number.parse::<u32>().ok());
    let (inside, outside, count) = (numbers.next()??, numbers.next()??, numbers.next()??);
    outside.checked_add(uid.checked_sub(inside).filter(|offset| *offset < count)?)
}

#[cfg(test)]
mod tests {
    use super::mapped;

    #[test]
    fn a_uid_is_translated_by_the_range_that_holds_it() {
        assert_eq!(mapped("         0          0 4294967295", 1000), Some(1000));
        assert_eq!(mapped("0 1000 1", 0), Some(1000));
        assert_eq!(mapped("0 1000 1", 1), None);
        assert_eq!(mapped("1 100000 65536", 33), Some(100_032));
        assert_eq!(mapped("1 100000 65536", 0), None);
    }
}
