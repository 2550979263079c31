//! What travels in the simulator.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use softcm_wire::cm::MadBytes;

use crate::MessageKind;
use crate::host::Envelope;

/// A connection message on its way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    from: IpAddr,
    to: IpAddr,
    kind: MessageKind,
    sent_at: Duration,
    bytes: MadBytes,
}

impl Packet {
    pub(super) fn new(envelope: &Envelope, bytes: &MadBytes, sent_at: Duration) -> Option<Self> {
        let kind = MessageKind::of(bytes).ok()?;
        Some(Self { from: envelope.source, to: envelope.destination, kind, sent_at, bytes: *bytes })
    }

    /// The sender's address.
    pub fn from(&self) -> IpAddr {
        self.from
    }

    /// The receiver's address.
    pub fn to(&self) -> IpAddr {
        self.to
    }

    /// Which message it is.
    pub fn kind(&self) -> MessageKind {
        self.kind
    }

    /// The virtual time at which it left.
    pub fn sent_at(&self) -> Duration {
        self.sent_at
    }

    /// The management datagram, as it would travel between real adapters.
    pub fn bytes(&self) -> &[u8; 256] {
        &self.bytes
    }

    /// For corrupting or rewriting it. [`kind`](Self::kind) stays what was sent.
    pub fn bytes_mut(&mut self) -> &mut [u8; 256] {
        &mut self.bytes
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {} to {}", self.kind, self.from, self.to)
    }
}
