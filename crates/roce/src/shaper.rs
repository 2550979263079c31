//! Loses, delays and reorders the packets that come from a cluster's other hosts, as its
//! [`Conditions`] say. The receiver does it, so that a packet in flight outlives its sender.

use crate::{Counter, Counters, Datagram, KeptDatagram};
use softcm_cluster::{Conditions, Fate};
use softcm_fabric::Folder;
use std::collections::BTreeMap;
use std::time::Instant;

/// More are lost, as in a switch whose buffer is full.
const MAX_DELAYED: usize = 8192;

pub(crate) struct Shaper {
    conditions: Conditions,
    /// By when they are due, and then in the order of their arrival.
    delayed: BTreeMap<(Instant, u64), KeptDatagram>,
    arrivals: u64,
}

impl Shaper {
    /// `None` outside a cluster.
    pub(crate) fn of_fabric(folder: &Folder) -> Option<Self> {
        let conditions = Conditions::open(folder).ok()?;
        Some(Self { conditions, delayed: BTreeMap::new(), arrivals: 0 })
    }

    /// Whether the packet arrives now.
    #[inline]
    pub(crate) fn admits(&mut self, datagram: Datagram<'_>, counters: &Counters) -> bool {
        match self.conditions.fate(datagram.ends.remote, datagram.ends.local) {
            Fate::Arrives => return true,
            Fate::Late(delay) if self.delayed.len() < MAX_DELAYED => {
                self.arrivals += 1;
                self.delayed.insert((Instant::now() + delay, self.arrivals), datagram.keep());
            }
            Fate::Late(_) | Fate::Lost => counters.add(Counter::Lost, 1),
        }
        false
    }

    #[inline]
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.delayed.first_key_value().map(|((due, _), _)| *due)
    }

    #[inline]
    pub(crate) fn take_due(&mut self) -> Option<KeptDatagram> {
        self.next_due().filter(|due| *due <= Instant::now())?;
        self.delayed.pop_first().map(|(_, datagram)| datagram)
    }
}
