//! The files under `/dev`, `/sys` and `/proc` that the kernel's RDMA subsystem would provide.

use crate::boundary::{Errno, Error, Report, require, uncancellable};
use crate::kernel_files::{is_kernel_path, stand_in};
use crate::process;
use rustix::fs::{Mode, OFlags};
use softcm_entry_point::entry_point;
use std::ffi::{CStr, c_char, c_int};

/// # Safety
///
/// `path` is null or a C string.
unsafe fn absolute<'a>(path: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    unsafe { (!path.is_null() && *path as u8 == b'/').then(|| CStr::from_ptr(path).to_bytes()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn softcm_is_channel_path(path: *const c_char) -> bool {
    // SAFETY: it is the program's argument to `open`.
    unsafe { absolute(path) == Some(b"/dev/infiniband/rdma_cm") }
}

/// Gives `path`, or what stands in for it, written to `room`.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_redirect(
    path: *const c_char,
    room: *mut c_char,
    size: usize,
) -> *const c_char {
    // SAFETY: it is the program's argument to a call that takes a path.
    let Some(wanted) = unsafe { absolute(path) }.filter(|path| is_kernel_path(path)) else {
        return path;
    };
    let redirected = uncancellable(|| {
        let stand_in = stand_in(process::node()?, wanted)?;
        let bytes = stand_in.as_bytes_with_nul();
        require(bytes.len() <= size, Error::Host(Errno(libc::ENAMETOOLONG)))?;
        // SAFETY: the room is large enough.
        unsafe { room.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        Ok(room.cast_const())
    });
    // The empty path names no file, where the real one might name a real device's.
    redirected.unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Gives the file's length without its last newline.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    name: *const c_char,
    text: *mut u8,
    size: usize,
) -> c_int {
    uncancellable(|| {
        // SAFETY: the program passes two strings and a buffer of this size.
        let (folder, name, text) = unsafe {
            (
                CStr::from_ptr(folder),
                CStr::from_ptr(name),
                std::slice::from_raw_parts_mut(text, size),
            )
        };
        let mut path = [folder.to_bytes(), b"/", name.to_bytes()].concat();
        if is_kernel_path(&path) {
            path = stand_in(process::node()?, &path)?.into_bytes();
        }
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let read = rustix::io::read(file, &mut *text)?;
        let length = read - usize::from(text[..read].ends_with(b"\n"));
        *text.get_mut(length).ok_or(Error::Host(Errno(libc::EOVERFLOW)))? = 0;
        Ok(length as c_int)
    })
    .or_minus_one()
}
