//! Puts the library that this binary carries where the dynamic loader can map it.

use super::leftovers::{self, LIBRARY_PREFIX};
use super::user_folder;
use crate::system::Verbs;
use anyhow::{Context, Result, ensure};
use rustix::fs::{MemfdFlags, SealFlags, StatVfsMountFlags};
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub(crate) static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsoftcm.so"));
static SYSTEM_BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libsoftcm-system.so"));
const HASH: &str = env!("SOFTCM_LIBRARY_HASH");

pub(crate) struct Library {
    path: PathBuf,
    memory: Option<File>,
}

impl Library {
    pub(crate) fn provide(verbs: Verbs) -> Result<Self> {
        let (name, bytes) = match verbs {
            Verbs::Softcm => (format!("{LIBRARY_PREFIX}{HASH}.so"), BYTES),
            Verbs::System => (format!("{LIBRARY_PREFIX}{HASH}-system.so"), SYSTEM_BYTES),
        };
        user_folder::first_usable(|folder| Self::in_folder(folder, &name, bytes)).or_else(
            |refusals| {
                Self::in_memory(&name, bytes)
                    .context("cannot keep the library in memory")
                    .context(refusals)
            },
        )
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the path is good only while this process lives.
    pub(crate) fn dies_with_us(&self) -> bool {
        self.memory.is_some()
    }

    /// Whether `path` is the library of any version of softcm.
    pub(crate) fn is_one(path: &Path) -> bool {
        let target = fs::read_link(path).unwrap_or_else(|_| path.into());
        let name = target.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches("memfd:").starts_with(LIBRARY_PREFIX)
    }

    fn in_folder(runtime_folder: &Path, name: &str, bytes: &[u8]) -> Result<Self> {
        let is_special = |byte| b": $".contains(byte);
        ensure!(
            !runtime_folder.as_os_str().as_bytes().iter().any(is_special),
            "LD_PRELOAD cannot name it"
        );
        let is_noexec =
            rustix::fs::statvfs(runtime_folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
        ensure!(!is_noexec, "it is mounted noexec");

        let path = runtime_folder.join(name);
        leftovers::touch(&path);
        if !fs::metadata(&path).is_ok_and(|found| found.len() == bytes.len() as u64) {
            leftovers::clear(runtime_folder, name);
            let mut file =
                tempfile::Builder::new().prefix(LIBRARY_PREFIX).tempfile_in(runtime_folder)?;
            file.write_all(bytes)?;
            file.as_file().set_permissions(Permissions::from_mode(0o500))?;
            file.persist(&path)?;
        }
        Ok(Self { path, memory: None })
    }

    /// The path names this process's descriptor, since a descendant may close its own copy.
    fn in_memory(name: &str, bytes: &[u8]) -> Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(rustix::fs::memfd_create(name, flags)?);
        file.write_all(bytes)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW)?;
        let process = fs::read_link("/proc/self").context("/proc is not mounted")?;
        let path = Path::new("/proc").join(process).join(format!("fd/{}", file.as_raw_fd()));
        Ok(Self { path, memory: Some(file) })
    }
}
