//! The commands as bytes, as librdmacm writes them to the device file.

mod admission;
mod handlers;
mod layout;
mod responses;
mod sockaddr;

use softcm_cm_core::host::{Command, Observation};
use softcm_cm_core::{Errno, IdNumber, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::handlers::COMMANDS;
use self::layout::Header;
use crate::{Channel, Handle};

/// No byte of a command after this many is read.
#[doc(hidden)]
pub const LONGEST_COMMAND: usize = size_of::<Header>() + size_of::<layout::Accept>();

/// How much of a write of `length` bytes is read.
#[doc(hidden)]
pub fn bytes_to_read(length: usize) -> usize {
    if length < size_of::<Header>() { 0 } else { length.min(LONGEST_COMMAND) }
}

/// Whether the command is CREATE_ID.
#[doc(hidden)]
pub fn creates_id(command: &[u8]) -> bool {
    command.starts_with(&(Command::CreateId as u32).to_ne_bytes())
}

/// Whether it is GET_EVENT, the one command for which the caller may have to wait.
#[doc(hidden)]
pub fn awaits_event(command: &[u8]) -> bool {
    command.starts_with(&(Command::GetEvent as u32).to_ne_bytes())
}

/// The process that wrote a command. Its methods may be called with a channel locked.
#[doc(hidden)]
pub trait Caller {
    /// Fills `into` from the caller's memory, or gives `EFAULT`.
    fn copy_from(&mut self, address: u64, into: &mut [u8]) -> Result<()>;

    /// Writes `bytes` to the caller's memory, or gives `EFAULT`.
    fn copy_to(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// The channel behind a descriptor: `ENOENT` if it is not open, `EINVAL` if it is no channel.
    fn channel(&mut self, fd: i32) -> Result<Channel>;
}

/// One command in progress.
struct Call<'a> {
    channel: &'a Channel,
    caller: &'a mut dyn Caller,
    body: &'a [u8],
    in_len: usize,
    out_len: usize,
    /// The id that it names, if anyone is observing.
    subject: Option<IdNumber>,
}

impl Call<'_> {
    /// As in Linux, the header's length is not what bounds the body. Missing bytes are zero.
    fn read<T: FromBytes + IntoBytes>(&self) -> T {
        let mut body = T::new_zeroed();
        let len = self.body.len().min(size_of::<T>());
        body.as_mut_bytes()[..len].copy_from_slice(&self.body[..len]);
        body
    }

    fn handle(&mut self, raw: u32) -> Handle {
        if self.channel.tables.cm.observer().is_some() {
            self.subject = self.channel.find(Handle(raw)).ok().map(|context| context.number);
        }
        Handle(raw)
    }

    fn require_room(&self, len: usize) -> Result<()> {
        if self.out_len < len { Err(Errno::ENOSPC) } else { Ok(()) }
    }

    /// Older programs have no room for the last fields of some responses.
    fn respond(&mut self, address: u64, response: &(impl IntoBytes + Immutable)) -> Result<()> {
        let bytes = response.as_bytes();
        self.caller.copy_to(address, &bytes[..bytes.len().min(self.out_len)])
    }
}

#[doc(hidden)]
impl Channel {
    /// Runs one command of `<rdma/rdma_user_cm.h>`, with Linux's errors, and gives `bytes.len()`.
    /// GET_EVENT never waits: on an empty channel it gives `EAGAIN`.
    pub fn write(&self, bytes: &[u8], caller: &mut dyn Caller) -> Result<usize> {
        self.write_prefix(bytes, bytes.len(), caller)
    }

    /// The same for a write of `len` bytes of which `prefix` has the first [`LONGEST_COMMAND`].
    pub fn write_prefix(
        &self,
        prefix: &[u8],
        len: usize,
        caller: &mut dyn Caller,
    ) -> Result<usize> {
        let (header, body) = Header::read_from_prefix(prefix).or(Err(Errno::EINVAL))?;
        let &(command, run) = COMMANDS.get(header.command as usize).ok_or(Errno::EINVAL)?;
        let (in_len, out_len) = (usize::from(header.in_len), usize::from(header.out_len));
        if size_of::<Header>() + in_len > len {
            return Err(Errno::EINVAL);
        }
        let mut call = Call { channel: self, caller, body, in_len, out_len, subject: None };
        let result = call.admit(command).and_then(|()| run(&mut call));
        if let Some(observer) = self.tables.cm.observer() {
            let (channel, id) = (self.number(), call.subject);
            observer.observe(Observation::Command { channel, command, id, result });
        }
        result.map(|()| len)
    }
}
