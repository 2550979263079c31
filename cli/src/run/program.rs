//! Finds out beforehand whether the dynamic loader will let the library into a program.

use object::Endianness;
use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::read::{ReadCache, ReadRef};
use rustix::fs::{Access, Mode, StatVfsMountFlags};
use rustix::process::{getgid, getuid};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// As many scripts as Linux follows, and as much of each as it reads.
const SCRIPT_DEPTH: usize = 5;
const FIRST_LINE: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error(
        "it is statically linked, so softcm cannot enter it and it will find no RDMA device. \
         Link it dynamically. Programs that it starts are not affected"
    )]
    Static,
    #[error(
        "it is setuid or setgid, so the loader keeps softcm out of it and of all that it starts. \
         Run a copy without that bit, or put it first, as in `sudo softcm run -- …`"
    )]
    SetId,
    #[error(
        "it has file capabilities, so the loader keeps softcm out of it and of all that it starts. \
         Run a copy of it: softcm needs no capability"
    )]
    Capabilities,
    #[error(
        "it is built for another architecture than this softcm's ({}). Use a softcm built for \
         the program's",
        std::env::consts::ARCH
    )]
    Architecture,
    #[error("it is built for musl, and softcm's library needs glibc. Build it against glibc")]
    Musl,
}

impl Obstacle {
    /// Otherwise the program runs, only without softcm.
    pub(crate) fn is_fatal(self) -> bool {
        matches!(self, Self::Architecture | Self::Musl)
    }
}

/// The file that `exec` would run for `name`.
pub(crate) fn locate(name: &OsStr) -> Option<PathBuf> {
    let is_runnable =
        |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if name.as_bytes().contains(&b'/') {
        return Some(name.into()).filter(is_runnable);
    }
    let search = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&search).map(|folder| folder.join(name)).find(is_runnable)
}

/// Returns the file at fault, which for a script is its interpreter. What cannot be read or
/// understood is left for `exec` to judge.
pub(super) fn obstacle(name: &OsStr, library: &[u8]) -> Option<(PathBuf, Obstacle)> {
    let mut path = locate(name)?;
    for _ in 0..SCRIPT_DEPTH {
        let Some(interpreter) = script_interpreter(&path) else { break };
        path = interpreter;
    }
    let found = linkage(&path, library).or_else(|| privilege(&path))?;
    Some((path, found))
}

fn script_interpreter(path: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(PathBuf::from(OsStr::from_bytes(word))).filter(|interpreter| interpreter.is_file())
}

fn linkage(path: &Path, library: &[u8]) -> Option<Obstacle> {
    let program = Elf::read(&ReadCache::new(File::open(path).ok()?))?;
    if program.architecture != Elf::read(library)?.architecture {
        return Some(Obstacle::Architecture);
    }
    let is_named = |path: &Path, start| {
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(start))
    };
    match program.loader {
        Some(loader) => is_named(&loader, b"ld-musl").then_some(Obstacle::Musl),
        // The loader can itself be run, and names no loader.
        None => (!is_named(&path.canonicalize().ok()?, b"ld-linux")).then_some(Obstacle::Static),
    }
}

fn privilege(path: &Path) -> Option<Obstacle> {
    let file = path.metadata().ok()?;
    let mode = Mode::from_raw_mode(file.mode());
    let changes_id = mode.contains(Mode::SUID) && file.uid() != getuid().as_raw()
        || mode.contains(Mode::SGID | Mode::XGRP) && file.gid() != getgid().as_raw();
    let has_capabilities = || {
        !getuid().is_root()
            && rustix::fs::getxattr(path, "security.capability", &mut [0; 0]).is_ok()
    };
    let found = if changes_id {
        Obstacle::SetId
    } else {
        has_capabilities().then_some(Obstacle::Capabilities)?
    };
    let is_ignored = rustix::thread::no_new_privs() == Ok(true)
        || rustix::fs::statvfs(path).ok()?.f_flag.contains(StatVfsMountFlags::NOSUID);
    (!is_ignored).then_some(found)
}

struct Elf {
    /// The machine, whether it has 64 bits, and its byte order.
    architecture: (u16, bool, Endianness),
    loader: Option<PathBuf>,
}

impl Elf {
    fn read<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        Self::read_as::<FileHeader64<_>>(data).or_else(|| Self::read_as::<FileHeader32<_>>(data))
    }

    fn read_as<'a, H: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>) -> Option<Self> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let segments = header.program_headers(endian, data).ok()?;
        let loader = segments.iter().find_map(|segment| segment.interpreter(endian, data).ok()?);
        Some(Self {
            architecture: (header.e_machine(endian), header.is_type_64(), endian),
            loader: loader.map(|loader| OsStr::from_bytes(loader).into()),
        })
    }
}
