//! The open `rdma_cm` device files, and the descriptors that refer to each.

use crate::EventNotifier;
use crate::Node;
use crate::notifier::ChannelNotifier;
use rustix::fd::{AsRawFd, IntoRawFd, RawFd};
use rustix::fs::OFlags;
use rustix::io::FdFlags;
use softcm_hooks::Notice;
use softcm_os::descriptors::{self, Role};
use softcm_sync::Arc;
use softcm_sync::atomic::AtomicBool;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_ucma_shim::{Caller, Channel};

/// Lasts while a descriptor or a call refers to it, as a file in the kernel does. Then its ids are
/// destroyed.
pub struct ChannelFile {
    node: &'static Node,
    channel: Channel,
    notifier: Arc<EventNotifier>,
    /// Stands for the credentials that the process had when it opened the file.
    pub credentials: u64,
    /// Whether the program has ever watched it with EPOLLEXCLUSIVE.
    pub is_watched_exclusively: AtomicBool,
    is_closed_by_program: AtomicBool,
}

impl ChannelFile {
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub fn notifier(&self) -> &Arc<EventNotifier> {
        &self.notifier
    }

    fn note_closed(&self) {
        if !self.is_closed_by_program.swap(true, Relaxed) {
            self.node.notice(Notice::ChannelClosed { number: self.channel.number() });
        }
    }

    /// Runs a command of `length` bytes that starts with `prefix`. It never waits for an event.
    pub fn write(
        &self,
        prefix: &[u8],
        length: usize,
        caller: &mut dyn Caller,
    ) -> softcm_cm_core::Result<usize> {
        self.node.command(|| self.channel.write_prefix(prefix, length, caller))
    }
}

impl Drop for ChannelFile {
    fn drop(&mut self) {
        self.node.command(|| self.channel.close());
        self.note_closed();
    }
}

impl Node {
    /// Gives the program a descriptor for a new channel.
    pub fn open_channel(
        &'static self,
        flags: OFlags,
        credentials: u64,
    ) -> rustix::io::Result<RawFd> {
        let (notifier, descriptor) = EventNotifier::for_cm()?;
        if flags.contains(OFlags::NONBLOCK) {
            rustix::fs::fcntl_setfl(&descriptor, OFlags::NONBLOCK)?;
        }
        if !flags.contains(OFlags::CLOEXEC) {
            rustix::io::fcntl_setfd(&descriptor, FdFlags::empty())?;
        }
        descriptors::set_role(descriptor.as_raw_fd(), Role::Channel)?;
        let channel = self.ucma.open_channel(ChannelNotifier(notifier.clone()));
        self.notice(Notice::ChannelOpened { number: channel.number(), fd: descriptor.as_raw_fd() });
        self.assign_channel(
            descriptor.as_raw_fd(),
            Some(Arc::new(ChannelFile {
                node: self,
                channel,
                notifier,
                credentials,
                is_watched_exclusively: AtomicBool::new(false),
                is_closed_by_program: AtomicBool::new(false),
            })),
        );
        Ok(descriptor.into_raw_fd())
    }

    pub fn channel_at(&self, fd: RawFd) -> Option<Arc<ChannelFile>> {
        self.channels.lock().get(&fd).cloned()
    }

    /// Notes what `fd` refers to from now on.
    pub fn assign_channel(&self, fd: RawFd, file: Option<Arc<ChannelFile>>) {
        let mut channels = self.channels.lock();
        let displaced = match file {
            Some(file) => channels.insert(fd, file),
            None => channels.remove(&fd),
        };
        // A thread that still waits on the file keeps it, but the program has not leaked it.
        let only_calls_keep = displaced.as_ref().filter(|file| {
            self.hooks().is_some()
                && Arc::strong_count(file) > 1
                && !channels.values().any(|other| Arc::ptr_eq(file, other))
        });
        drop(channels);
        only_calls_keep.inspect(|file| file.note_closed());
        drop(displaced);
    }

    /// Runs a command of the connection manager, and then whatever it has set going.
    pub fn command<T>(&self, act: impl FnOnce() -> T) -> T {
        self.follow_system();
        self.follow_devices();
        let outcome = act();
        self.ucma.cm().run_pending();
        self.deliver_cm_input();
        outcome
    }
}
