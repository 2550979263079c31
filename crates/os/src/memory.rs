//! The program's memory, which it names by address and may have unmapped.

use crate::guard;
use rustix::io::{Errno, Result};
use rustix::mm::Advice;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

/// Memory that was named is not mapped, or does not allow the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

/// How much of a write of `length` bytes at `address` comes before its tail. Programs watch the last
/// eight bytes to learn that all has arrived, so the aligned words that hold those go last.
#[inline(always)]
pub fn length_before_tail(address: u64, length: u64) -> u64 {
    let last_eight = length.saturating_sub(8);
    last_eight.saturating_sub(address.wrapping_add(last_eight) % 8)
}

/// Faults the pages in, which fails just where pinning them would.
///
/// # Safety
///
/// The program is registering the range.
pub unsafe fn pin(address: u64, length: u64, writable: bool) -> Result<()> {
    if length == 0 {
        return Ok(());
    }
    let start = address as usize & !(rustix::param::page_size() - 1);
    let pages = (address + length) as usize - start;
    let advice = if writable { Advice::LinuxPopulateWrite } else { Advice::LinuxPopulateRead };
    // SAFETY: populating pages leaves their contents alone.
    match unsafe { rustix::mm::madvise(start as *mut _, pages, advice) } {
        // Bad rights give EINVAL, and so does a kernel before 5.14, which lacks this advice.
        // SAFETY: as the caller promises.
        Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => unsafe {
            probe_ends(address, length, writable)
        },
        outcome => outcome.map_err(|_| Errno::FAULT),
    }
}

unsafe fn probe_ends(address: u64, length: u64, writable: bool) -> Result<()> {
    // SAFETY: advice of length zero does nothing, but an unknown one is still refused.
    if unsafe { rustix::mm::madvise(std::ptr::null_mut(), 0, Advice::LinuxPopulateRead) }.is_ok() {
        return Err(Errno::FAULT);
    }
    [address, address + length - 1].into_iter().try_for_each(|address| {
        let mut byte = [0];
        read_checked(address, &mut byte).map_err(|_| Errno::FAULT)?;
        if writable {
            // SAFETY: the byte goes back where it was, in memory that the program is registering.
            unsafe { write_checked(address, &byte) }.map_err(|_| Errno::FAULT)
        } else {
            Ok(())
        }
    })
}

/// # Safety
///
/// The program has registered the range at `address`, and `to` has room for `length` bytes.
#[inline]
pub unsafe fn read_registered(
    to: *mut u8,
    address: u64,
    length: usize,
) -> std::result::Result<(), Fault> {
    // SAFETY: as the caller promises.
    let is_copied = unsafe { guard::copy(to, address as *const u8, length, address) };
    // A later read must not see older data than this one did.
    fence(Ordering::Acquire);
    if is_copied { Ok(()) } else { Err(Fault) }
}

/// # Safety
///
/// The program has registered the range for writing.
#[inline]
pub unsafe fn write_registered(address: u64, bytes: &[u8]) -> std::result::Result<(), Fault> {
    let write = |address: u64, bytes: &[u8]| {
        // Whoever sees these bytes sees earlier writes too. x86 has that order anyway; Arm does not.
        fence(Ordering::Release);
        // SAFETY: as the caller promises.
        unsafe { guard::copy(address as *mut u8, bytes.as_ptr(), bytes.len(), address) }
    };
    let (body, tail) = bytes.split_at(length_before_tail(address, bytes.len() as u64) as usize);
    let is_copied =
        (body.is_empty() || write(address, body)) && write(address + body.len() as u64, tail);
    if is_copied { Ok(()) } else { Err(Fault) }
}

pub fn iovec(address: u64, length: u64) -> libc::iovec {
    libc::iovec { iov_base: address as *mut _, iov_len: length as usize }
}

/// Copies between `local` and the range that `remote` describes in the process of `thread`. The
/// kernel reads `remote` itself, which is what lets its owner revoke it.
///
/// # Safety
///
/// `remote` points to an `iovec`. Whichever side is written to has been offered for that.
#[inline(always)]
pub unsafe fn copy_across(
    thread: u32,
    local: &[libc::iovec],
    remote: *const libc::iovec,
    outwards: bool,
) -> Result<usize> {
    let call = if outwards { libc::SYS_process_vm_writev } else { libc::SYS_process_vm_readv };
    // SAFETY: as the caller promises; the kernel checks both ranges.
    let copied = unsafe {
        libc::syscall(
            call,
            libc::c_long::from(thread as i32),
            local.as_ptr(),
            local.len(),
            remote,
            1usize,
            0usize,
        )
    };
    // The copies before and after this one are not reordered with it.
    fence(Ordering::AcqRel);
    usize::try_from(copied).map_err(|_| crate::last_errno())
}

