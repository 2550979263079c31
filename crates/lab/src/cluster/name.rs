//! The names of hosts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_LEN: usize = 32;

/// It has a fixed size, so that a fault's action can be copied.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HostName([u8; MAX_LEN]);

impl HostName {
    /// The host that a cluster's command starts on. No failure reaches it.
    pub const HEAD: Self = Self::padded(b"softcm-head");

    const fn padded(name: &[u8]) -> Self {
        let mut bytes = [0; MAX_LEN];
        bytes.split_at_mut(name.len()).0.copy_from_slice(name);
        Self(bytes)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl FromStr for HostName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let is_valid = name.len() <= MAX_LEN
            && name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        is_valid.then(|| Self::padded(name.as_bytes())).ok_or_else(|| {
            format!("a host's name is 1 to {MAX_LEN} letters, digits or '-', and starts with a letter, unlike {name:?}")
        })
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<HostName> for String {
    fn from(name: HostName) -> Self {
        name.as_str().into()
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// How reports name a process, such as `rping (pid 70)` or `rping (pid 70 on b)`.
pub fn process_name(program: &str, pid: u32, host: Option<HostName>) -> String {
    let place = host.map(|host| format!(" on {host}")).unwrap_or_default();
    format!("{program} (pid {pid}{place})")
}
