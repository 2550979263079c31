//! A pair of fences that order as two `SeqCst` ones would, with all the cost in one of them.

#[cfg(loom)]
pub use modelled::*;
#[cfg(not(loom))]
pub use real::*;

#[cfg(not(loom))]
mod real {
    use rustix::thread::{MembarrierCommand, Timespec, membarrier, nanosleep};
    use std::sync::atomic::{Ordering, compiler_fence};

    const SPINS: u32 = 200;
    const YIELDS: u32 = 20;

    fn sleep_microseconds(count: i64) {
        let mut remaining = Timespec { tv_sec: 0, tv_nsec: count * 1000 };
        while let rustix::thread::NanosleepRelativeResult::Interrupted(rest) = nanosleep(&remaining)
        {
            remaining = rest;
        }
    }

    /// Returns whether [`heavy`] will work in this process.
    pub(crate) fn prepare() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    #[inline(always)]
    pub(crate) fn light() {
        compiler_fence(Ordering::SeqCst);
    }

    /// Returns false if a sandbox has forbidden the call since. Timer interrupts then do its work.
    pub(crate) fn heavy() -> bool {
        let worked = membarrier(MembarrierCommand::PrivateExpedited).is_ok();
        if !worked {
            sleep_microseconds(50_000);
        }
        worked
    }

    /// Waits a little for another thread, which in the end may be of lower priority.
    pub fn back_off(attempts: &mut u32) {
        *attempts = attempts.saturating_add(1);
        match attempts.checked_sub(SPINS) {
            None => std::hint::spin_loop(),
            Some(..YIELDS) => std::thread::yield_now(),
            Some(_) => sleep_microseconds(20),
        }
    }

    #[test]
    fn attempts_are_counted_and_a_sleep_is_never_short() {
        let mut attempts = 0;
        (0..SPINS + YIELDS).for_each(|_| back_off(&mut attempts));
        assert_eq!(attempts, SPINS + YIELDS);
        let began = std::time::Instant::now();
        sleep_microseconds(50_000);
        assert!(began.elapsed().as_millis() >= 50);
    }
}

#[cfg(loom)]
mod modelled {
    use loom::sync::atomic::{Ordering, fence};

    pub(crate) fn prepare() -> bool {
        true
    }

    pub(crate) fn light() {
        fence(Ordering::SeqCst);
    }

    pub(crate) fn heavy() -> bool {
        fence(Ordering::SeqCst);
        true
    }

    pub fn back_off(_attempts: &mut u32) {
        loom::thread::yield_now();
    }
}
