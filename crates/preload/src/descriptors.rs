//! The descriptors that stand for `/dev/infiniband/rdma_cm`, and those that the program must not see.

use crate::boundary::{Errno, Error, Report, Result, require, require_memory, uncancellable};
use crate::process::{self, privileges};
use crate::waiting::{Outcome, take_event};
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::fs::OFlags;
use softcm_cm_core as cm;
use softcm_entry_point::entry_point;
use softcm_hooks::Call;
use softcm_node::{ChannelFile, Node};
use softcm_os::descriptors::{self, Role};
use softcm_os::memory;
use softcm_ucma_shim::{Caller, Channel, LONGEST_COMMAND, awaits_event, bytes_to_read, creates_id};
use std::ffi::{c_int, c_uint};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[unsafe(no_mangle)]
extern "C" fn softcm_role(fd: c_int) -> c_int {
    descriptors::role(fd) as c_int
}

fn clamp(last: c_uint) -> c_int {
    last.try_into().unwrap_or(c_int::MAX)
}

#[unsafe(no_mangle)]
extern "C" fn softcm_next_hidden(first: c_int, last: c_uint) -> c_int {
    descriptors::with_role(Role::Hidden, first, clamp(last)).next().unwrap_or(-1)
}

#[unsafe(no_mangle)]
extern "C" fn softcm_is_reserved(fd: c_int) -> bool {
    descriptors::role(fd) == Role::Hidden && process::owns_descriptors()
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_open_channel(flags: c_int) -> c_int {
    let flags = OFlags::from_bits_retain(flags as c_uint);
    let open = || {
        require(privileges::has_device_files(), Error::Host(Errno::ENOENT))?;
        require_memory()?;
        Ok(process::node()?.open_channel(flags, privileges::credentials())?)
    };
    let opened = uncancellable(|| process::attempt(Call::CreateEventChannel, None, open));
    opened.inspect_err(|error| crate::system::note_refusal(error.errno())).or_minus_one()
}

/// Called just before the descriptors are closed.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_closed(first: c_int, last: c_uint) {
    for fd in descriptors::with_role(Role::Channel, first, clamp(last)) {
        reassign(fd, None);
    }
}

#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_duplicated(fd: c_int, copy: c_int) {
    reassign(copy, Some(fd).filter(|fd| descriptors::role(*fd) == Role::Channel));
}

/// `fd` now stands for the same channel as `original`, or for none.
fn reassign(fd: c_int, original: Option<c_int>) {
    let _ = uncancellable(|| {
        if process::owns_descriptors() {
            descriptors::set_role(fd, original.map_or(Role::Program, |_| Role::Channel))?;
            if let Some(node) = process::joined() {
                node.assign_channel(fd, original.and_then(|original| node.channel_at(original)));
            }
        }
        Ok(())
    });
}

/// What takes the channel's place in an epoll set that watches it with EPOLLEXCLUSIVE. Minus one if
/// no set has, and it `is_added` to none now.
#[unsafe(no_mangle)]
#[entry_point]
extern "C" fn softcm_exclusive_stand_in(fd: c_int, is_added: bool) -> c_int {
    let stand_in = || {
        let file = process::joined()?.channel_at(fd)?;
        let was_added = file.is_watched_exclusively.fetch_or(is_added, Relaxed);
        let source = file.notifier().source()?.as_raw_fd();
        (was_added || is_added && is_still_channel(fd)).then_some(source)
    };
    uncancellable(|| Ok(stand_in())).ok().flatten().unwrap_or(-1)
}

/// Notices a channel that was closed where we could not see, as by `fclose`.
fn is_still_channel(fd: c_int) -> bool {
    // SAFETY: the descriptor is only asked what it is, which fails if it has been closed.
    let descriptor = unsafe { BorrowedFd::borrow_raw(fd) };
    let is_channel = match process::joined().and_then(|node| node.channel_at(fd)) {
        Some(file) => file.notifier().is_behind(descriptor),
        None => softcm_node::EventNotifier::resembles(descriptor),
    };
    if !is_channel {
        reassign(fd, None);
    }
    is_channel
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_channel_device(fd: c_int, device: &mut libc::dev_t) -> bool {
    let number =
        uncancellable(|| Ok(is_still_channel(fd).then(crate::kernel_files::channel_device_number)));
    number.ok().flatten().map(|number| *device = number).is_some()
}

#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_write(
    fd: c_int,
    bytes: u64,
    length: usize,
    is_ordinary: &mut bool,
) -> Outcome {
    Outcome::of(|| {
        if descriptors::role(fd) == Role::Hidden {
            *is_ordinary = !process::owns_descriptors();
            return Err(Error::Host(Errno(libc::EBADF)));
        }
        let own = process::joined().and_then(|node| Some((node, node.channel_at(fd)?)));
        // Linux refuses any credentials but those that opened the file, and a fork has its own.
        let outcome = own
            .filter(|(_, file)| file.credentials == privileges::credentials())
            .ok_or(Error::Inherited)
            // SAFETY: these are the arguments of the program's `write`.
            .and_then(|(node, file)| unsafe { command(node, file, fd, bytes, length) });
        // What is meant for some other file does not pass for a command.
        *is_ordinary = outcome.as_ref().is_err_and(|error| error.errno() != Errno::EAGAIN)
            && !is_still_channel(fd);
        outcome
    })
}

/// # Safety
///
/// The bytes are a command that the program wrote, so it has asked for any response that they name.
unsafe fn command(
    node: &'static Node,
    file: Arc<ChannelFile>,
    fd: c_int,
    bytes: u64,
    length: usize,
) -> Result<Outcome> {
    let mut prefix = [0; LONGEST_COMMAND];
    let known = bytes_to_read(length);
    Program(node).copy_from(bytes, &mut prefix[..known])?;
    if creates_id(&prefix[..known]) {
        require_memory()?;
    }
    if awaits_event(&prefix[..known]) {
        let notifier = file.notifier().clone();
        return take_event(node, Call::GetCmEvent, (&notifier, fd), move || {
            let written = file.write(&prefix[..known], length, &mut Program(node))?;
            node.keep_up(file.notifier());
            Ok(written)
        });
    }
    let written = file.write(&prefix[..known], length, &mut Program(node));
    node.expect_event_at(file.notifier());
    Ok(Outcome::done(written?))
}

/// Only [`command`] makes one.
struct Program(&'static Node);

impl Caller for Program {
    fn copy_from(&mut self, address: u64, into: &mut [u8]) -> cm::Result<()> {
        memory::read_checked(address, into).or(Err(Errno::EFAULT))
    }

    fn copy_to(&mut self, address: u64, bytes: &[u8]) -> cm::Result<()> {
        // SAFETY: the program's command names this as the place for the response.
        unsafe { memory::write_checked(address, bytes) }.or(Err(Errno::EFAULT))
    }

    fn channel(&mut self, fd: i32) -> cm::Result<Channel> {
        if let Some(file) = self.0.channel_at(fd) {
            return Ok(file.channel().clone());
        }
        // SAFETY: the descriptor is only asked for its flags, which fails if it is not open.
        let is_open =
            fd >= 0 && rustix::io::fcntl_getfd(unsafe { BorrowedFd::borrow_raw(fd) }).is_ok();
        Err(if is_open { Errno::EINVAL } else { Errno::ENOENT })
    }
}
