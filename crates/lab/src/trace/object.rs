//! Names for the things that a program makes.

use std::fmt;

use serde::{Deserialize, Serialize};

pub use softcm_hooks::ObjectKind;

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
