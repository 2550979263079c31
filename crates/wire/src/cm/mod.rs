//! The 256-byte management datagrams (MADs) of the InfiniBand connection manager.
//!
//! The layouts are those of the InfiniBand specification, volume 1, chapter 12 and annex A11.

mod field;
mod ip_header;
mod messages;
mod values;
pub mod words;

pub use ip_header::IpHeader;
pub use messages::{Drep, Dreq, Mra, Path, Rej, Rep, Req, Rtu, SidrRep, SidrReq};
pub use values::{CommId, Ece, Gid, RejectReason, ServiceId, SidrStatus, Subject, Transport};

/// The length of every management datagram.
pub const MAD_LEN: usize = 256;

/// A management datagram as it travels.
pub type MadBytes = [u8; MAD_LEN];

const HEADER_LEN: usize = 24;
/// Base version, management class (CM), class version and method (send).
const PREAMBLE: [u8; 4] = [1, 0x07, 2, 0x03];
const TRANSACTION_ID: std::ops::Range<usize> = 8..16;
const ATTRIBUTE: std::ops::Range<usize> = 16..18;

/// Why bytes are not a connection message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParseError {
    #[error("a management datagram has 256 bytes, not {0}")]
    Length(usize),
    #[error("not a connection message: version, class, class version and method are {0:02x?}")]
    Preamble([u8; 4]),
    #[error("unsupported connection message, attribute {0:#06x}")]
    Attribute(u16),
}

/// One connection message with the transaction that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mad {
    /// An answer repeats the transaction id of the message that it answers.
    pub transaction_id: u64,
    pub message: Message,
}

macro_rules! messages {
    ($($(#[$doc:meta])* $variant:ident = $attribute:literal, $name:literal;)*) => {
        /// Which message a datagram holds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* $variant,)*
        }

        /// A parsed connection message.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Message {
            $($(#[$doc])* $variant($variant),)*
        }

        impl Kind {
            /// By rising attribute id.
            #[doc(hidden)]
            pub const ALL: &[Kind] = &[$(Kind::$variant),*];

            /// The specification's name, such as `SIDR_REQ`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Kind::$variant => $name,)*
                }
            }

            const fn attribute(self) -> u16 {
                match self {
                    $(Kind::$variant => $attribute,)*
                }
            }

            const fn from_attribute(attribute: u16) -> Option<Self> {
                match attribute {
                    $($attribute => Some(Kind::$variant),)*
                    _ => None,
                }
            }
        }

        impl Message {
            pub const fn kind(&self) -> Kind {
                match self {
                    $(Message::$variant(_) => Kind::$variant,)*
                }
            }

            /// The whole private-data field, padding included.
            pub fn private_data(&self) -> &[u8] {
                match self {
                    $(Message::$variant(message) => &message.private_data,)*
                }
            }

            fn read(kind: Kind, bytes: &MadBytes) -> Self {
                match kind {
                    $(Kind::$variant => Message::$variant($variant::read(bytes)),)*
                }
            }

            fn write(&self, bytes: &mut MadBytes) {
                match self {
                    $(Message::$variant(message) => message.write(bytes),)*
                }
            }
        }

        $(impl From<$variant> for Message {
            fn from(message: $variant) -> Self {
                Message::$variant(message)
            }
        })*
    };
}

messages! {
    /// Request for a connection.
    Req = 0x10, "REQ";
    /// Message receipt acknowledgement: the answer will take longer.
    Mra = 0x11, "MRA";
    /// Rejection.
    Rej = 0x12, "REJ";
    /// Reply to a request.
    Rep = 0x13, "REP";
    /// Ready to use.
    Rtu = 0x14, "RTU";
    /// Request to disconnect.
    Dreq = 0x15, "DREQ";
    /// Reply to a request to disconnect.
    Drep = 0x16, "DREP";
    /// Request for the datagram QP behind a service id.
    SidrReq = 0x17, "SIDR_REQ";
    /// Reply to a service id request.
    SidrRep = 0x18, "SIDR_REP";
}

impl Kind {
    /// Reads only the header, which is cheaper than [`Mad::parse`].
    #[doc(hidden)]
    pub fn of(bytes: &MadBytes) -> Result<Self, ParseError> {
        let preamble = [bytes[0], bytes[1], bytes[2], bytes[3]];
        if preamble != PREAMBLE {
            return Err(ParseError::Preamble(preamble));
        }
        let attribute = u16::from_be_bytes([bytes[ATTRIBUTE.start], bytes[ATTRIBUTE.start + 1]]);
        Self::from_attribute(attribute).ok_or(ParseError::Attribute(attribute))
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl Message {
    /// The sender's name for the exchange. A SIDR_REP has none.
    pub const fn sender(&self) -> Option<CommId> {
        match self {
            Message::Req(Req { local_id, .. })
            | Message::Mra(Mra { local_id, .. })
            | Message::Rej(Rej { local_id, .. })
            | Message::Rep(Rep { local_id, .. })
            | Message::Rtu(Rtu { local_id, .. })
            | Message::Dreq(Dreq { local_id, .. })
            | Message::Drep(Drep { local_id, .. }) => Some(*local_id),
            Message::SidrReq(request) => Some(request.request_id),
            Message::SidrRep(_) => None,
        }
    }

    /// The receiver's name for the exchange. Requests have none, and it is zero in a REJ whose
    /// sender never learned it.
    pub const fn receiver(&self) -> Option<CommId> {
        match self {
            Message::Req(_) | Message::SidrReq(_) => None,
            Message::Mra(Mra { remote_id, .. })
            | Message::Rej(Rej { remote_id, .. })
            | Message::Rep(Rep { remote_id, .. })
            | Message::Rtu(Rtu { remote_id, .. })
            | Message::Dreq(Dreq { remote_id, .. })
            | Message::Drep(Drep { remote_id, .. }) => Some(*remote_id),
            Message::SidrRep(reply) => Some(reply.request_id),
        }
    }
}

impl Mad {
    pub fn new(transaction_id: u64, message: impl Into<Message>) -> Self {
        Self { transaction_id, message: message.into() }
    }

    /// Reserved fields and a request's alternate path are ignored.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        let bytes: &MadBytes = bytes.try_into().map_err(|_| ParseError::Length(bytes.len()))?;
        let kind = Kind::of(bytes)?;
        let mut transaction_id = [0; 8];
        transaction_id.copy_from_slice(&bytes[TRANSACTION_ID]);
        Ok(Self {
            transaction_id: u64::from_be_bytes(transaction_id),
            message: Message::read(kind, bytes),
        })
    }

    /// A value too wide for its field loses its high bits.
    pub fn to_bytes(&self) -> MadBytes {
        let mut bytes = [0; MAD_LEN];
        bytes[..PREAMBLE.len()].copy_from_slice(&PREAMBLE);
        bytes[TRANSACTION_ID].copy_from_slice(&self.transaction_id.to_be_bytes());
        bytes[ATTRIBUTE].copy_from_slice(&self.message.kind().attribute().to_be_bytes());
        self.message.write(&mut bytes);
        bytes
    }
}

/// Pads `data` with zeros to a private-data field, or gives `None` if it does not fit.
pub fn padded<const N: usize>(data: &[u8]) -> Option<[u8; N]> {
    let mut field = [0; N];
    field.get_mut(..data.len())?.copy_from_slice(data);
    Some(field)
}
