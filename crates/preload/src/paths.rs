//! The Rust half of `c/paths.h`: where a program's path leads.

use crate::boundary::{Error, Report, uncancellable};
use crate::kernel_files::walk::{self, End};
use crate::kernel_files::{CHANNEL, Entry, Layout, ROOTS, Tree, Value, shown_part};
use crate::{process, system};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use softcm_entry_point::entry_point;
use softcm_node::Node;
use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const ROOM: usize = 768;

/// `enum kind`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
enum Kind {
    Untouched,
    Host,
    Failed,
    Missing,
    Folder,
    Link,
    File,
    Unreadable,
    Device,
    Channel,
}

/// `struct place`.
#[repr(C)]
struct Place {
    error: c_int,
    shown_at: c_int,
    device: libc::dev_t,
    real: [u8; ROOM],
}

impl Place {
    fn new(real: &[u8], shown: &[u8], device: libc::dev_t) -> Result<Self> {
        let shown_at = (real.len() - shown.len()) as c_int;
        let mut place = Self { error: 0, shown_at, device, real: [0; ROOM] };
        let room = place.real[..ROOM - 1].get_mut(..real.len()).ok_or(Errno::NAMETOOLONG)?;
        room.copy_from_slice(real);
        Ok(place)
    }
}

/// Whether a descriptor or the working directory may be a stand-in. Until one is, a relative path
/// costs no system call.
static HOLDS_STAND_IN: AtomicU8 = AtomicU8::new(UNKNOWN);
const UNKNOWN: u8 = 0;
const NO: u8 = 1;
const YES: u8 = 2;

#[unsafe(no_mangle)]
extern "C" fn softcm_may_hold_stand_in() -> bool {
    if HOLDS_STAND_IN.load(Relaxed) == UNKNOWN {
        let mut room = [0; ROOM];
        let was_started_in_one = path_of(libc::AT_FDCWD, &mut room).and_then(shown_part).is_some();
        HOLDS_STAND_IN.fetch_max(if was_started_in_one { YES } else { NO }, Relaxed);
    }
    HOLDS_STAND_IN.load(Relaxed) == YES
}

/// The real path of a descriptor or of the working directory. Async-signal-safe.
fn path_of(fd: c_int, room: &mut [u8; ROOM]) -> Option<&[u8]> {
    let length = if fd == libc::AT_FDCWD {
        // SAFETY: the location is this thread's, and the room has this size.
        unsafe {
            let saved = *libc::__errno_location();
            let size = libc::syscall(libc::SYS_getcwd, room.as_mut_ptr(), ROOM);
            *libc::__errno_location() = saved;
            usize::try_from(size - 1).ok()?
        }
    } else {
        let mut link = [0; 32];
        write!(&mut link[..], "/proc/self/fd/{fd}").ok()?;
        let link = CStr::from_bytes_until_nul(&link).ok()?;
        rustix::fs::readlinkat_raw(rustix::fs::CWD, link, &mut room[..]).ok()?
    };
    (length < ROOM && room[0] == b'/').then(|| &room[..length])
}

/// Where the walk must start, unless the path cannot lead to a stand-in. Async-signal-safe.
fn start<'a>(folder: c_int, path: &[u8], room: &'a mut [u8; ROOM]) -> Option<&'a [u8]> {
    let names_a_root = walk::names_a_root(path);
    if path.starts_with(b"/") {
        let by_descriptor = || walk::may_use_descriptor(path) && softcm_may_hold_stand_in();
        return (walk::is_near_roots(path) && (names_a_root || by_descriptor())).then_some(b"");
    }
    let may_hold = softcm_may_hold_stand_in();
    let real = (names_a_root || may_hold).then(|| path_of(folder, room))??;
    match shown_part(real) {
        Some(shown) => may_hold.then_some(shown),
        None => (names_a_root && walk::is_near_roots(real)).then_some(real),
    }
}

fn node() -> Result<&'static Node> {
    process::node().map_err(|error| match Errno::from_raw_os_error(error.errno().0) {
        // There is no fabric.
        Errno::NOSYS => Errno::NOENT,
        other => other,
    })
}

fn follow(path: &[u8], follows_last: bool) -> Result<End> {
    walk::walk(path, follows_last, || Ok(Layout::current(node()?)))
}

fn locate(path: &[u8], follows_last: bool) -> Result<Option<(Kind, Place)>> {
    let (shown, entry) = match follow(path, follows_last)? {
        End::Untouched => return Ok(None),
        End::Host(real) => return Ok(Some((Kind::Host, Place::new(&real, &real, 0)?))),
        End::Ours(shown, entry) => (shown, entry),
    };
    let node = node()?;
    let tree = || Tree::of(&Layout::current(node), node.registry().folder());
    let kind = match entry {
        Some(Entry::Device(number)) => {
            let kind = if shown == CHANNEL.as_bytes() { Kind::Channel } else { Kind::Device };
            return Ok(Some((kind, Place::new(&shown, &shown, number)?)));
        }
        None => Kind::Missing,
        Some(Entry::Folder) => Kind::Folder,
        Some(Entry::Link(_)) => Kind::Link,
        Some(Entry::File(Value::Fixed(_))) => Kind::File,
        Some(Entry::File(live)) => match live.read(node) {
            Some(text) => tree()?.update(&shown, (text + "\n").as_bytes()).map(|()| Kind::File)?,
            None => Kind::Unreadable,
        },
    };
    HOLDS_STAND_IN.store(YES, Relaxed);
    Ok(Some((kind, Place::new(&tree()?.path(&shown), &shown, 0)?)))
}

