//! The commands as bytes, as librdmacm writes them to the device file.

mod admission;
mod handlers;
#[doc(hidden)]
pub mod layout;
mod responses;
#[doc(hidden)]
pub mod sockaddr;

use softcm_cm_core::host::{Checked, Command, Explained, Observation, Refusal};
use softcm_cm_core::{IdNumber, Result};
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

/// Checks that a write of `length` bytes is a known command, and as long as its header says.
fn split_header(prefix: &[u8], length: usize) -> Checked<(Header, &[u8])> {
    let too_short = |needed| Refusal::CommandTooShort { length, needed };
    let (header, body) =
        Header::read_from_prefix(prefix).map_err(|_| too_short(size_of::<Header>()))?;
    if header.command as usize >= COMMANDS.len() {
        return Err(Refusal::BadValue { field: "command number", value: header.command });
    }
    let needed = size_of::<Header>() + usize::from(header.in_len);
    if needed > length { Err(too_short(needed)) } else { Ok((header, body)) }
}

/// One command in progress.
struct Call<'a> {
    channel: &'a Channel,
    caller: &'a mut dyn Caller,
    body: &'a [u8],
    in_len: usize,
    out_len: usize,
    /// The id that the command acts on. It is looked up only if the host is observing.
    target: Option<IdNumber>,
}

impl Call<'_> {
    /// As in Linux, the header's length is not what bounds the body. Missing bytes are zero.
    fn read<T: FromBytes + IntoBytes>(&self) -> T {
        let mut body = T::new_zeroed();
        let len = self.body.len().min(size_of::<T>());
        body.as_mut_bytes()[..len].copy_from_slice(&self.body[..len]);
        body
    }

    /// Wraps a handle, and notes its id for an observing host.
    fn handle(&mut self, raw: u32) -> Handle {
        if self.channel.tables.cm.observer().is_some() {
            self.target = self.channel.find(Handle(raw)).ok().map(|context| context.number);
        }
        Handle(raw)
    }

    /// Makes a call on the id that the handle `raw` names.
    fn on_id<T>(&mut self, raw: u32, call: impl FnOnce(Explained<'_>) -> Checked<T>) -> Checked<T> {
        self.channel.downcall(self.handle(raw), |_, id| call(id))
    }

    fn require_room(&self, length: usize) -> Checked<()> {
        let room = self.out_len;
        if room < length { Err(Refusal::ResponseTooLong { length, room }) } else { Ok(()) }
    }

    /// Older programs have no room for the last fields of some responses.
    fn respond(&mut self, address: u64, response: &(impl IntoBytes + Immutable)) -> Checked<()> {
        let bytes = response.as_bytes();
        self.caller
            .copy_to(address, &bytes[..bytes.len().min(self.out_len)])
            .map_err(Refusal::Caller)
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
        let (header, body) = split_header(prefix, len).map_err(Refusal::errno)?;
        let (command, run) = COMMANDS[header.command as usize];
        let (in_len, out_len) = (usize::from(header.in_len), usize::from(header.out_len));
        let mut call = Call { channel: self, caller, body, in_len, out_len, target: None };
        let outcome = call.admit(command).and_then(|()| run(&mut call));
        let result = outcome.map_err(Refusal::errno);
        if let Some(observer) = self.tables.cm.observer() {
            let (channel, id, refusal) = (self.number(), call.target, outcome.err());
            observer.observe(Observation::Command { channel, command, id, result, refusal });
        }
        result.map(|()| len)
    }
}
