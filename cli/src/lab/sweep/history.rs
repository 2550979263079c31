//! The list of the runs that a sweep has finished, from which `--resume` goes on.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, flock};

/// After the format's line comes the sweep's description. Each further line is a run's number, how
/// many microseconds it took and its time scale, with tabs between.
const FILE_NAME: &str = "finished";
const FORMAT: &str = "softcm-sweep 1";

/// How a run was made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Made {
    pub(super) duration: Duration,
    pub(super) time_scale: u32,
}

pub(super) struct History {
    file: File,
    earlier: HashMap<usize, Made>,
}

impl History {
    /// `sweep` is one line with all that decides which runs are made and how.
    pub(super) fn open(folder: &Path, sweep: &str, resumes: bool) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let open = File::options().read(true).append(true).create(true).open(&path);
        let mut file = open.with_context(|| format!("cannot write {}", path.display()))?;
        let is_taken = flock(&file, FlockOperation::NonBlockingLockExclusive)
            == Err(rustix::io::Errno::WOULDBLOCK);
        ensure!(!is_taken, "another sweep is writing to {}", folder.display());
        let resume = || -> Result<_> {
            let text = if resumes { io::read_to_string(&file)? } else { String::new() };
            // A sweep that was killed may have left half a line.
            let whole = &text[..text.rfind('\n').map_or(0, |at| at + 1)];
            let earlier = parse(whole, sweep)?;
            file.set_len(if earlier.is_empty() { 0 } else { whole.len() as u64 })?;
            Ok(earlier)
        };
        let earlier = resume().with_context(|| format!("cannot resume from {}", path.display()))?;
        if earlier.is_empty() {
            writeln!(file, "{FORMAT}\n{sweep}")?;
        }
        Ok(Self { file, earlier })
    }

    /// An earlier sweep's run, if it was finished.
    pub(super) fn earlier(&self, number: usize) -> Option<Made> {
        self.earlier.get(&number).copied()
    }

    pub(super) fn add(&self, number: usize, made: Made) -> io::Result<()> {
        (&self.file).write_all(
            format!("{number}\t{}\t{}\n", made.duration.as_micros(), made.time_scale).as_bytes(),
        )
    }

    pub(super) fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }
}

fn parse(text: &str, sweep: &str) -> Result<HashMap<usize, Made>> {
    let mut lines = text.lines();
    match (lines.next(), lines.next()) {
        (None, _) | (Some(FORMAT), None) => {}
        (Some(FORMAT), Some(earlier)) => {
            ensure!(earlier == sweep, "its runs are those of another sweep: {earlier}");
        }
        _ => bail!("it does not start with '{FORMAT}'"),
    }
    let run = |line: &str| {
        let [number, micros, scale] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
        let duration = Duration::from_micros(micros.parse().ok()?);
        Some((number.parse().ok()?, Made { duration, time_scale: scale.parse().ok()? }))
    };
    (3..)
        .zip(lines)
        .map(|(at, line)| run(line).with_context(|| format!("line {at} is no run")))
        .collect()
}

#[test]
fn version_1_is_read() {
    let sample = "softcm-sweep 1\n--check -- pair\n0\t1500\t50\n7\t2000000\t10\n";
    let made = |micros, time_scale| Made { duration: Duration::from_micros(micros), time_scale };
    let runs = [(0, made(1500, 50)), (7, made(2_000_000, 10))];
    assert_eq!(parse(sample, "--check -- pair").unwrap(), runs.into());
    assert!(parse(sample, "--check -- other").is_err());
    assert!(parse(&sample.replace("sweep 1", "sweep 2"), "--check -- pair").is_err());
}
