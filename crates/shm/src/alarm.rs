//! One word by which a party that is about to sleep asks to be woken.
//!
//! The word is odd while it is set, and grows each time. Only the sleeper writes it, so a waker
//! that is stopped half way keeps nobody else from waking it.

use crate::Words;
use softcm_sync::atomic::Ordering::{Relaxed, SeqCst};
use softcm_sync::atomic::fence;

/// Asks to be woken. The caller must look for work once more before it sleeps.
pub fn set(words: &(impl Words + ?Sized), index: usize) {
    words.store(index, words.load(index, Relaxed).wrapping_add(1) | 1, Relaxed);
    fence(SeqCst);
}

#[inline]
pub fn clear(words: &(impl Words + ?Sized), index: usize) {
    let value = words.load(index, Relaxed);
    if value % 2 == 1 {
        words.store(index, value.wrapping_add(1), Relaxed);
    }
}

/// Exact for the sleeper itself. Anyone else may see an old value.
#[inline]
pub fn is_set(words: &(impl Words + ?Sized), index: usize) -> bool {
    words.load(index, Relaxed) % 2 == 1
}

/// One waker's memory of the last request that it answered.
#[derive(Default)]
pub struct Waker {
    answered: u64,
    /// Work has been published with no fence after it.
    owes_fence: bool,
}

impl Waker {
    /// Call after publishing work. True at most once for each request.
    #[inline]
    #[must_use]
    pub fn must_wake(&mut self, words: &(impl Words + ?Sized), index: usize) -> bool {
        self.owes_fence = false;
        fence(SeqCst);
        let value = words.load(index, Relaxed);
        value % 2 == 1 && std::mem::replace(&mut self.answered, value) != value
    }

    /// Spares the fence of [`must_wake`](Self::must_wake), and so may miss a party that is going to
    /// sleep just now. That party must still owe an answer to earlier work, and the caller must ask
    /// [`must_wake_after_answer`](Self::must_wake_after_answer) when it comes.
    #[inline(always)]
    #[must_use]
    pub fn must_wake_unfenced(&mut self, words: &(impl Words + ?Sized), index: usize) -> bool {
        self.owes_fence = true;
        is_set(words, index) && self.must_wake(words, index)
    }

    /// Makes up for the fences that were spared, if any were.
    #[inline]
    #[must_use]
    pub fn must_wake_after_answer(&mut self, words: &(impl Words + ?Sized), index: usize) -> bool {
        self.owes_fence && self.must_wake(words, index)
    }
}
