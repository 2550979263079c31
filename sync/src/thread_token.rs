//! Telling threads apart, even while they exit and in threads that Rust did not start.

#[cfg(loom)]
loom::thread_local!(static ANCHOR: Box<u8> = Box::new(0));
#[cfg(not(loom))]
std::thread_local!(static ANCHOR: u8 = const { 0 });

/// Differs between any two threads that are alive at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadToken(usize);

impl ThreadToken {
    #[inline]
    pub fn current() -> Self {
        ANCHOR.with(|anchor| Self(std::ptr::from_ref::<u8>(anchor).addr()))
    }
}
