//! A fabric on disk: a folder, closed to other users, with the registry and a socket for each
//! process.

use rustix::fd::{AsRawFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::net::SocketAddrUnix;
use std::path::{Path, PathBuf};

/// Tells a program, and `softcm` commands that it runs, which fabric they are on.
pub const FABRIC_VARIABLE: &str = "SOFTCM_FABRIC";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The fabric that this process was started on.
    pub fn inherited() -> Option<Self> {
        std::env::var_os(FABRIC_VARIABLE).filter(|path| !path.is_empty()).map(Self::at)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn open(&self) -> Result<OwnedFd> {
        rustix::fs::open(
            &self.0,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
    }

    /// Runs `act` with the address of a socket in the folder, however long the folder's path is.
    pub fn with_named_socket<T>(
        &self,
        name: &str,
        act: impl FnOnce(&SocketAddrUnix) -> Result<T>,
    ) -> Result<T> {
        if let Ok(address) = SocketAddrUnix::new(self.0.join(name)) {
            return act(&address);
        }
        let folder = self.open()?;
        act(&SocketAddrUnix::new(format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()))?)
    }
}
