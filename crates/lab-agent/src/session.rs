//! What the processes of one `softcm run` share when it has any of the lab's flags: a folder with
//! the settings, the rules and their counters, and the journal.

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};
use softcm_abi::{WcStatus, ibv_wc};
use softcm_fabric::Folder;
use softcm_fabric::{MAX_PROCESSES, ProcessId};
use softcm_lab::cluster::{HostNumber, Plan};
use softcm_lab::fault::{Counters, MAX_RULES_ADDED, Rule};
use softcm_os::descriptors::Hidden;
use softcm_os::mapping::Mapping;
use softcm_os::range_lock;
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

/// For all of a run's rules together.
const RULE_TEXT_BYTES: usize = 256 << 10;

/// Troubles beyond these are reported, but not counted.
const TROUBLE_COUNTERS: usize = 2048;

/// Where things are in the shared file, in words.
mod at {
    use super::*;
    pub(crate) const WRITTEN: usize = 0;
    pub(crate) const READ: usize = 1;
    pub(crate) const NEIGHBOUR_CHANGES: usize = 2;
    pub(crate) const LOSS: usize = 3;
    pub(crate) const INTERNAL_ERRORS: usize = 4;
    pub(crate) const RULE_EPOCH: usize = 5;
    pub(crate) const HAS_COMPLETED_WORK: usize = 6;
    pub(crate) const SURVEY_BEGUN: usize = 7;
    pub(crate) const COUNTERS: usize = 8;
    pub(crate) const RULE_ENDS: usize = COUNTERS + MAX_RULES_ADDED * size_of::<Counters>() / 8;
    /// The rules' texts, each padded with spaces to whole words. `RULE_ENDS` says where each ends.
    pub(crate) const RULE_TEXTS: usize = RULE_ENDS + MAX_RULES_ADDED;
    pub(crate) const RULE_TEXTS_END: usize = RULE_TEXTS + RULE_TEXT_BYTES / 8;
    /// How many counters of recurring troubles have been given out, and then those counters.
    pub(crate) const TROUBLES: usize = RULE_TEXTS_END;
    /// For each host, a member for each of its processes, and a last one for all of them together.
    pub(crate) const MEMBERS: usize = TROUBLES + 1 + TROUBLE_COUNTERS;
    /// A process's id, and a bit for each rule that applies to it.
    pub(crate) const MEMBER_WORDS: usize = 1 + MAX_RULES_ADDED / 64;
    pub(crate) const HOST_WORDS: usize = (MAX_PROCESSES as usize + 1) * MEMBER_WORDS;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub time_scale: u32,
    /// Whether anything is written to the journal.
    pub records: bool,
    /// Whether that includes backtraces, waits and acknowledgements.
    pub checks: bool,
    /// Whether each use of registered memory is checked too.
    pub watches_memory: bool,
    /// Whether it includes the first occurrences of each fault point.
    pub surveys: bool,
    /// The mark from which those are counted.
    pub survey_after: Option<String>,
    /// How many of the first rules are a sweep's, which the test that is swept cannot see.
    pub sweep_rules: usize,
    /// Whether the run has `--lab`, and so is likely to be given rules while it goes on.
    pub expects_rules: bool,
    /// The supervisor's pid namespace.
    pub namespace: u64,
    pub cluster: Option<Plan>,
}

impl Settings {
    fn shared_words(&self) -> usize {
        at::MEMBERS + self.cluster.as_ref().map_or(1, |plan| plan.all().count()) * at::HOST_WORDS
    }
}

/// Whom a rule may apply to. Outside a cluster, the only host is the head.
#[derive(Clone, Copy)]
pub(crate) enum Member {
    Process(HostNumber, ProcessId),
    /// Any process of the host.
    Host(HostNumber),
}

pub struct Session {
    pub(crate) folder: Folder,
    pub(crate) settings: Settings,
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
pub(crate) fn inherited_journal() -> Option<&'static CStr> {
    Some(&INHERITED.get()?.as_ref()?.0)
}

/// Names this process's pid namespace, or is zero without `/proc`. Async-signal-safe.
pub fn pid_namespace() -> u64 {
    rustix::fs::stat(c"/proc/self/ns/pid").map_or(0, |namespace| namespace.st_ino)
}

