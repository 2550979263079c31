//! Telling threads apart, even while they exit and in threads that Rust did not start.

#[cfg(loom)]
loom::thread_local!(static ANCHOR: Box<u8> = Box::new(0));
#[cfg(not(any(loom, target_arch = "x86_64")))]
std::thread_local!(static ANCHOR: u8 = const { 0 });

/// Differs between any two threads that are alive at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadToken(usize);

impl ThreadToken {
    #[cfg(any(loom, not(target_arch = "x86_64")))]
    #[inline]
    pub fn current() -> Self {
        ANCHOR.with(|anchor| Self(std::ptr::from_ref::<u8>(anchor).addr()))
    }

    /// In a shared library, a thread-local variable would cost a call into the loader.
    #[cfg(all(not(loom), target_arch = "x86_64"))]
    #[inline(always)]
    pub fn current() -> Self {
        let control_block;
        // SAFETY: the ABI has each thread's control block start with its own address.
        unsafe {
            std::arch::asm!("mov {}, fs:0", out(reg) control_block, options(nostack, pure, readonly, preserves_flags))
        };
        Self(control_block)
    }

    /// Never zero.
    #[inline(always)]
    pub(crate) fn get(self) -> usize {
        self.0
    }
}
