//! What travels in the simulator.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use softcm_wire::cm::{Mad, MadBytes, Message, words};

use crate::host::Envelope;
use crate::{CommId, MessageKind, RejectReason};

/// A connection message on its way.
///
/// `{}` shows its kind and its two ends, and `{:#}` adds its [fields](Self::fields). The accessors of
/// fields read its present [bytes](Self::bytes), and give nothing if those are no longer a message.
#[derive(Clone, PartialEq, Eq)]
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

    fn message(&self) -> Option<Message> {
        Mad::parse(&self.bytes).ok().map(|mad| mad.message)
    }

    /// The sender's name for the connection, as in [`IdInfo::comm_ids`](crate::IdInfo::comm_ids). A
    /// SIDR_REP has none.
    pub fn sender_id(&self) -> Option<CommId> {
        self.message()?.sender()
    }

    /// The receiver's name for the connection. A request has none, and it is zero in a REJ whose
    /// sender never learned it.
    pub fn receiver_id(&self) -> Option<CommId> {
        self.message()?.receiver()
    }

    /// The reason that a REJ gives.
    pub fn reject_reason(&self) -> Option<RejectReason> {
        match self.message()? {
            Message::Rej(rejection) => Some(rejection.reason),
            _ => None,
        }
    }

    /// The names and values of its fields, as `softcm trace show --fields` prints them.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        Mad::parse(&self.bytes).map(|mad| words::decoded(&mad)).unwrap_or_default()
    }

    /// One of its [fields](Self::fields), such as `qp_num`.
    pub fn field(&self, name: &str) -> Option<String> {
        self.fields().into_iter().find_map(|(own, value)| (own == name).then_some(value))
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
        write!(f, "{} from {} to {}", self.kind, self.from, self.to)?;
        if f.alternate() {
            self.fields().iter().try_for_each(|(name, value)| write!(f, "\n  {name} = {value}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct(self.kind.name());
        shown.field("from", &self.from).field("to", &self.to).field("sent_at", &self.sent_at);
        for (name, value) in self.fields() {
            shown.field(name, &format_args!("{value}"));
        }
        shown.finish()
    }
}
