//! A fabric on disk: a folder, closed to other users, with the registry and a socket for each
//! process.
//!
//! A process that gives up root or enters a `chroot` can no longer get there by path. So it first
//! [holds](Folder::hold) a descriptor of an inner folder, which has the processes' sockets and links
//! to the files. That one is open to all, but only a descriptor leads past the closed one around it.

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::net::SocketAddrUnix;
use softcm_os::descriptors::Hidden;
use softcm_os::working_folder;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Tells a program, and `softcm` commands that it runs, which fabric they are on.
pub const FABRIC_VARIABLE: &str = "SOFTCM_FABRIC";

const INNER: &str = "inner";
const FOR_ALL: Mode = Mode::from_raw_mode(0o777);
const FILE_FOR_ALL: Mode = Mode::from_raw_mode(0o666);
const AS_FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A process has a fabric's folder, and perhaps a lab's.
static HELD: [OnceLock<Held>; 2] = [const { OnceLock::new() }; 2];

struct Held {
    folder: PathBuf,
    inner: Hidden,
    inner_path: PathBuf,
}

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

    /// Once the folder is out of reach, this names the inner one by way of `/proc`.
    pub fn path(&self) -> &Path {
        self.only_way_in().map_or(&self.0, |held| &held.inner_path)
    }

    pub fn open(&self) -> Result<OwnedFd> {
        self.open_file(".", AS_FOLDER)
    }

    /// Opens a file that exists. Unlike [`path`](Self::path), this never needs `/proc`.
    pub fn open_file(&self, name: &str, flags: OFlags) -> Result<OwnedFd> {
        let flags = flags | OFlags::CLOEXEC;
        match self.only_way_in() {
            Some(held) => fs::openat(&held.inner, name, flags | OFlags::NOFOLLOW, Mode::empty()),
            None => fs::open(self.0.join(name), flags, Mode::empty()),
        }
    }

    /// Runs `act` with the address of a socket in the folder, however long the folder's path is.
    pub fn with_named_socket<T>(
        &self,
        name: &str,
        act: impl FnOnce(&SocketAddrUnix) -> Result<T>,
    ) -> Result<T> {
        match self.only_way_in() {
            Some(held) => with_address_in(held.inner.as_fd(), name, act),
            None => with_address_at(&self.0, name, act),
        }
    }

    /// Connects to a socket that [`bind_inner`](Self::bind_inner) has named.
    pub(crate) fn connect_inner(&self, socket: impl AsFd, name: &str) -> Result<()> {
        let connect = |address: &_| rustix::net::connect(socket, address);
        match self.only_way_in() {
            Some(held) => with_address_in(held.inner.as_fd(), name, connect),
            None => with_address_at(&self.0.join(INNER), name, connect),
        }
    }

    /// Names a socket in the inner folder, in place of any other. Whatever the program's umask,
    /// whoever gets as far as that folder may connect.
    pub(crate) fn bind_inner(&self, socket: impl AsFd, name: &str) -> Result<()> {
        let bind = |address: &_| rustix::net::bind(socket, address);
        if let Some(held) = self.only_way_in() {
            let _ = fs::unlinkat(&held.inner, name, AtFlags::empty());
            with_address_in(held.inner.as_fd(), name, bind)?;
            return open_socket_to_all(held.inner.as_fd(), name);
        }
        // It is made outside, where no other user can swap it for a link before its mode is set.
        let (inner, draft) = (self.make_inner()?, self.0.join(name));
        let _ = fs::unlink(&draft);
        with_address_at(&self.0, name, bind)?;
        fs::chmod(&draft, FOR_ALL)?;
        fs::rename(&draft, inner.join(name))
    }

    fn make_inner(&self) -> Result<PathBuf> {
        let inner = self.0.join(INNER);
        match fs::mkdir(&inner, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno),
        }
        // The umask may have taken the owner's rights.
        if !Mode::from_raw_mode(fs::stat(&inner)?.st_mode).contains(Mode::RWXU) {
            fs::chmod(&inner, Mode::RWXU)?;
        }
        Ok(inner)
    }

    /// Keeps the folder usable by this process and its forks, whatever becomes of their user and
    /// their root. Fails with EPERM if that would let other users in. One thread at a time may call.
    pub fn hold(&self) -> Result<()> {
        if self.held().is_some() {
            return Ok(());
        }
        if !is_closed(&self.0) && !is_closed(&self.0.join("..")) {
            return Err(Errno::PERM);
        }
        let (outer, inner) = (self.open()?, self.make_inner()?);
        let inner = Hidden::open_for_forks_too(|| fs::open(inner, AS_FOLDER, Mode::empty()))?;
        fs::fchmod(&inner, FOR_ALL)?;
        for entry in fs::Dir::read_from(&outer)? {
            // An entry may go at any moment.
            let _ = link_inside(outer.as_fd(), inner.as_fd(), entry?.file_name());
        }
        let held = Held { folder: self.0.clone(), inner_path: path_of(inner.as_fd()), inner };
        let place = HELD.iter().find(|place| place.get().is_none()).ok_or(Errno::MFILE)?;
        place.set(held).or(Err(Errno::BUSY))
    }

    fn held(&self) -> Option<&'static Held> {
        HELD.iter().filter_map(OnceLock::get).find(|held| held.folder == self.0)
    }

    /// What is held, if the path no longer leads there. A process can get its rights back.
    fn only_way_in(&self) -> Option<&'static Held> {
        self.held().filter(|held| !is_same(fs::stat(self.0.join(INNER)), fs::fstat(&held.inner)))
    }
}

