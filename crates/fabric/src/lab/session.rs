//! What the processes of one `softcm run` share when it has any of the lab's flags: a folder with
//! the settings, the rules' counters and the journal.

use crate::Folder;
use crate::registry::{MAX_PROCESSES, ProcessId};
use crate::sys::descriptors::Hidden;
use crate::sys::mapping::Mapping;
use crate::sys::range_lock;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use softcm_lab::fault::{Counters, MAX_RULES};
use std::ffi::{CStr, CString};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

/// Names the session's folder.
pub const SESSION_VARIABLE: &str = "SOFTCM_LAB";

const SETTINGS: &str = "settings";
const SHARED: &str = "shared";
const JOURNAL: &str = "journal";

/// How far, in bytes, programs may write ahead of the journal's reader before they wait for it.
const MAX_LEAD: u64 = 4 << 20;

/// Where things are in the shared file, in words.
mod at {
    use super::*;
    pub(super) const WRITTEN: usize = 0;
    pub(super) const READ: usize = 1;
    pub(super) const NEIGHBOUR_CHANGES: usize = 2;
    pub(super) const LOSS: usize = 3;
    pub(super) const INTERNAL_ERRORS: usize = 4;
    pub(super) const COUNTERS: usize = 8;
    pub(super) const MEMBERS: usize = COUNTERS + MAX_RULES * size_of::<Counters>() / 8;
    /// A process's id, and a bit for each rule that applies to it.
    pub(super) const MEMBER_WORDS: usize = 1 + MAX_RULES / 64;
    pub(super) const END: usize = MEMBERS + MAX_PROCESSES as usize * MEMBER_WORDS;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub rules: Vec<String>,
    pub time_scale: u32,
    /// Whether anything is written to the journal.
    pub records: bool,
    /// Whether that includes backtraces, waits and acknowledgements.
    pub checks: bool,
    /// Whether it includes the first occurrences of each fault point.
    pub surveys: bool,
    /// The supervisor's pid namespace.
    pub namespace: u64,
}

pub struct Session {
    pub(super) folder: Folder,
    pub(super) settings: Settings,
    shared: Mapping,
    journal: Hidden,
}

/// The session that this process was started in. The first call reads the environment.
pub fn inherited_session() -> Option<&'static Path> {
    let read = || {
        let folder = PathBuf::from(std::env::var_os(SESSION_VARIABLE)?);
        Some((
            CString::new(folder.join(JOURNAL).into_os_string().into_encoded_bytes()).ok()?,
            folder,
        ))
    };
    INHERITED.get_or_init(read).as_ref().map(|(_, folder)| &**folder)
}

/// The paths of its journal and its folder.
static INHERITED: OnceLock<Option<(CString, PathBuf)>> = OnceLock::new();

/// Async-signal-safe.
pub(super) fn inherited_journal() -> Option<&'static CStr> {
    Some(&INHERITED.get()?.as_ref()?.0)
}

/// Names this process's pid namespace, or is zero without `/proc`. Async-signal-safe.
pub fn pid_namespace() -> u64 {
    rustix::fs::stat(c"/proc/self/ns/pid").map_or(0, |namespace| namespace.st_ino)
}

impl Session {
    /// Fills an empty folder. The caller is the journal's reader for as long as it keeps this.
    pub fn create(folder: &Path, settings: &Settings) -> io::Result<Self> {
        fs::write(folder.join(SHARED), vec![0; at::END * 8])?;
        fs::write(folder.join(JOURNAL), [])?;
        fs::write(folder.join(SETTINGS), serde_json::to_vec(settings)?)?;
        let session = Self::open(folder)?;
        range_lock::try_take(&session.journal, 0)?;
        Ok(session)
    }

