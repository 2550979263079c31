//! The one-line files of `/proc` and `/sys`.

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;

/// As much of the file's start as `room` holds.
pub fn read<'a>(path: &str, room: &'a mut [u8]) -> Result<&'a [u8]> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::read(file, &mut *room)?;
    Ok(&room[..length])
}
