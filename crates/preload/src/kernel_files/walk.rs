//! Follows a path as the kernel would if the stand-ins were among the host's files.

use super::{Entry, Layout, ROOTS, is_within, shown_part};
use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use std::sync::Arc;

const MOST_LINKS: u32 = 40;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum End {
    /// The path never meets a stand-in, so the kernel can follow it as it is.
    Untouched,
    /// It passes through the stand-ins, and leads to this path of the host's.
    Host(Vec<u8>),
    /// Without an entry, all but the last name was found.
    Ours(Vec<u8>, Option<Entry>),
}

fn contains(text: &[u8], part: &str) -> bool {
    text.windows(part.len()).any(|window| window == part.as_bytes())
}

/// Whether a path has a root's name in it. Async-signal-safe, as are the next two.
pub(crate) fn names_a_root(path: &[u8]) -> bool {
    path.split(|byte| *byte == b'/').any(|name| {
        matches!(name, b"infiniband" | b"infiniband_verbs" | b"rdma_cm" | b"rdma_ucm" | b"softcm")
    })
}

/// Whether an absolute path starts in a folder that has roots beneath it, or may turn back to one.
pub(crate) fn is_near_roots(path: &[u8]) -> bool {
    let mut names = path.split(|byte| *byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    matches!(names.next(), None | Some(b"sys" | b"dev" | b"proc" | b".."))
        || names.any(|name| matches!(name, b"sys" | b"dev" | b"proc")) && contains(path, "/../")
}

/// Whether it may go by one of the links to a process's open files and working directory.
pub(crate) fn may_use_descriptor(path: &[u8]) -> bool {
    contains(path, "/fd/") || contains(path, "/cwd")
}

/// What the walk needs to know of one of the host's files.
fn on_host(path: &[u8]) -> Result<Entry> {
    let status = rustix::fs::lstat(path)?;
    Ok(match FileType::from_raw_mode(status.st_mode) {
        FileType::Directory => Entry::Folder,
        FileType::Symlink => {
            let target = rustix::fs::readlink(path, Vec::new())?;
            let target = shown_part(target.as_bytes()).unwrap_or(target.as_bytes());
            Entry::Link(str::from_utf8(target).or(Err(Errno::NOENT))?.into())
        }
        _ => Entry::Device(status.st_rdev),
    })
}

/// `path` is absolute. `layout` is called only when a stand-in is reached.
pub(crate) fn walk(
    path: &[u8],
    follows_last: bool,
    mut layout: impl FnMut() -> Result<Arc<Layout>>,
) -> Result<End> {
    let (mut here, mut rest) = (Vec::new(), path.to_vec());
    let (mut entry, mut links, mut ours) = (Some(Entry::Folder), 0, None);
    let is_ours = |path: &[u8]| ROOTS.iter().any(|root| is_within(path, root.as_bytes()));
    let go_up = |path: &mut Vec<u8>| {
        path.truncate(path.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
    };
    // What is left is empty, or starts with a slash.
    while !rest.is_empty() {
        let end = rest[1..].iter().position(|byte| *byte == b'/').map_or(rest.len(), |at| at + 1);
        let step: Vec<_> = rest.drain(..end).collect();
        match (&entry, &step[1..]) {
            (Some(Entry::Folder), b"" | b".") | (None, b"") => continue,
            (Some(Entry::Folder), b"..") => {
                go_up(&mut here);
                continue;
            }
            (Some(Entry::Folder), _) => here.extend(&step),
            _ if ours.is_none() => return Ok(End::Untouched),
            (Some(_), _) => return Err(Errno::NOTDIR),
            (None, _) => return Err(Errno::NOENT),
        }
        entry = if is_ours(&here) {
            let known = ours.take().map_or_else(&mut layout, Ok)?;
            ours.insert(known).get(&here).cloned()
        } else if ROOTS.iter().any(|root| is_within(root.as_bytes(), &here)) {
            // The way to a root is there even if the host lacks it.
            Some(Entry::Folder)
        } else {
            on_host(&here).ok()
        };
        if let Some(Entry::Link(target)) = &entry
            && (follows_last || !rest.is_empty())
        {
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::LOOP);
            }
            if target.starts_with('/') {
                here.clear()
            } else {
                go_up(&mut here)
            }
            rest = [b"/", target.as_bytes(), &rest].concat();
            entry = Some(Entry::Folder);
        }
    }
    Ok(match ours {
        None => End::Untouched,
        Some(_) if is_ours(&here) => End::Ours(here, entry),
        Some(_) if here.is_empty() => End::Host(b"/".into()),
        Some(_) => End::Host(here),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(path: &str, follows_last: bool) -> Result<End> {
        let layout = || Ok(Arc::new(Layout::new(&softcm_verbs::Card::DEFAULT, Vec::new())));
        walk(path.as_bytes(), follows_last, layout)
    }

    #[test]
    fn dots_go_up_from_where_a_link_leads() {
        let node = End::Ours(b"/sys/devices/virtual/misc/rdma_cm".into(), Some(Entry::Folder));
        assert_eq!(follow("//sys/./class/misc//rdma_cm/", false), Ok(node));
        let above = End::Host(b"/sys/devices/virtual/misc".into());
        assert_eq!(follow("/sys/class/misc/rdma_cm/..", true), Ok(above));
        assert_eq!(follow("/dev/infiniband/../../..", true), Ok(End::Host(b"/".into())));
        let link = follow("/sys/class/misc/rdma_cm", false);
        assert!(matches!(link, Ok(End::Ours(_, Some(Entry::Link(_))))));
    }

    #[test]
    fn only_the_last_name_may_be_missing() {
        let missing = End::Ours(b"/dev/infiniband/absent".into(), None);
        assert_eq!(follow("/dev/infiniband/absent", true), Ok(missing));
        assert_eq!(follow("/dev/infiniband/absent/..", true), Err(Errno::NOENT));
        assert_eq!(follow("/dev/infiniband/rdma_cm/", true), Err(Errno::NOTDIR));
    }

    #[test]
    fn other_paths_need_no_fabric() {
        for path in ["/dev/null", "/dev/null/infiniband", "/sys/class/infiniband_mad", "/"] {
            assert_eq!(walk(path.as_bytes(), true, || Err(Errno::NOSYS)), Ok(End::Untouched));
        }
        assert!(!is_near_roots(b"/usr/lib/../include/infiniband/verbs.h"));
        assert!(is_near_roots(b"/tmp/../sys/class/infiniband"));
    }
}
