//! What a schedule can do at a step in place of the usual thing, and its word for that.

use std::fmt;
use std::net::IpAddr;

use super::Fault;
use crate::MessageKind;

pub(super) const EVERY_FAULT: [Fault; 7] = [
    Fault::Lose,
    Fault::LoseEveryCopy,
    Fault::Duplicate,
    Fault::Delay,
    Fault::EarlyTimer,
    Fault::Unplug,
    Fault::Kill,
];

/// The first four act on the oldest message that is on its way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Move {
    Lose(MessageKind),
    LoseEveryCopy(MessageKind),
    Duplicate(MessageKind),
    Delay(MessageKind),
    /// Delivers the delayed message or the duplicate with this index.
    Release(usize, MessageKind),
    /// Fires the timer with this index among those that are due first.
    Timer(usize),
    Unplug(IpAddr),
    Kill(IpAddr),
}

impl Move {
    /// A release is none: it completes the fault that kept the message back.
    pub(super) fn fault(self) -> Option<Fault> {
        Some(match self {
            Self::Lose(_) => Fault::Lose,
            Self::LoseEveryCopy(_) => Fault::LoseEveryCopy,
            Self::Duplicate(_) => Fault::Duplicate,
            Self::Delay(_) => Fault::Delay,
            Self::Release(..) => return None,
            Self::Timer(_) => Fault::EarlyTimer,
            Self::Unplug(_) => Fault::Unplug,
            Self::Kill(_) => Fault::Kill,
        })
    }
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lose(kind) => write!(f, "lose:{kind}"),
            Self::LoseEveryCopy(kind) => write!(f, "lose-every:{kind}"),
            Self::Duplicate(kind) => write!(f, "duplicate:{kind}"),
            Self::Delay(kind) => write!(f, "delay:{kind}"),
            Self::Release(0, kind) => write!(f, "release:{kind}"),
            Self::Release(index, kind) => write!(f, "release:{kind}#{}", index + 1),
            Self::Timer(0) => write!(f, "timer"),
            Self::Timer(index) => write!(f, "timer#{}", index + 1),
            Self::Unplug(address) => write!(f, "unplug:{address}"),
            Self::Kill(address) => write!(f, "kill:{address}"),
        }
    }
}
