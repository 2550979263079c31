//! The hidden side of a descriptor that, like the kernel's channels, is readable while an event is
//! queued, gives an edge for each one, and is never writable.

use rustix::event::{EventfdFlags, epoll};
use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::pipe::PipeFlags;
use softcm_os::descriptors::Hidden;

/// A pipe's pages count against a limit that the user's own pipes share.
const PIPE_SIZE: usize = 4096;

pub(super) enum Readiness {
    /// The program has an epoll instance that watches this eventfd. Like `rdma_cm`, it has no SIGIO.
    Epoll(Hidden),
    /// The program has a pipe's reading end, which raises SIGIO as the channels of verbs do. There is
    /// a `reader` only if `writer` cannot read.
    Pipe { writer: Hidden, reader: Option<Hidden> },
}

impl Readiness {
    pub(super) fn epoll() -> Result<(Self, OwnedFd)> {
        let descriptor = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let event = Hidden::open(|| {
            rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        })?;
        epoll::add(&descriptor, &event, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        Ok((Self::Epoll(event), descriptor))
    }

    pub(super) fn pipe() -> Result<(Self, OwnedFd)> {
        let mut descriptor = None;
        let writer = Hidden::open(|| {
            let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
            descriptor = Some(reader);
            Ok(writer)
        })?;
        let descriptor = descriptor.ok_or(Errno::IO)?;
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, PIPE_SIZE);
        // Opening it again gives both ends in one descriptor, whose flags the program cannot change.
        let path = format!("/proc/self/fd/{}", descriptor.as_raw_fd());
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let identity = |fd: BorrowedFd<'_>| rustix::fs::fstat(fd).map(|it| (it.st_dev, it.st_ino));
        let pipe = match Hidden::open(|| rustix::fs::open(path, flags, Mode::empty())) {
            Ok(both) if identity(both.as_fd()) == identity(writer.as_fd()) => {
                Self::Pipe { writer: both, reader: None }
            }
            _ => {
                rustix::fs::fcntl_setfl(&writer, OFlags::NONBLOCK)?;
                let reader = Hidden::open(|| rustix::io::fcntl_dupfd_cloexec(&descriptor, 0))?;
                Self::Pipe { writer, reader: Some(reader) }
            }
        };
        Ok((pipe, descriptor))
    }

    /// Makes the descriptor readable, with an edge even if it was already.
    pub(super) fn set(&self) {
        match self {
            Self::Epoll(event) => _ = rustix::io::write(event, &1u64.to_ne_bytes()),
            Self::Pipe { writer, .. } => {
                if rustix::io::write(writer, &[0]) == Err(Errno::AGAIN) {
                    self.clear();
                    let _ = rustix::io::write(writer, &[0]);
                }
            }
        }
    }

    pub(super) fn clear(&self) {
        let mut bytes = [std::mem::MaybeUninit::<u8>::uninit(); PIPE_SIZE];
        let mut read = |from| rustix::io::read(from, &mut bytes).map_or(0, |(read, _)| read.len());
        match self {
            Self::Epoll(event) => _ = read(event),
            // Where pages are larger, so is the smallest pipe.
            Self::Pipe { writer, reader: None } => while read(writer) == PIPE_SIZE {},
            Self::Pipe { reader: Some(reader), .. } => {
                while rustix::io::ioctl_fionread(reader).is_ok_and(|waiting| waiting > 0)
                    && read(reader) == PIPE_SIZE
                {}
            }
        }
    }

    /// What the program's descriptor watches, if that is an epoll instance.
    pub(super) fn watched(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Epoll(event) => Some(event.as_fd()),
            Self::Pipe { .. } => None,
        }
    }
}

#[test]
fn every_event_is_an_edge_even_when_they_outnumber_a_pipes_bytes() {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    for (readiness, descriptor) in [Readiness::epoll().unwrap(), Readiness::pipe().unwrap()] {
        let now = Some(&Timespec::default());
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let edges = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&set, &descriptor, epoll::EventData::new_u64(0), edges).unwrap();
        for _ in 0..2 * PIPE_SIZE + 1 {
            readiness.set();
            let mut events = Vec::with_capacity(2);
            assert_eq!(epoll::wait(&set, rustix::buffer::spare_capacity(&mut events), now), Ok(1));
        }
        readiness.clear();
        assert_eq!(
            poll(&mut [PollFd::new(&descriptor, PollFlags::IN | PollFlags::OUT)], now),
            Ok(0)
        );
    }
}
