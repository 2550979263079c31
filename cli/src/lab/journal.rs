//! The two files of records: the journal that programs append to, and the trace that is kept.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{FallocateFlags, FlockOperation, fallocate, flock};
use softcm_lab::trace::{Header, Record};
use softcm_lab_agent::{Session, now};

/// After this many bytes have been read, their space in the file is freed.
const FREE_INTERVAL: u64 = 1 << 20;

/// Follows the journal as it grows.
pub(super) struct Journal {
    pub(super) session: Session,
    file: BufReader<File>,
    line: Vec<u8>,
    consumed: u64,
    freed: u64,
}

impl Journal {
    pub(super) fn of(session: Session) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open(session.journal_path())?;
        Ok(Self { session, file: BufReader::new(file), line: Vec::new(), consumed: 0, freed: 0 })
    }

    /// The next whole record, if one has been written. A line that a dying writer spoilt is skipped.
    pub(super) fn next_record(&mut self) -> io::Result<Option<Record>> {
        loop {
            self.consumed += self.file.read_until(b'\n', &mut self.line)? as u64;
            if !self.line.ends_with(b"\n") {
                return Ok(None);
            }
            let record = Record::from_line(&self.line);
            self.line.clear();
            if self.consumed - self.freed >= FREE_INTERVAL {
                self.freed = self.consumed;
                self.session.note_read(self.consumed);
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                // A file system without holes keeps the journal whole until the run ends.
                let _ = fallocate(self.file.get_ref(), hole, 0, self.freed);
            }
            if let Ok(record) = record {
                return Ok(Some(record));
            }
        }
    }
}

/// Starts a trace or, if another run is writing to `path`, joins that one.
pub(super) fn create_trace(path: &Path) -> io::Result<BufWriter<File>> {
    let mut file = OpenOptions::new().append(true).create(true).open(path)?;
    let is_plain = file.metadata()?.is_file();
    let is_shared = is_plain
        && flock(&file, FlockOperation::NonBlockingLockExclusive)
            == Err(rustix::io::Errno::WOULDBLOCK);
    if !is_shared {
        if is_plain {
            file.set_len(0)?;
        }
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        file.write_all(&Header::new(now(), unix.as_micros() as u64).to_line())?;
    }
    // Where locks are not supported, runs simply cannot share a trace.
    let _ = flock(&file, FlockOperation::LockShared);
    Ok(BufWriter::new(file))
}
