//! Sequence files: one step a line, however an editor saved them.

use std::collections::BTreeSet;

use softcm_lab::text::printable;
use softcm_lab::text_file::decode;

use crate::arguments::quoted;
use crate::step::Step;

/// The largest sequence file, in bytes.
pub const MAX_FILE_LEN: usize = 1 << 20;
const VERSION: &str = "1";
const MAX_STEPS: usize = 1000;
const MAX_IDS: usize = 64;
const MAX_NAME_LEN: usize = 200;
/// Stands between a step and its answer.
const ARROW: &str = "->";

/// Why a sequence file is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("a sequence file has at most {MAX_FILE_LEN} bytes")]
    TooLong,
    #[error("this softcm reads sequence files of version {VERSION}, not {0}")]
    Version(String),
    #[error("the file holds no step")]
    Empty,
    #[error("line {line}: {cause}")]
    Line { line: usize, cause: String },
}

/// Steps that are played on a machine of their own.
#[derive(Debug)]
pub struct Sequence {
    /// Fit to print.
    pub name: String,
    pub lines: Vec<Line>,
}

/// One step.
#[derive(Debug)]
pub struct Line {
    /// In the file, from 1.
    pub number: usize,
    /// With one space between its words.
    pub text: String,
    /// The answer that is written beside it, fit to print.
    pub expected: Option<String>,
    pub(crate) step: Step,
}

/// Reads all of a file before any of it is played. Steps before the first `sequence` line get the name
/// `unnamed`. The line `version 1` is optional.
pub fn parse_file(bytes: &[u8]) -> Result<Vec<Sequence>, FileError> {
    if bytes.len() > MAX_FILE_LEN {
        return Err(FileError::TooLong);
    }
    let mut sequences = vec![Sequence { name: "unnamed".to_owned(), lines: Vec::new() }];
    let mut ids = BTreeSet::new();
    for (number, line) in (1..).zip(decode(bytes).split('\n')) {
        let line = spaced(line.split('#').next().unwrap_or_default());
        let at_line = |cause| FileError::Line { line: number, cause };
        let (first, rest) = line.split_once(' ').unwrap_or((&line, ""));
        match first.to_ascii_lowercase().as_str() {
            "" => {}
            "version" if rest == VERSION => {}
            "version" => return Err(FileError::Version(quoted(rest))),
            "sequence" => {
                sequences.push(Sequence { name: name(rest).map_err(at_line)?, lines: Vec::new() });
                ids.clear();
            }
            _ => {
                let line = Line::parse(number, &line).map_err(at_line)?;
                ids.extend(line.step.id().map(str::to_owned));
                let lines = &mut sequences.last_mut().expect("there is a first sequence").lines;
                lines.push(line);
                if lines.len() > MAX_STEPS || ids.len() > MAX_IDS {
                    let limits =
                        format!("a sequence has at most {MAX_STEPS} steps and {MAX_IDS} ids");
                    return Err(at_line(limits));
                }
            }
        }
    }
    sequences.retain(|sequence| !sequence.lines.is_empty());
    if sequences.is_empty() { Err(FileError::Empty) } else { Ok(sequences) }
}

fn spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn name(text: &str) -> Result<String, String> {
    match text.chars().count() {
        1..=MAX_NAME_LEN => Ok(printable(text)),
        _ => Err(format!("a sequence's name has 1 to {MAX_NAME_LEN} characters")),
    }
}

impl Line {
    fn parse(number: usize, line: &str) -> Result<Self, String> {
        let (text, expected) = match line.split_once(ARROW).map(|(step, end)| (step, end.trim())) {
            Some((_, "")) => return Err(format!("no answer follows the {ARROW}")),
            Some((step, answer)) => (step.trim(), Some(printable(answer))),
            None => (line, None),
        };
        let text = text.replace(" =", "=").replace("= ", "=");
        Ok(Self { number, step: Step::parse(&text)?, text, expected })
    }
}
