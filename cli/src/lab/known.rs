//! `--known` and `--write-known`, for a run and for a sweep.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use softcm_lab::text::printable;
use softcm_report::known::{KnownFile, MAX_FILE_LEN, Sighting, Signature};

use crate::exit::say;

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[group(id = "known-findings")]
pub(super) struct Flags {
    /// Fail only on the findings, crashes and hangs that FILE does not list
    #[arg(long, value_name = "FILE")]
    known: Option<PathBuf>,

    /// Add every finding, crash and hang to FILE, for --known, and fail on none of them
    #[arg(long, value_name = "FILE")]
    write_known: Option<PathBuf>,
}

/// The bugs that are let pass.
pub(super) struct Baseline {
    /// The file of `--known`, or else that of `--write-known`, as it was at the start.
    listed: (PathBuf, KnownFile),
    /// The file of `--write-known`, and the bugs to record there.
    recording: Option<(PathBuf, Vec<Sighting>)>,
}

impl Flags {
    pub(super) fn are_given(&self) -> bool {
        *self != Self::default()
    }

    /// A file that cannot be read or written is refused now, before anything has run.
    pub(super) fn open(&self) -> Result<Option<Baseline>> {
        let Some(path) = self.known.as_ref().or(self.write_known.as_ref()) else { return Ok(None) };
        self.write_known.as_deref().map(|path| record(path, &[])).transpose()?;
        let listed = open_locked(path, false).and_then(|file| read(&file));
        Ok(Some(Baseline {
            listed: (path.clone(), listed.with_context(|| path.display().to_string())?),
            recording: self.write_known.clone().map(|path| (path, Vec::new())),
        }))
    }
}

impl Baseline {
    pub(super) fn accepts(&mut self, sighting: &Sighting) -> bool {
        let is_listed = self.listed.1.recognise(sighting);
        let Some((_, sightings)) = &mut self.recording else { return is_listed };
        sightings.extend((!sightings.contains(sighting)).then(|| sighting.clone()));
        true
    }

    /// Writes what is new, and reports the entries that matched nothing. Those that `had_a_chance`
    /// denies are only counted.
    pub(super) fn finish(&self, had_a_chance: impl Fn(&Signature) -> bool) -> Result<()> {
        let (path, listed) = &self.listed;
        let (stale, untried): (Vec<_>, Vec<_>) =
            listed.unmatched().partition(|(_, entry)| had_a_chance(entry));
        let name = printable(&path.display().to_string());
        for (line, entry) in stale {
            say(&format!("{name}:{line}: this entry matched nothing: {entry}"));
        }
        if !untried.is_empty() {
            let count = entries(untried.len());
            say(&format!(
                "{name}: {count} matched nothing, and may need a fault that was not tried"
            ));
        }
        if let Some((path, sightings)) = &self.recording {
            let added = entries(record(path, sightings)?);
            say(&printable(&format!("added {added} to {}", path.display())));
        }
        Ok(())
    }
}

fn entries(count: usize) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

/// The lock lets runs that go side by side share a file.
fn open_locked(path: &Path, writes: bool) -> Result<File> {
    let file =
        File::options().read(true).write(writes).create(writes).truncate(false).open(path)?;
    flock(&file, if writes { FlockOperation::LockExclusive } else { FlockOperation::LockShared })?;
    Ok(file)
}

fn read(file: &File) -> Result<KnownFile> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes)?;
    Ok(KnownFile::parse(&bytes)?)
}

/// Returns how many entries were added.
fn record(path: &Path, sightings: &[Sighting]) -> Result<usize> {
    let write = || -> Result<usize> {
        let file = open_locked(path, true)?;
        let (text, added) = read(&file)?.extended(sightings);
        if added > 0 || file.metadata()?.len() == 0 {
            file.write_all_at(text.as_bytes(), 0)?;
            file.set_len(text.len() as u64)?;
        }
        Ok(added)
    };
    write().with_context(|| format!("cannot add to {}", path.display()))
}