fn is_closed(folder: &Path) -> bool {
    fs::stat(folder).is_ok_and(|found| {
        found.st_uid == rustix::process::geteuid().as_raw() && found.st_mode & 0o077 == 0
    })
}

fn is_same(one: Result<Stat>, other: Result<Stat>) -> bool {
    let identity = |found: Result<Stat>| found.ok().map(|found| (found.st_dev, found.st_ino));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn path_of(descriptor: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

/// Gives a file or a socket a second name in the inner folder.
fn link_inside(outer: BorrowedFd<'_>, inner: BorrowedFd<'_>, name: &std::ffi::CStr) -> Result<()> {
    let found = fs::statat(outer, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let kind = FileType::from_raw_mode(found.st_mode);
    // A process's socket is here only as a draft, which its owner is about to move inside.
    let is_draft = name.to_bytes().starts_with(crate::link::SOCKET_PREFIX.as_bytes());
    if !matches!(kind, FileType::RegularFile | FileType::Socket) || is_draft {
        return Ok(());
    }
    fs::chmodat(outer, name, FILE_FOR_ALL, AtFlags::empty())?;
    if fs::linkat(outer, name, inner, name, AtFlags::empty()) == Err(Errno::EXIST)
        && !is_same(Ok(found), fs::statat(inner, name, AtFlags::SYMLINK_NOFOLLOW))
    {
        fs::unlinkat(inner, name, AtFlags::empty())?;
        fs::linkat(outer, name, inner, name, AtFlags::empty())?;
    }
    Ok(())
}

/// Follows no link, since processes of other users may write to the folder.
fn open_socket_to_all(folder: BorrowedFd<'_>, name: &str) -> Result<()> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let socket = fs::openat(folder, name, flags, Mode::empty())?;
    let mode = fs::fstat(&socket)?.st_mode;
    match FileType::from_raw_mode(mode) {
        // Without `/proc` it was bound with no umask.
        FileType::Socket if Mode::from_raw_mode(mode).contains(FOR_ALL) => Ok(()),
        FileType::Socket => fs::chmod(path_of(socket.as_fd()), FOR_ALL),
        _ => Err(Errno::NOTSOCK),
    }
}

fn with_address_at<T>(
    folder: &Path,
    name: &str,
    act: impl FnOnce(&SocketAddrUnix) -> Result<T>,
) -> Result<T> {
    match SocketAddrUnix::new(folder.join(name)) {
        Ok(address) => act(&address),
        Err(_) => with_address_in(fs::open(folder, AS_FOLDER, Mode::empty())?.as_fd(), name, act),
    }
}

fn with_address_in<T>(
    folder: BorrowedFd<'_>,
    name: &str,
    act: impl FnOnce(&SocketAddrUnix) -> Result<T>,
) -> Result<T> {
    let path = path_of(folder);
    if is_same(fs::stat(&path), fs::fstat(folder)) {
        act(&SocketAddrUnix::new(path.join(name))?)
    } else {
        working_folder::within(folder, || act(&SocketAddrUnix::new(name)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::net::{AddressFamily, SocketType};

    fn socket() -> OwnedFd {
        rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None).unwrap()
    }

    fn folder_with_modes(name: &str, around: u32, own: u32) -> (PathBuf, Folder) {
        let root = std::env::temp_dir().join(format!("softcm-{name}-{}", std::process::id()));
        std::fs::create_dir_all(root.join("fabric")).unwrap();
        fs::chmod(&root, Mode::from_raw_mode(around)).unwrap();
        fs::chmod(root.join("fabric"), Mode::from_raw_mode(own)).unwrap();
        (root.clone(), Folder::at(root.join("fabric")))
    }

    #[test]
    fn a_held_folder_works_when_its_path_is_gone_and_stays_closed() {
        let (root, folder) = folder_with_modes("held", 0o755, 0o700);
        std::fs::write(folder.path().join("registry"), "shared").unwrap();
        folder.hold().unwrap();
        std::fs::rename(root.join("fabric"), root.join("moved")).unwrap();

        let file = std::fs::File::from(folder.open_file("registry", OFlags::RDWR).unwrap());
        assert_eq!(std::io::read_to_string(file).unwrap(), "shared");
        let listener = socket();
        folder.bind_inner(&listener, "process-1").unwrap();
        rustix::net::listen(&listener, 2).unwrap();
        assert_eq!(folder.connect_inner(socket(), "process-1"), Ok(()));
        assert_eq!(Folder::at(root.join("moved")).connect_inner(socket(), "process-1"), Ok(()));
        assert!(is_closed(&root.join("moved")));
        std::fs::remove_dir_all(root).unwrap();
    }

    #[test]
    fn a_folder_that_others_can_enter_is_not_opened_further() {
        let (root, folder) = folder_with_modes("open", 0o755, 0o755);
        assert_eq!(folder.hold(), Err(Errno::PERM));
        std::fs::remove_dir_all(root).unwrap();
    }
}
