//! How `softcm` ends, and what it says.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Status(u8),
    Signal(i32),
}

/// The command of a run could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}")]
pub(crate) struct CannotStart {
    pub(crate) program: std::ffi::OsString,
    pub(crate) source: io::Error,
}

impl Exit {
    pub(crate) const SUCCESS: Self = Self::Status(0);
    /// EX_SOFTWARE.
    pub(crate) const FINDING: Self = Self::Status(70);
    // These three are as `env` has them.
    pub(crate) const OWN_FAILURE: Self = Self::Status(125);
    const NOT_RUNNABLE: Self = Self::Status(126);
    const NOT_FOUND: Self = Self::Status(127);

    /// Prints the help, the version or what is wrong with the arguments.
    pub(crate) fn after_usage(usage: &clap::Error) -> Self {
        let _ = usage.print();
        if usage.use_stderr() { Self::OWN_FAILURE } else { Self::SUCCESS }
    }

    /// Prints `error`.
    pub(crate) fn after_error(error: &anyhow::Error) -> Self {
        say(&format!("{error:#}"));
        match error.downcast_ref::<CannotStart>().map(|error| error.source.kind()) {
            Some(io::ErrorKind::NotFound) => Self::NOT_FOUND,
            Some(_) => Self::NOT_RUNNABLE,
            None => Self::OWN_FAILURE,
        }
    }

    /// Runs no destructor.
    pub(crate) fn now(self) -> ! {
        match self {
            Self::Status(status) => std::process::exit(status.into()),
            Self::Signal(signal) => softcm_os::launch::die_of(signal),
        }
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Status(status.code().unwrap_or(0) as u8), Self::Signal)
    }
}

/// Writes a line to standard error at once, so that a program's output does not cut into it.
pub(crate) fn say(text: &str) {
    // With standard error closed, the exit status still tells.
    let _ = io::stderr().write_all(format!("softcm: {text}\n").as_bytes());
}

/// Writes to standard output. A reader that has seen enough, like `head`, is no error.
pub(crate) fn print(bytes: &[u8]) -> anyhow::Result<()> {
    print_with(|output| output.write_all(bytes))
}

pub(crate) fn print_with(
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    match write(&mut output).and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}
