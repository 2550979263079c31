//! Fault files: one rule a line, however an editor saved them.

use super::{Rule, RuleError};

/// The largest fault file, in bytes.
pub const MAX_FILE_LEN: usize = 1 << 20;
const VERSION: &str = "1";

/// Why a fault file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("a fault file has at most {MAX_FILE_LEN} bytes")]
    TooLong,
    #[error("this softcm reads fault files of version {VERSION}, not {0:?}")]
    Version(String),
    #[error("the file holds no rule")]
    Empty,
    #[error("line {line}: {source}")]
    Rule { line: usize, source: RuleError },
}

/// Skips blank lines and `#` comments. The first line may be `version 1`, which is the default.
pub fn parse_file(bytes: &[u8]) -> Result<Vec<Rule>, FileError> {
    if bytes.len() > MAX_FILE_LEN {
        return Err(FileError::TooLong);
    }
    // Files that were joined have a byte order mark in the middle; DOS ends a file with Ctrl-Z.
    let text = decode(bytes).replace(['\u{feff}', '\u{200b}', '\u{1a}'], "").replace("\r\n", "\n");
    let mut rules = Vec::new();
    for (index, line) in text.split(['\n', '\r', '\u{2028}', '\u{2029}']).enumerate() {
        let line = without_comment(line).trim();
        match line.strip_prefix("version").map(str::trim) {
            _ if line.is_empty() => {}
            Some(VERSION) => {}
            Some(other) => return Err(FileError::Version(other.chars().take(20).collect())),
            None => rules
                .push(line.parse().map_err(|source| FileError::Rule { line: index + 1, source })?),
        }
    }
    if rules.is_empty() { Err(FileError::Empty) } else { Ok(rules) }
}

/// A `#` inside a word belongs to a process's name.
fn without_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(starts_word).map_or(line, |at| &line[..at])
}

/// Decodes the file. It starts with a byte order mark or with ASCII, so the places of the zero
/// bytes show the encoding.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let utf32 = |unit: fn([u8; 4]) -> u32| {
        let units = bytes.as_chunks().0.iter().copied().map(unit);
        units.map(|unit| char::from_u32(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    match bytes {
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => utf32(u32::from_le_bytes),
        [0, 0, ..] => utf32(u32::from_be_bytes),
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, ..] => utf16(u16::from_be_bytes),
        _ => match std::str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(_) => bytes.iter().copied().map(char::from).collect(),
        },
    }
}
