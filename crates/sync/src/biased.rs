//! A mutex that costs no atomic instruction while one thread alone keeps taking it.
//!
//! Such a thread becomes the *favourite*: it enters by raising its own flag and seeing that it is
//! still the favourite. Any other thread takes the inner mutex, ends the favour, and waits for that
//! flag to fall. One of the two must see the other's write, and the other thread pays for that with
//! a barrier that the kernel runs on every processor of the process.

use crate::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::atomic::{AtomicBool, AtomicUsize};
use crate::{Mutex, MutexGuard, ThreadToken, barrier};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

/// A seat is never given to another thread, since a former favourite may still write its flag.
const SEATS: usize = 8;
const NOBODY: usize = SEATS;

pub struct BiasedMutex<T> {
    favourite: AtomicUsize,
    seats: [Seat; SEATS],
    turns: Mutex<Turns>,
    turns_for_favour: u32,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time gives access to the value.
unsafe impl<T: Send> Sync for BiasedMutex<T> {}

struct Seat {
    thread: AtomicUsize,
    is_inside: AtomicBool,
}

struct Turns {
    latest: Option<ThreadToken>,
    in_a_row: u32,
    /// A former favourite that may still be inside.
    leaving: usize,
    has_barrier: bool,
}

pub struct BiasedGuard<'a, T> {
    value: &'a UnsafeCell<T>,
    flag: Option<&'a AtomicBool>,
    _turns: Option<MutexGuard<'a, Turns>>,
}

impl<T> BiasedMutex<T> {
    /// A thread that takes the lock `turns_for_favour` times in a row becomes the favourite.
    pub fn new(value: T, turns_for_favour: u32) -> Self {
        let seat = |_| Seat { thread: AtomicUsize::new(0), is_inside: AtomicBool::new(false) };
        let has_barrier = barrier::prepare();
        Self {
            favourite: AtomicUsize::new(NOBODY),
            seats: std::array::from_fn(seat),
            turns: Mutex::new(Turns { latest: None, in_a_row: 0, leaving: NOBODY, has_barrier }),
            turns_for_favour,
            value: UnsafeCell::new(value),
        }
    }

    pub fn lock(&self) -> BiasedGuard<'_, T> {
        self.enter_as_favourite().unwrap_or_else(|| {
            let mut turns = self.turns.lock();
            let mut attempts = 0;
            while !self.dismiss_favourite(&mut turns) {
                barrier::back_off(&mut attempts);
            }
            self.take_turn(turns)
        })
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<BiasedGuard<'_, T>> {
        if let Some(guard) = self.enter_as_favourite() {
            return Some(guard);
        }
        self.try_turn()
    }

    #[inline(never)]
    fn try_turn(&self) -> Option<BiasedGuard<'_, T>> {
        let mut turns = self.turns.try_lock()?;
        self.dismiss_favourite(&mut turns).then(|| self.take_turn(turns))
    }

    #[inline(always)]
    fn enter_as_favourite(&self) -> Option<BiasedGuard<'_, T>> {
        let favourite = self.favourite.load(Relaxed);
        let seat = self.seats.get(favourite)?;
        if seat.thread.load(Relaxed) != ThreadToken::current().get() || seat.is_inside.load(Relaxed)
        {
            return None;
        }
        seat.is_inside.store(true, Release);
        barrier::light();
        let guard = BiasedGuard { value: &self.value, flag: Some(&seat.is_inside), _turns: None };
        (self.favourite.load(Relaxed) == favourite).then_some(guard)
    }

    /// Returns whether nobody is inside by favour.
    fn dismiss_favourite(&self, turns: &mut Turns) -> bool {
        let favourite = self.favourite.load(Relaxed);
        if favourite != NOBODY {
            self.favourite.store(NOBODY, Relaxed);
            turns.has_barrier = barrier::heavy();
            turns.leaving = favourite;
        }
        if self.seats.get(turns.leaving).is_some_and(|seat| seat.is_inside.load(Acquire)) {
            return false;
        }
        turns.leaving = NOBODY;
        true
    }

    fn take_turn<'a>(&'a self, mut turns: MutexGuard<'a, Turns>) -> BiasedGuard<'a, T> {
        let thread = ThreadToken::current();
        let is_again = turns.latest.replace(thread) == Some(thread);
        turns.in_a_row = if is_again { turns.in_a_row + 1 } else { 1 };
        if turns.in_a_row >= self.turns_for_favour {
            turns.in_a_row = 0;
            let is_usable = |seat: &Seat| [0, thread.get()].contains(&seat.thread.load(Relaxed));
            if let Some(index) = self.seats.iter().position(is_usable).filter(|_| turns.has_barrier)
            {
                let seat = &self.seats[index];
                seat.thread.store(thread.get(), Relaxed);
                seat.is_inside.store(true, Relaxed);
                self.favourite.store(index, Relaxed);
                return BiasedGuard {
                    value: &self.value,
                    flag: Some(&seat.is_inside),
                    _turns: None,
                };
            }
        }
        BiasedGuard { value: &self.value, flag: None, _turns: Some(turns) }
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(is_inside) = self.flag {
            is_inside.store(false, Release);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// For each of `turns` turns, whether the thread did without the inner mutex.
    fn favoured(lock: &BiasedMutex<()>, turns: usize) -> Vec<bool> {
        (0..turns).map(|_| lock.lock().flag.is_some()).collect()
    }

    fn elsewhere<T: Send>(act: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| scope.spawn(act).join().unwrap())
    }

    #[test]
    fn turns_in_a_row_earn_the_favour_and_another_thread_ends_it() {
        let lock = BiasedMutex::new((), 3);
        // A sandbox may forbid the barrier, and then nobody is favoured.
        let can = rustix::thread::membarrier_query()
            .contains_command(rustix::thread::MembarrierCommand::PrivateExpedited);
        for _ in 0..2 * SEATS {
            assert_eq!(favoured(&lock, 5), [false, false, can, can, can]);
            let inner = lock.turns.lock();
            assert_eq!(lock.try_lock().is_some(), can, "the favourite needs no inner mutex");
            drop(inner);
            assert_eq!(elsewhere(|| favoured(&lock, 1)), [false]);
            assert_eq!(favoured(&lock, 2), [false; 2]);
            assert_eq!(elsewhere(|| favoured(&lock, 2)), [false; 2]);
        }
    }

    /// As a signal handler would try.
    #[test]
    fn the_holder_cannot_enter_again() {
        let lock = BiasedMutex::new((), 2);
        for _ in 0..8 {
            let _guard = lock.lock();
            assert!(lock.try_lock().is_none() && elsewhere(|| lock.try_lock().is_none()));
        }
        favoured(&lock, 2);
        let _guard = lock.lock();
        assert!(lock.try_lock().is_none());
    }

    #[test]
    fn nobody_is_favoured_without_the_barrier() {
        let lock = BiasedMutex::new((), 1);
        lock.turns.lock().has_barrier = false;
        assert_eq!(favoured(&lock, 2), [false; 2]);
        assert_eq!(lock.turns.lock().in_a_row, 0, "the count would overflow in time");
    }
}
