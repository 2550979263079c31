//! The port's counters, which a fabric's processes keep together in one file.
//!
//! Each slot of the registry has a row, so counting is a plain store to a line that nobody else
//! writes. A row outlives its process, and the slot's next owner counts on.

use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::{Errno, Result};
use softcm_fabric::{Folder, MAX_PROCESSES, ProcessId};
use softcm_os::mapping::Mapping;
use softcm_os::shareable::file_size_limit;
use softcm_verbs::PortCounter;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const FILE_NAME: &str = "port-counters";
const ROW_WORDS: usize = 16;
/// In row 0, which is no process's: the last row that has its space in the file.
const LAST_ROW: usize = 0;
const _: () = assert!((PortCounter::QkeyViolations as usize) < ROW_WORDS);

/// A process that cannot have the file, as in a full folder, works on and counts nothing.
pub(crate) struct Counters(Option<Rows>);

struct Rows {
    all: Mapping,
    own: Mapping,
}

impl Rows {
    fn open(folder: &Folder, process: ProcessId) -> Result<Self> {
        let row = process.slot() as usize + 1;
        let size = ((row + 1) * ROW_WORDS * 8) as u64;
        if size > file_size_limit() {
            return Err(Errno::FBIG);
        }
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder.path().join(FILE_NAME), flags, Mode::RUSR | Mode::WUSR)?;
        rustix::io::retry_on_intr(|| {
            rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size)
        })?;
        let all = Mapping::of_file(file, (MAX_PROCESSES as usize + 1) * ROW_WORDS)?;
        all.atomics()[LAST_ROW].fetch_max(row as u64, Release);
        Ok(Self { own: all.starting_at(row * ROW_WORDS), all })
    }
}

impl Counters {
    pub(crate) fn open(folder: &Folder, process: ProcessId) -> Self {
        Self(Rows::open(folder, process).ok())
    }

    #[inline(always)]
    pub(crate) fn count(&mut self, counter: PortCounter) {
        if let Some(word) =
            self.0.as_ref().and_then(|rows| rows.own.atomics().get(counter as usize))
        {
            word.store(word.load(Relaxed).wrapping_add(1), Relaxed);
        }
    }

    fn total(&self, counter: PortCounter) -> u64 {
        let Some(words) = self.0.as_ref().map(|rows| rows.all.atomics()) else { return 0 };
        let rows = words.chunks(ROW_WORDS).skip(1).take(words[LAST_ROW].load(Acquire) as usize);
        rows.fold(0, |sum, row| sum.wrapping_add(row[counter as usize].load(Relaxed)))
    }
}

impl crate::Node {
    /// The sum over every process that the fabric has had.
    pub fn port_counter(&self, counter: PortCounter) -> u64 {
        self.catch_up();
        self.with_engine(|engine| engine.host().counters.total(counter))
    }
}

#[test]
fn counts_add_up_and_outlive_their_processes() {
    let temporary = tempfile::tempdir().unwrap();
    let open = |process| Counters::open(&Folder::at(temporary.path()), ProcessId(process));
    let reader = open(MAX_PROCESSES);
    for process in [1, 900, MAX_PROCESSES + 1] {
        open(process).count(PortCounter::Sends);
    }
    assert_eq!([PortCounter::Sends, PortCounter::Receives].map(|it| reader.total(it)), [3, 0]);
}
