//! Known-findings files: one entry a line, however an editor saved them.

use softcm_lab::text_file::decode;

use super::words::{shown, split};
use super::{Sighting, Signature};

/// The largest file, in bytes.
pub const MAX_FILE_LEN: usize = 4 << 20;
const VERSION: &str = "1";
const HEADING: &str = "\
# Bugs that softcm has found, and that `--known` lets pass. Delete a line once its bug is fixed.
version 1
";

/// Why a file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("a known-findings file has at most {MAX_FILE_LEN} bytes")]
    TooLong,
    #[error("this softcm reads known-findings files of version {VERSION}, not {0}")]
    Version(String),
    #[error("line {line}: {cause}")]
    Entry { line: usize, cause: String },
}

/// A file's entries, and which of them have matched so far.
#[derive(Debug, Default)]
pub struct KnownFile {
    /// As it was read, so that its comments are kept.
    text: String,
    uses_crlf: bool,
    entries: Vec<Listed>,
    recognised: Vec<Sighting>,
}

#[derive(Debug)]
struct Listed {
    line: usize,
    signature: Signature,
    has_matched: bool,
}

impl KnownFile {
    pub fn parse(bytes: &[u8]) -> Result<Self, FileError> {
        if bytes.len() > MAX_FILE_LEN {
            return Err(FileError::TooLong);
        }
        let (text, mut entries) = (decode(bytes), Vec::new());
        for (line, content) in (1..).zip(text.lines()) {
            let refusal = |cause| FileError::Entry { line, cause };
            match split(content).map_err(refusal)?.as_slice() {
                [] => {}
                [word, version @ ..] if word.eq_ignore_ascii_case("version") => {
                    if version != [VERSION] {
                        return Err(FileError::Version(shown(&version.join(" "))));
                    }
                }
                words => {
                    let signature = Signature::from_words(words).map_err(refusal)?;
                    entries.push(Listed { line, signature, has_matched: false });
                }
            }
        }
        let uses_crlf = bytes.windows(2).any(|pair| pair == b"\r\n");
        Ok(Self { text, uses_crlf, entries, recognised: Vec::new() })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Signature> {
        self.entries.iter().map(|listed| &listed.signature)
    }

    /// Whether any entry stands for this bug, or has stood for one with the same backtrace. A
    /// stripped program's entry names one fault, and a race can bring its bug about under another.
    pub fn recognise(&mut self, sighting: &Sighting) -> bool {
        let matching = self.entries.iter_mut().filter(|listed| sighting.fits(&listed.signature));
        let is_listed = matching.map(|listed| listed.has_matched = true).count() > 0;
        let was_seen = self.recognised.iter().any(|earlier| earlier.is_same_bug(sighting));
        self.recognised.extend((is_listed && !was_seen).then(|| sighting.clone()));
        is_listed || was_seen
    }

    /// The entries that have recognised nothing, with their lines.
    pub fn unmatched(&self) -> impl Iterator<Item = (usize, &Signature)> {
        let unmatched = self.entries.iter().filter(|listed| !listed.has_matched);
        unmatched.map(|listed| (listed.line, &listed.signature))
    }

    /// The file's text with an entry for each bug that it lacks, and how many entries that adds.
    pub fn extended(&self, sightings: &[Sighting]) -> (String, usize) {
        let mut sightings: Vec<_> = sightings.iter().map(|seen| (seen.signature(), seen)).collect();
        // A bug that needs no fault comes first, because its entry covers the runs that had one.
        sightings.sort_by_cached_key(|(entry, _)| (entry.rule.is_some(), entry.to_string()));
        let (mut added, mut lines) = (Vec::new(), Vec::new());
        for (signature, sighting) in sightings {
            if !self.entries().chain(&added).any(|entry| sighting.fits(entry)) {
                let remark = sighting.remark().map(|remark| format!("  # {remark}"));
                lines.push(format!("{signature}{}\n", remark.unwrap_or_default()));
                added.push(signature);
            }
        }
        lines.sort();
        let old = if self.text.trim().is_empty() { HEADING } else { &self.text };
        let text = [old, if old.ends_with('\n') { "" } else { "\n" }, &lines.concat()].concat();
        (if self.uses_crlf { text.replace('\n', "\r\n") } else { text }, lines.len())
    }
}