impl Session {
    /// Fills an empty folder. The caller is the journal's reader for as long as it keeps this.
    pub fn create(folder: &Path, settings: &Settings) -> io::Result<Self> {
        // Most members of a cluster's other hosts are never used, so they take space only when they are.
        fs::write(folder.join(SHARED), vec![0; (at::MEMBERS + at::HOST_WORDS) * 8])?;
        fs::File::options()
            .write(true)
            .open(folder.join(SHARED))?
            .set_len(settings.shared_words() as u64 * 8)?;
        fs::write(folder.join(JOURNAL), [])?;
        fs::write(folder.join(SETTINGS), serde_json::to_vec(settings)?)?;
        let session = Self::open(folder)?;
        range_lock::try_take(&session.journal, 0)?;
        Ok(session)
    }

    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        let folder = Folder::at(folder);
        let open = |name, flags| folder.open_file(name, flags);
        let settings = io::read_to_string(fs::File::from(open(SETTINGS, OFlags::RDONLY)?))?;
        let settings: Settings = serde_json::from_str(&settings)?;
        let (shared, words) = (open(SHARED, OFlags::RDWR)?, settings.shared_words());
        if rustix::fs::fstat(&shared)?.st_size as u64 != words as u64 * 8 {
            return Err(rustix::io::Errno::PROTO.into());
        }
        Ok(Self {
            settings,
            shared: Mapping::of_file(shared, words)?,
            journal: Hidden::open(|| open(JOURNAL, OFlags::WRONLY | OFlags::APPEND))?,
            folder,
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
        let words = &self.shared.atomics()[at::COUNTERS..at::RULE_ENDS];
        // SAFETY: `Counters` is a C structure of 64-bit atomics, and there is room for this many.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), MAX_RULES_ADDED) }
    }

    pub(crate) fn neighbour_changes(&self) -> &AtomicU64 {
        self.word(at::NEIGHBOUR_CHANGES)
    }

    /// Notes that work has succeeded, if it has.
    #[inline]
    pub(crate) fn note_completion(&self, completion: &ibv_wc) {
        // Reading first leaves the cache line shared.
        if !self.has_completed_work() && completion.status == WcStatus::Success as u32 {
            self.word(at::HAS_COMPLETED_WORK).store(1, Relaxed);
        }
    }

    /// Whether any process of the run has had a successful completion.
    #[inline]
    pub fn has_completed_work(&self) -> bool {
        self.word(at::HAS_COMPLETED_WORK).load(Relaxed) != 0
    }

    pub(crate) fn begin_survey(&self) {
        self.word(at::SURVEY_BEGUN).store(1, Relaxed);
    }

    pub(crate) fn is_surveying(&self) -> bool {
        let Settings { surveys, survey_after, .. } = &self.settings;
        *surveys && (survey_after.is_none() || self.word(at::SURVEY_BEGUN).load(Relaxed) != 0)
    }

    /// Whether the run's supervisor is alive. Only another process can tell.
    pub(crate) fn has_reader(&self) -> bool {
        range_lock::is_held(&self.journal, 0)
    }

    /// Every rule that the run has been given, in order.
    pub fn rules(&self) -> impl Iterator<Item = (Rule, &Counters)> {
        let rule = |position| Some((self.rule(position)?, &self.counters()[position]));
        (0..self.rule_epoch()).filter_map(rule)
    }

    /// The member's words, and what the first must be. `None` for a host that the run lacks.
    fn member(&self, member: Member) -> Option<(&[AtomicU64], u64)> {
        let (host, slot, id) = match member {
            Member::Process(host, process) => (host, process.slot(), process.0),
            Member::Host(host) => (host, MAX_PROCESSES, 0),
        };
        let first = at::MEMBERS + host.index() * at::HOST_WORDS + slot as usize * at::MEMBER_WORDS;
        Some((self.shared.atomics().get(first..first + at::MEMBER_WORDS)?, id.into()))
    }

    /// How many rules have been added. The count only grows, and a rule never changes.
    #[inline]
    pub(crate) fn rule_epoch(&self) -> usize {
        (self.word(at::RULE_EPOCH).load(Acquire) as usize).min(MAX_RULES_ADDED)
    }

    /// Where the text of the rule at `position` starts, in words from the first.
    fn rule_start(&self, position: usize) -> usize {
        position
            .checked_sub(1)
            .map_or(0, |before| self.word(at::RULE_ENDS + before).load(Relaxed) as usize)
    }

    /// Processes take it in at their next fault point. Only one caller at a time may add rules.
    pub fn add_rule(&self, rule: &Rule) -> io::Result<()> {
        let (position, mut text) = (self.rule_epoch(), rule.to_string().into_bytes());
        text.resize(text.len().next_multiple_of(8), b' ');
        let (start, chunks) = (self.rule_start(position), text.as_chunks().0);
        let room = self.shared.atomics()[..at::RULE_TEXTS_END]
            .get(at::RULE_TEXTS + start..at::RULE_TEXTS + start + chunks.len());
        let too_many = || {
            io::Error::other(format!(
                "a run has at most {MAX_RULES_ADDED} rules, of {RULE_TEXT_BYTES} bytes in all"
            ))
        };
        for (word, chunk) in
            room.filter(|_| position < MAX_RULES_ADDED).ok_or_else(too_many)?.iter().zip(chunks)
        {
            word.store(u64::from_ne_bytes(*chunk), Relaxed);
        }
        self.word(at::RULE_ENDS + position).store((start + chunks.len()) as u64, Relaxed);
        self.word(at::RULE_EPOCH).store(position as u64 + 1, Release);
        Ok(())
    }

    pub(crate) fn rule(&self, position: usize) -> Option<Rule> {
        let words = self.shared.atomics()[at::RULE_TEXTS..]
            .get(self.rule_start(position)..self.rule_start(position + 1))?;
        let text = words.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).collect();
        String::from_utf8(text).ok()?.trim_end().parse().ok()
    }

