//! The room that a queue had when a list of requests was posted to it.
//!
//! Work may complete within the post and free its place. On Linux the whole list is queued before
//! any of it starts, so a list must fit the room that there was at first.

use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Room {
    depth: u32,
    free: usize,
}

impl Room {
    pub(crate) fn new(depth: u32, used: usize) -> Self {
        Self { depth, free: (depth as usize).saturating_sub(used) }
    }

    /// Whether one more request fits after `posted` of the list.
    #[inline]
    pub fn check(self, posted: usize) -> Result<()> {
        crate::require(posted < self.free, Error::QueueFull { depth: self.depth })
    }
}
