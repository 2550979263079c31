//! Fault files: one rule a line, however an editor saved them.

use super::{Rule, RuleError};
use crate::text_file::decode;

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
    #[error("line {line}: {cause}")]
    Rule { line: usize, cause: RuleError },
}

/// Skips blank lines and `#` comments. The first line may be `version 1`, which is the default.
pub fn parse_file(bytes: &[u8]) -> Result<Vec<Rule>, FileError> {
    if bytes.len() > MAX_FILE_LEN {
        return Err(FileError::TooLong);
    }
    let mut rules = Vec::new();
    for (index, line) in decode(bytes).lines().enumerate() {
        let line = without_comment(line).trim();
        match line.to_ascii_lowercase().strip_prefix("version").map(str::trim) {
            _ if line.is_empty() => {}
            Some(VERSION) => {}
            Some(other) => return Err(FileError::Version(other.chars().take(20).collect())),
            None => rules
                .push(line.parse().map_err(|cause| FileError::Rule { line: index + 1, cause })?),
        }
    }
    if rules.is_empty() { Err(FileError::Empty) } else { Ok(rules) }
}

/// A `#` inside a word belongs to a process's name.
fn without_comment(line: &str) -> &str {
    let starts_word = |&at: &usize| at == 0 || line[..at].ends_with(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(starts_word).map_or(line, |at| &line[..at])
}
