//! Names for the things that a program makes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::names::{Call, names};

names! {
    /// In an order in which they can be destroyed.
    pub ObjectKind {
        Qp = "qp",
        Ah = "ah",
        Srq = "srq",
        Cq = "cq",
        CompChannel = "comp-channel",
        Mw = "mw",
        Mr = "mr",
        Pd = "pd",
        Id = "id",
        EventChannel = "event-channel",
    }
}

impl ObjectKind {
    pub(crate) const fn noun(self) -> &'static str {
        match self {
            Self::Qp => "QP",
            Self::Ah => "address handle",
            Self::Srq => "SRQ",
            Self::Cq => "CQ",
            Self::CompChannel => "completion channel",
            Self::Mw => "memory window",
            Self::Mr => "MR",
            Self::Pd => "PD",
            Self::Id => "id",
            Self::EventChannel => "event channel",
        }
    }

    /// The calls that make and destroy one.
    pub const fn calls(self) -> (Call, Call) {
        match self {
            Self::Qp => (Call::CreateQp, Call::DestroyQp),
            Self::Ah => (Call::CreateAh, Call::DestroyAh),
            Self::Srq => (Call::CreateSrq, Call::DestroySrq),
            Self::Cq => (Call::CreateCq, Call::DestroyCq),
            Self::CompChannel => (Call::CreateCompChannel, Call::DestroyCompChannel),
            Self::Mw => (Call::AllocMw, Call::DeallocMw),
            Self::Mr => (Call::RegMr, Call::DeregMr),
            Self::Pd => (Call::AllocPd, Call::DeallocPd),
            Self::Id => (Call::CreateId, Call::DestroyId),
            Self::EventChannel => (Call::CreateEventChannel, Call::DestroyEventChannel),
        }
    }
}

/// One object of one process, written `cq:2`. A QP goes by its QP number; the others are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Object {
    pub kind: ObjectKind,
    pub number: u64,
}

impl From<Object> for String {
    fn from(object: Object) -> Self {
        format!("{}:{}", object.kind, object.number)
    }
}

impl TryFrom<String> for Object {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let read = |(name, number): (&str, &str)| {
            let kind = *ObjectKind::ALL.iter().find(|kind| kind.name() == name)?;
            Some(Self { kind, number: number.parse().ok()? })
        };
        text.split_once(':').and_then(read).ok_or_else(|| format!("{text:?} names no object"))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.noun(), self.number)
    }
}
