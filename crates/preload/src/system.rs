//! `--verbs system`: this library is linked a second time, with `system/verbs.c` and without its own
//! verbs. It then serves only `/dev/infiniband/rdma_cm`.

use crate::boundary::Errno;
use softcm_fabric::system::kernel_channel_number;
use std::io::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU64};

/// Zero until the kernel has given one.
static CHANNEL_NUMBER: AtomicU64 = AtomicU64::new(0);
static LAST_REFUSAL: AtomicI32 = AtomicI32::new(libc::ENOENT);

unsafe extern "C" {
    #[link_name = "softcm_leaves_verbs"]
    pub(crate) safe fn leaves_verbs() -> bool;
}

/// What netlink has told librdmacm of the kernel's `rdma_cm`. A channel with another device number
/// would make librdmacm look for that file under `/dev/char`.
pub(crate) fn channel_number() -> Option<libc::dev_t> {
    if leaves_verbs() && CHANNEL_NUMBER.load(Relaxed) == 0 {
        CHANNEL_NUMBER.store(kernel_channel_number()?, Relaxed);
    }
    Some(CHANNEL_NUMBER.load(Relaxed)).filter(|number| *number != 0)
}

pub(crate) fn note_refusal(errno: Errno) {
    LAST_REFUSAL.store(errno.0, Relaxed);
}

/// librdmacm also looks there when it could not open a channel. That fails for the same reason.
pub(crate) fn refusal_of(path: &[u8]) -> Option<libc::c_int> {
    let name = path.strip_prefix(b"/dev/char/")?;
    let (number, mut own) = (channel_number()?, [0; 24]);
    write!(&mut own[..], "{}:{}", rustix::fs::major(number), rustix::fs::minor(number)).ok()?;
    (own.split(|byte| *byte == 0).next() == Some(name)).then(|| LAST_REFUSAL.load(Relaxed))
}
