//! Reading a trace back, even one whose writer died in mid-line.

use std::io::{self, BufRead, Read};

use serde::{Deserialize, Serialize};

use super::{Micros, Record};

const FORMAT: &str = "softcm-trace";
const VERSION: u32 = 1;
const MAX_LINE_LEN: u64 = 16 << 20;

/// A trace's first line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    format: String,
    version: u32,
    /// When the run began, on the records' clock.
    #[serde(default, rename = "start_us")]
    pub start: Micros,
    /// The same moment in microseconds since 1970.
    #[serde(default, rename = "start_unix_us")]
    pub start_unix: u64,
}

impl Header {
    pub fn new(start: Micros, start_unix: u64) -> Self {
        Self { format: FORMAT.to_owned(), version: VERSION, start, start_unix }
    }

    pub fn to_line(&self) -> Vec<u8> {
        to_line(self)
    }
}

pub(super) fn to_line(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("records hold no maps with odd keys");
    line.push(b'\n');
    line
}

/// Why a file cannot be read as a trace.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("not a softcm trace, as line 1 is no header; `softcm run --trace FILE` writes one")]
    NotATrace,
    #[error("line 1 is not a trace's header: {0}")]
    Header(String),
    #[error("this softcm reads traces of version {VERSION}, not {0}")]
    Version(u32),
    #[error("line {0} is longer than {MAX_LINE_LEN} bytes")]
    TooLong(usize),
    #[error("line {line} is not a record: {cause}")]
    Record { line: usize, cause: String },
}

/// A whole trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    pub header: Header,
    pub records: Vec<Record>,
    /// Whether the last line was cut short, and left out.
    pub torn: bool,
}

impl Trace {
    pub fn read(input: impl BufRead) -> Result<Self, ReadError> {
        let mut reader = Reader::new(input)?;
        let records =
            std::iter::from_fn(|| reader.next_record().transpose()).collect::<Result<_, _>>()?;
        Ok(Self { header: reader.header, records, torn: reader.torn })
    }
}

/// Reads a trace one record at a time.
pub struct Reader<R> {
    input: R,
    line: Vec<u8>,
    line_number: usize,
    pub header: Header,
    /// Whether the last line was cut short, and left out.
    pub torn: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadError> {
        let mut line = Vec::new();
        input.by_ref().take(4096).read_until(b'\n', &mut line)?;
        let header = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let header = match serde_json::from_slice::<Header>(header) {
            Ok(header) if header.format == FORMAT => header,
            Err(error) if String::from_utf8_lossy(header).contains(FORMAT) => {
                return Err(ReadError::Header(cause(&error)));
            }
            _ => return Err(ReadError::NotATrace),
        };
        if header.version != VERSION {
            return Err(ReadError::Version(header.version));
        }

        Ok(Self { input, line, line_number: 1, header, torn: false })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, ReadError> {
        loop {
            self.line.clear();
            self.line_number += 1;
            let (line, number) = (&mut self.line, self.line_number);
            match self.input.by_ref().take(MAX_LINE_LEN).read_until(b'\n', line)? as u64 {
                0 => return Ok(None),
                MAX_LINE_LEN => return Err(ReadError::TooLong(number)),
                _ if line.trim_ascii().is_empty() => continue,
                _ => {}
            }
            match Record::from_line(line) {
                Ok(record) => return Ok(Some(record)),
                Err(_) if !line.ends_with(b"\n") => self.torn = true,
                Err(error) => return Err(ReadError::Record { line: number, cause: cause(&error) }),
            }
        }
    }
}

/// Without the parser's own line number, which is always 1.
fn cause(error: &serde_json::Error) -> String {
    let error = error.to_string();
    let cause = error.split(" at line ").next().unwrap_or_default();
    crate::text::printable(cause).chars().take(200).collect()
}