    pub(super) fn open(folder: &Path) -> io::Result<Self> {
        let open = |name, flags| {
            rustix::fs::open(folder.join(name), flags | OFlags::CLOEXEC, Mode::empty())
        };
        let shared = open(SHARED, OFlags::RDWR)?;
        if rustix::fs::fstat(&shared)?.st_size as u64 != at::END as u64 * 8 {
            return Err(rustix::io::Errno::PROTO.into());
        }
        Ok(Self {
            folder: Folder::at(folder),
            settings: serde_json::from_slice(&fs::read(folder.join(SETTINGS))?)?,
            shared: Mapping::of_file(shared, at::END)?,
            journal: Hidden::open(|| open(JOURNAL, OFlags::WRONLY | OFlags::APPEND))?,
        })
    }

    pub fn journal_path(&self) -> PathBuf {
        self.folder.path().join(JOURNAL)
    }

    fn word(&self, index: usize) -> &AtomicU64 {
        &self.shared.atomics()[index]
    }

    /// One for each rule, in order.
    pub fn counters(&self) -> &[Counters] {
        let words = &self.shared.atomics()[at::COUNTERS..at::MEMBERS];
        // SAFETY: `Counters` is a C structure of 64-bit atomics, and there is room for this many.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), MAX_RULES) }
    }

    pub(super) fn neighbour_changes(&self) -> &AtomicU64 {
        self.word(at::NEIGHBOUR_CHANGES)
    }

    fn member(&self, process: ProcessId) -> &[AtomicU64] {
        let first = at::MEMBERS + process.slot() as usize * at::MEMBER_WORDS;
        &self.shared.atomics()[first..][..at::MEMBER_WORDS]
    }

    pub(super) fn enrol(&self, process: ProcessId, rules: impl Iterator<Item = usize>) {
        let member = self.member(process);
        member.iter().for_each(|word| word.store(0, Relaxed));
        for rule in rules {
            member[1 + rule / 64].fetch_or(1 << (rule % 64), Relaxed);
        }
        member[0].store(process.0.into(), Release);
    }

    /// Whether `process` is of this run, and the rule with this index applies to it.
    pub(super) fn applies(&self, rule: usize, process: ProcessId) -> bool {
        let member = self.member(process);
        member[0].load(Acquire) == u64::from(process.0)
            && member[1 + rule / 64].load(Relaxed) >> (rule % 64) & 1 == 1
    }

    /// Adds a whole line, and never waits. Async-signal-safe, and no cancellation point.
    pub(super) fn append(&self, line: &[u8]) {
        let written = rustix::io::retry_on_intr(|| rustix::io::write(&self.journal, line));
        self.word(at::WRITTEN).fetch_add(written.unwrap_or(0) as u64, Relaxed);
        self.note_write(written.and_then(|count| {
            if count == line.len() { Ok(()) } else { Err(rustix::io::Errno::NOSPC) }
        }));
    }

    pub(super) fn note_write(&self, outcome: rustix::io::Result<()>) {
        if let Err(errno) = outcome {
            self.word(at::LOSS).store(errno.raw_os_error() as u64, Relaxed);
        }
    }

    pub(super) fn await_reader(&self) {
        let (written, read) = (self.word(at::WRITTEN), self.word(at::READ));
        while written.load(Relaxed).saturating_sub(read.load(Relaxed)) > MAX_LEAD
            && range_lock::is_held(&self.journal, 0)
        {
            super::sleep(Duration::from_millis(1));
        }
    }

    pub(super) fn note_internal_error(&self) {
        self.word(at::INTERNAL_ERRORS).fetch_add(1, Relaxed);
    }

    /// Whether softcm has panicked in any process of the run.
    pub fn has_internal_error(&self) -> bool {
        self.word(at::INTERNAL_ERRORS).load(Relaxed) != 0
    }

    /// Why a record could not be written, if one could not.
    pub fn loss(&self) -> Option<io::Error> {
        let errno = self.word(at::LOSS).load(Relaxed);
        (errno != 0).then(|| io::Error::from_raw_os_error(errno as i32))
    }

    /// The reader has come this many bytes into the journal.
    pub fn note_read(&self, bytes: u64) {
        self.word(at::READ).store(bytes, Relaxed);
    }
}