/// Reads a system call's argument as the kernel would, with an error for a bad pointer.
pub fn read_checked(address: u64, into: &mut [u8]) -> std::result::Result<(), Fault> {
    // SAFETY: only `into` is written.
    unsafe { copy_checked(into.as_mut_ptr() as u64, address, into.len(), address) }
}

/// Writes a system call's result as the kernel would, with an error for a bad pointer.
///
/// # Safety
///
/// The program has asked for the range to be written.
pub unsafe fn write_checked(address: u64, bytes: &[u8]) -> std::result::Result<(), Fault> {
    // SAFETY: as the caller promises.
    unsafe { copy_checked(address, bytes.as_ptr() as u64, bytes.len(), address) }
}

#[inline]
unsafe fn copy_checked(
    to: u64,
    from: u64,
    length: usize,
    doubtful: u64,
) -> std::result::Result<(), Fault> {
    let end = doubtful.checked_add(length as u64).ok_or(Fault)?;
    let stack = live_stack();
    if length > 0 && !(stack.start <= doubtful && end <= stack.end) {
        // SAFETY: as the caller promises.
        return unsafe { copy_through_kernel(to, from, length) };
    }
    // SAFETY: the doubtful range is in frames of this thread that are still live, or is empty.
    unsafe { copy_trusted(to, from, length) };
    Ok(())
}

unsafe fn copy_trusted(to: u64, from: u64, length: usize) {
    if length > 0 {
        // SAFETY: as the caller promises.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, length) };
    }
}

#[inline(never)]
pub(crate) unsafe fn copy_through_kernel(
    to: u64,
    from: u64,
    length: usize,
) -> std::result::Result<(), Fault> {
    let (source, local) = (iovec(from, length as u64), [iovec(to, length as u64)]);
    // SAFETY: as the caller promises.
    let copied = match unsafe {
        copy_across(rustix::thread::gettid().as_raw_pid() as u32, &local, &source, false)
    } {
        // SAFETY: as the caller promises.
        Err(Errno::PERM | Errno::NOSYS | Errno::ACCESS) => unsafe {
            copy_through_pipe(to, from, length)
        },
        outcome => outcome,
    };
    if copied == Ok(length) { Ok(()) } else { Err(Fault) }
}

/// For sandboxes that refuse `process_vm_readv`.
unsafe fn copy_through_pipe(to: u64, from: u64, length: usize) -> Result<usize> {
    let Ok((output, input)) = rustix::pipe::pipe_with(
        rustix::pipe::PipeFlags::CLOEXEC | rustix::pipe::PipeFlags::NONBLOCK,
    ) else {
        // SAFETY: out of descriptors, a doubtful pointer is better trusted than a good one refused.
        unsafe { copy_trusted(to, from, length) };
        return Ok(length);
    };
    let descriptor = |fd| libc::c_long::from(rustix::fd::AsRawFd::as_raw_fd(fd));
    // SAFETY: the kernel checks both ranges.
    let copied = unsafe {
        let written = libc::syscall(libc::SYS_write, descriptor(&input), from, length);
        if written as usize == length {
            libc::syscall(libc::SYS_read, descriptor(&output), to, length)
        } else {
            -1
        }
    };
    usize::try_from(copied).map_err(|_| Errno::FAULT)
}

/// From the current frame to the top of the thread's stack. Empty on any other stack.
#[inline]
fn live_stack() -> Range<u64> {
    thread_local!(static BOUNDS: Cell<Option<(u64, u64)>> = const { Cell::new(None) });
    #[cold]
    fn learn_bounds() -> (u64, u64) {
        let bounds = crate::threads::stack_bounds();
        BOUNDS.set(Some(bounds));
        bounds
    }
    let (bottom, top) = BOUNDS.get().unwrap_or_else(learn_bounds);
    let here = std::hint::black_box(&raw const bottom) as u64;
    if (bottom..top).contains(&here) { here..top } else { 0..0 }
}

#[test]
fn the_tail_starts_on_a_word_and_holds_the_last_eight_bytes() {
    for (address, length) in (0..16).flat_map(|address| (0..40).map(move |it| (address, it))) {
        let body = length_before_tail(address, length);
        assert!(body == 0 || (address + body).is_multiple_of(8), "{address} {length}");
        assert!((length.min(8)..16).contains(&(length - body)), "{address} {length}");
    }
}
