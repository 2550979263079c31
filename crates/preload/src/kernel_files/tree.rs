//! A layout as real files in the fabric's folder.
//!
//! A tree is named after its layout, so a process writes one only if no other has, and nobody sees
//! half of one. A file with a live value is replaced when someone asks for it and it is out of date.
//! Everything here goes straight to the kernel, since the C library's calls lead back to this code.

use super::value::Value;
use super::{Entry, Layout};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use softcm_fabric::Folder;
use softcm_os::shareable::file_size_limit;
use std::hash::BuildHasher;

const MARK: &[u8] = b"/softcm-files-";
const DIGITS: usize = 16;
/// `c/paths.h` knows a stand-in's descriptor by these modes. The fabric's folder keeps other users
/// out, and a process that has given up root can still bring a file up to date.
const FILE_MODE: Mode = Mode::from_raw_mode(0o1444);
const FOLDER_MODE: Mode = Mode::from_raw_mode(0o777);

/// The path that a real one stands for, if it is in a tree. Async-signal-safe.
pub(crate) fn shown_part(real: &[u8]) -> Option<&[u8]> {
    let start = real.windows(MARK.len()).rposition(|window| window == MARK)? + MARK.len();
    let (digits, shown) = real[start..].split_at_checked(DIGITS)?;
    let shown = shown.strip_suffix(b" (deleted)").unwrap_or(shown);
    (digits.iter().all(u8::is_ascii_hexdigit) && shown.starts_with(b"/")).then_some(shown)
}

/// The folder that stands for `/`.
pub(crate) struct Tree(Vec<u8>);

fn write_file(path: &[u8], text: &[u8]) -> Result<()> {
    // Writing past the limit would raise SIGXFSZ.
    if text.len() as u64 > file_size_limit() {
        return Err(Errno::FBIG);
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, FILE_MODE)?;
    rustix::fs::fchmod(&file, FILE_MODE)?;
    if rustix::io::write(file, text)? == text.len() { Ok(()) } else { Err(Errno::NOSPC) }
}

fn make_folder(path: &[u8]) -> Result<()> {
    rustix::fs::mkdir(path, FOLDER_MODE)?;
    rustix::fs::chmod(path, FOLDER_MODE)
}

fn draft_name() -> Result<String> {
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())?;
    Ok(format!(".draft-{:x}", u64::from_ne_bytes(random)))
}

impl Tree {
    pub(crate) fn of(layout: &Layout, fabric: &Folder) -> Result<Self> {
        // Each network namespace has GIDs of its own.
        let network = rustix::fs::stat("/proc/self/ns/net").map_or(0, |status| status.st_ino);
        let digest = rustc_hash::FxBuildHasher.hash_one((layout.digest, network));
        let name = format!("{digest:0DIGITS$x}");
        let tree =
            Self([fabric.path().as_os_str().as_encoded_bytes(), MARK, name.as_bytes()].concat());
        if rustix::fs::stat(&tree.0).is_err() {
            let draft = Self(tree.path(draft_name()?.as_bytes()));
            let made = draft.write(layout).and_then(|()| rustix::fs::rename(&draft.0, &tree.0));
            if let Err(error) = made {
                draft.remove(layout);
                rustix::fs::stat(&tree.0).or(Err(error))?;
            }
        }
        Ok(tree)
    }

    pub(crate) fn path(&self, shown: &[u8]) -> Vec<u8> {
        [&self.0, shown].concat()
    }

    /// Whoever has the file open goes on reading the text that it had.
    pub(crate) fn update(&self, shown: &[u8], text: &[u8]) -> Result<()> {
        let (path, mut old) = (self.path(shown), [0; 128]);
        let file = rustix::fs::open(&path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let length = rustix::io::read(file, &mut old)?;
        if old[..length] == *text {
            return Ok(());
        }
        let draft = self.path(format!("/{}", draft_name()?).as_bytes());
        let replaced = write_file(&draft, text).and_then(|()| rustix::fs::rename(&draft, path));
        if replaced.is_err() {
            let _ = rustix::fs::unlink(draft);
        }
        replaced
    }

    fn write(&self, layout: &Layout) -> Result<()> {
        make_folder(&self.0)?;
        // The hundreds of live files start as one empty file, which is quicker and takes no space.
        let mut empty: Option<Vec<u8>> = None;
        for (shown, entry) in &layout.entries {
            let path = self.path(shown.as_bytes());
            match entry {
                Entry::Folder => make_folder(&path)?,
                Entry::Link(target) => rustix::fs::symlink(target, path)?,
                Entry::Device(_) => rustix::fs::symlink("/dev/null", path)?,
                Entry::File(Value::Fixed(text)) => {
                    write_file(&path, format!("{text}\n").as_bytes())?
                }
                Entry::File(Value::Live(..)) => {
                    if empty.as_ref().is_none_or(|empty| rustix::fs::link(empty, &path).is_err()) {
                        write_file(&path, &[])?;
                        empty = Some(path);
                    }
                }
            }
        }
        Ok(())
    }

    fn remove(&self, layout: &Layout) {
        for (shown, entry) in layout.entries.iter().rev() {
            let flags = if *entry == Entry::Folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            let _ = rustix::fs::unlinkat(CWD, self.path(shown.as_bytes()), flags);
        }
        let _ = rustix::fs::rmdir(&self.0);
    }
}

#[test]
fn a_real_path_gives_back_the_one_that_it_stands_for() {
    let temporary = tempfile::tempdir().unwrap();
    let layout = Layout::new(&softcm_verbs::Card::DEFAULT, Vec::new());
    let tree = Tree::of(&layout, &Folder::at(temporary.path())).unwrap();
    let shown = b"/sys/class/misc/rdma_cm/abi_version";
    assert_eq!(shown_part(&tree.path(shown)), Some(&shown[..]));
    assert_eq!(shown_part(b"/home/softcm-files-of-my-own-making/sys"), None);
    let path = String::from_utf8(tree.path(shown)).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"4\n");
    tree.update(shown, b"55\n").unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"55\n");
}
