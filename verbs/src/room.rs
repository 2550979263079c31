//! The room that a queue had when a list of requests was posted to it.
//!
//! Work may complete within the post and free its place. On Linux the whole list is queued before
//! any of it starts, so a list must fit the room that there was at first.

use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Room {
    depth: u32,
    free: usize,
    /// Requests that have finished, and still take up room.
    finished: u32,
    /// A completion that would free some of that is on its way to the program.
    is_signalled: bool,
}

impl Room {
    pub(crate) fn new(depth: u32, used: usize) -> Self {
        Self {
            depth,
            free: (depth as usize).saturating_sub(used),
            finished: 0,
            is_signalled: false,
        }
    }

    pub(crate) fn less_finished(self, finished: u32, is_signalled: bool) -> Self {
        Self { free: self.free.saturating_sub(finished as usize), finished, is_signalled, ..self }
    }

    /// Whether one more request fits after `posted` of the list.
    #[inline]
    pub fn check(self, posted: usize) -> Result<()> {
        let Self { depth, free, finished, is_signalled } = self;
        match finished {
            _ if posted < free => Ok(()),
            0 => Err(Error::QueueFull { depth }),
            _ => Err(Error::SlotsHeld { depth, finished, is_signalled }),
        }
    }
}