    /// Notes that the rule at `position` applies to `member`.
    pub(crate) fn enrol(&self, member: Member, position: usize) {
        let Some((words, id)) = self.member(member) else { return };
        if words[0].load(Relaxed) != id {
            words.iter().for_each(|word| word.store(0, Relaxed));
        }
        words[1 + position / 64].fetch_or(1 << (position % 64), Relaxed);
        words[0].store(id, Release);
    }

    /// Whether `member` is of this run, and the rule with this index applies to it.
    pub(crate) fn applies(&self, rule: usize, member: Member) -> bool {
        self.member(member).is_some_and(|(words, id)| {
            words[0].load(Acquire) == id
                && words[1 + rule / 64].load(Relaxed) >> (rule % 64) & 1 == 1
        })
    }

    /// Adds a whole line, and never waits. Async-signal-safe, and no cancellation point.
    pub(crate) fn append(&self, line: &[u8]) {
        let written = rustix::io::retry_on_intr(|| rustix::io::write(&self.journal, line));
        self.word(at::WRITTEN).fetch_add(written.unwrap_or(0) as u64, Relaxed);
        self.note_write(written.and_then(|count| {
            if count == line.len() { Ok(()) } else { Err(rustix::io::Errno::NOSPC) }
        }));
    }

    pub(crate) fn note_write(&self, outcome: rustix::io::Result<()>) {
        if let Err(errno) = outcome {
            self.word(at::LOSS).store(errno.raw_os_error() as u64, Relaxed);
        }
    }

    pub(crate) fn await_reader(&self) {
        let (written, read) = (self.word(at::WRITTEN), self.word(at::READ));
        while written.load(Relaxed).saturating_sub(read.load(Relaxed)) > MAX_LEAD
            && self.has_reader()
        {
            crate::sleep(Duration::from_millis(1));
        }
    }

    pub(crate) fn new_counter(&self) -> Option<u32> {
        let counter = self.word(at::TROUBLES).fetch_add(1, Relaxed);
        (counter < TROUBLE_COUNTERS as u64).then_some(counter as u32)
    }

    fn trouble_counter(&self, counter: u32) -> &AtomicU64 {
        self.word(at::TROUBLES + 1 + counter as usize % TROUBLE_COUNTERS)
    }

    pub(crate) fn add_to_counter(&self, counter: u32) {
        self.trouble_counter(counter).fetch_add(1, Relaxed);
    }

    /// How often the trouble that has this counter has happened.
    pub fn counted(&self, counter: u32) -> u64 {
        self.trouble_counter(counter).load(Relaxed)
    }

    pub(crate) fn note_internal_error(&self) {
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

#[test]
fn a_process_sees_rules_that_are_added_after_it_has_opened_the_session() {
    let folder = tempfile::tempdir().unwrap();
    let supervisor = Session::create(folder.path(), &Settings::default()).unwrap();
    let process = Session::open(folder.path()).unwrap();
    for (position, text) in
        ["drop:RTU", "fail=ENOMEM:ibv_reg_mr@2 in server -x"].into_iter().enumerate()
    {
        assert_eq!(process.rule_epoch(), position);
        supervisor.add_rule(&text.parse().unwrap()).unwrap();
        assert_eq!(process.rule(position), text.parse().ok());
    }
}