/// The place is filled in unless the path is untouched. An empty path stands for `folder` itself.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn softcm_find(
    folder: c_int,
    path: *const c_char,
    follows_last: bool,
    place: &mut MaybeUninit<Place>,
) -> Kind {
    // SAFETY: it is the program's argument to a call that takes a path, and is not null.
    let path = unsafe { CStr::from_ptr(path) }.to_bytes();
    // librdmacm opens this for each channel.
    if path == CHANNEL.as_bytes() {
        let number = crate::kernel_files::channel_device_number();
        return Place::new(path, path, number).map_or(Kind::Untouched, |channel| {
            place.write(channel);
            Kind::Channel
        });
    }
    if system::leaves_verbs() {
        let Some(error) = system::refusal_of(path) else { return Kind::Untouched };
        place.write(Place { error, shown_at: 0, device: 0, real: [0; ROOM] });
        return Kind::Failed;
    }
    let mut room = [0; ROOM];
    let Some(start) = start(folder, path, &mut room) else { return Kind::Untouched };
    let found = uncancellable(|| {
        let slash: &[u8] = if path.is_empty() { b"" } else { b"/" };
        Ok(locate(&[start, slash, path].concat(), follows_last)?)
    });
    let (kind, found) = match found {
        Ok(None) => return Kind::Untouched,
        Ok(Some(found)) => found,
        Err(error) => {
            let error = error.errno().0;
            (Kind::Failed, Place { error, shown_at: 0, device: 0, real: [0; ROOM] })
        }
    };
    place.write(found);
    kind
}

/// Rewrites a real path as the one that it stands for, if any, and gives its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn softcm_show(path: *mut u8, length: usize) -> usize {
    // SAFETY: the caller has this many bytes there.
    let path = unsafe { std::slice::from_raw_parts_mut(path, length) };
    let Some(shown) = shown_part(path).filter(|_| softcm_may_hold_stand_in()) else {
        return length;
    };
    let (first, length) = (shown.as_ptr().addr() - path.as_ptr().addr(), shown.len());
    path.copy_within(first..first + length, 0);
    length
}

/// The name of a root that belongs in this folder of the host's, by number, and its length.
#[unsafe(no_mangle)]
unsafe extern "C" fn softcm_root_in(folder: c_int, index: usize, length: &mut usize) -> *const u8 {
    let mut room = [0; ROOM];
    let Some(folder) = path_of(folder, &mut room).filter(|_| !system::leaves_verbs()) else {
        return std::ptr::null();
    };
    let parts = ROOTS.iter().filter_map(|root| root.rsplit_once('/'));
    let found = parts.filter(|(parent, _)| parent.as_bytes() == folder).nth(index);
    found.map_or(std::ptr::null(), |(_, name)| {
        *length = name.len();
        name.as_ptr()
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

fn read_file(path: &[u8], mut room: &mut [u8]) -> Result<usize> {
    let real = match if path.starts_with(b"/") { follow(path, true)? } else { End::Untouched } {
        End::Untouched => path.to_vec(),
        End::Host(real) => real,
        End::Ours(_, None) => return Err(Errno::NOENT),
        End::Ours(_, Some(Entry::File(value))) => {
            let text = value.read(node()?).ok_or(Errno::INVAL)? + "\n";
            return room.write(text.as_bytes()).or(Err(Errno::IO));
        }
        End::Ours(_, Some(Entry::Folder)) => return Err(Errno::ISDIR),
        End::Ours(..) => return Err(Errno::INVAL),
    };
    rustix::io::read(rustix::fs::open(real, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?, room)
}

/// Gives the file's length without its last newline.
#[unsafe(no_mangle)]
#[entry_point]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    name: *const c_char,
    text: *mut u8,
    size: usize,
) -> c_int {
    uncancellable(|| {
        // SAFETY: the program passes two strings and a buffer of this size.
        let (folder, name, text) = unsafe {
            (
                CStr::from_ptr(folder),
                CStr::from_ptr(name),
                std::slice::from_raw_parts_mut(text, size),
            )
        };
        let read = read_file(&[folder.to_bytes(), b"/", name.to_bytes()].concat(), text)?;
        let length = read - usize::from(text[..read].ends_with(b"\n"));
        *text.get_mut(length).ok_or(Error::from(Errno::OVERFLOW))? = 0;
        Ok(length as c_int)
    })
    .or_minus_one()
}

/// The tests' program has the C entry points in place of the C library's.
#[test]
fn a_null_path_reaches_the_kernel() {
    let null = std::hint::black_box(std::ptr::null());
    // SAFETY: the kernel checks the pointers.
    let result = unsafe { libc::statx(0, null, 0, libc::STATX_BASIC_STATS, std::ptr::null_mut()) };
    assert_eq!((result, std::io::Error::last_os_error().raw_os_error()), (-1, Some(libc::EFAULT)));
}
