//! Locks from `parking_lot`.

pub use parking_lot::{Mutex, MutexGuard};

/// A condition variable whose `wait` takes and returns the guard.
#[derive(Debug, Default)]
pub struct Condvar(parking_lot::Condvar);

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn wait<'a, T>(&self, mut guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.0.wait(&mut guard);
        guard
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

#[test]
fn a_waiter_lets_go_of_the_lock_until_it_is_notified() {
    let (is_ready, changed) = (Mutex::new(false), Condvar::new());
    std::thread::scope(|scope| {
        let mut guard = is_ready.lock();
        scope.spawn(|| {
            *is_ready.lock() = true;
            changed.notify_all();
        });
        while !*guard {
            guard = changed.wait(guard);
        }
    });
}
