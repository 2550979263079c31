//! Commands as bytes, for the races that need a caller's memory: a copy that fails, or one during
//! which other threads run.

use softcm_cm_core::{Errno, PortSpace, Result};
use softcm_ucma_shim::{Caller, Channel, Handle};

use super::world::GROUP;
use crate::watching::Log;

const CREATE_ID: u32 = 0;
const SET_OPTION: u32 = 14;
const JOIN_IP_MCAST: u32 = 16;
const AF_INET: u16 = 2;

/// Memory that can be read but not written.
struct ReadOnly<'a> {
    log: &'a Log,
    was_touched: bool,
}

impl ReadOnly<'_> {
    fn touch(&mut self) {
        self.was_touched = true;
        self.log.note("copy");
    }

    fn run(&mut self, channel: &Channel, command: u32, body: &[&[u8]]) -> Result<()> {
        let body = body.concat();
        let lengths = [body.len() as u16, 4].map(u16::to_ne_bytes).concat();
        channel.write(&[&command.to_ne_bytes()[..], &lengths, &body].concat(), self).map(drop)
    }
}

impl Caller for ReadOnly<'_> {
    fn copy_from(&mut self, _address: u64, _into: &mut [u8]) -> Result<()> {
        self.touch();
        Ok(())
    }

    fn copy_to(&mut self, _address: u64, _bytes: &[u8]) -> Result<()> {
        self.touch();
        Err(Errno::EFAULT)
    }

    fn channel(&mut self, _fd: i32) -> Result<Channel> {
        Err(Errno::ENOENT)
    }
}

/// Sets the type of service, which works in every state. The value is copied after the command has
/// been admitted and before it uses the id, so an admitted command that fails has lost its id.
pub(super) fn downcall(channel: &Channel, handle: Handle, log: &Log) -> Result<()> {
    let mut memory = ReadOnly { log, was_touched: false };
    let body = [&[0; 8][..], &handle.0.to_ne_bytes(), &[0; 8], &1u32.to_ne_bytes()];
    let outcome = memory.run(channel, SET_OPTION, &body);
    assert_eq!(outcome.is_ok(), memory.was_touched, "the id went during a command: {outcome:?}");
    outcome
}

pub(super) fn create_and_fail_to_respond(channel: &Channel, log: &Log) -> Errno {
    let body = [&[1; 16][..], &(PortSpace::Tcp as u16).to_ne_bytes(), &[0; 6]];
    ReadOnly { log, was_touched: false }.run(channel, CREATE_ID, &body).unwrap_err()
}

pub(super) fn join_and_fail_to_respond(channel: &Channel, handle: Handle, log: &Log) {
    let address = [&AF_INET.to_ne_bytes()[..], &[0; 2], &GROUP.0, &[0; 20]].concat();
    let body = [&[1; 16][..], &address, &handle.0.to_ne_bytes()];
    let outcome = ReadOnly { log, was_touched: false }.run(channel, JOIN_IP_MCAST, &body);
    assert_eq!(outcome, Err(Errno::EFAULT));
}
