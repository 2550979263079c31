//! Memory that is read without a lock and freed later by the epoch collector.

/// Where loom models the collector, it checks that there is a drop, and every read is before it.
pub(crate) struct Reclaimed<T> {
    value: T,
    #[cfg(crossbeam_loom)]
    accesses: loom::cell::UnsafeCell<()>,
    #[cfg(crossbeam_loom)]
    _must_be_freed: loom::alloc::Track<()>,
}

impl<T> Reclaimed<T> {
    /// The caller frees it with `Box::from_raw`.
    pub(crate) fn leak(value: T) -> *mut Self {
        Box::into_raw(Box::new(Self {
            value,
            #[cfg(crossbeam_loom)]
            accesses: loom::cell::UnsafeCell::new(()),
            #[cfg(crossbeam_loom)]
            _must_be_freed: loom::alloc::Track::new(()),
        }))
    }

    pub(crate) fn get(&self) -> &T {
        #[cfg(crossbeam_loom)]
        self.accesses.with(|_| {});
        &self.value
    }
}

#[cfg(crossbeam_loom)]
impl<T> Drop for Reclaimed<T> {
    fn drop(&mut self) {
        self.accesses.with_mut(|_| {});
    }
}
