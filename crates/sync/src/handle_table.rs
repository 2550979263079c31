//! Small numbers that name shared objects, looked up without a lock.
//!
//! Readers pin an epoch; writers hold a mutex and leave what they unlink to the collector. The
//! table holds `Weak` references, so collection frees only memory and never runs a destructor of
//! `T` on some unrelated thread, or in a forked child.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::marker::PhantomData;
use std::ptr;

use crossbeam_epoch::{Collector, Guard, LocalHandle};

use crate::atomic::{AtomicPtr, Ordering};
use crate::reclaimed::Reclaimed;
use crate::{Arc, Mutex, Weak};

const FIRST_CAPACITY: usize = 2;
/// A process has one collector, but a thread that drives a simulator meets one for each node.
const CACHED_COLLECTORS: usize = 16;

// The calling thread's registrations with collectors, newest first.
#[cfg(loom)]
loom::thread_local!(static PARTICIPANTS: RefCell<Vec<LocalHandle>> = RefCell::default());
#[cfg(not(loom))]
std::thread_local!(static PARTICIPANTS: RefCell<Vec<LocalHandle>> = const { RefCell::new(vec![]) });

type Entry<T> = Reclaimed<Weak<T>>;
/// Each pointer is null or a leaked `Box`. An outgrown array shares its boxes with its successor.
type Slots<T> = Reclaimed<Box<[AtomicPtr<Entry<T>>]>>;

#[derive(Default)]
struct Numbers {
    /// The lowest number never given out.
    next: u32,
    free: BinaryHeap<Reverse<u32>>,
}

/// A number is reserved, published, hidden and released, in that order; it may skip the middle two.
pub struct HandleTable<T: Send + Sync + 'static> {
    /// A leaked `Box`, never null.
    slots: AtomicPtr<Slots<T>>,
    /// Held for every write to `slots` or through it.
    numbers: Mutex<Numbers>,
    collector: Collector,
    owns: PhantomData<Weak<T>>,
}

impl<T: Send + Sync + 'static> Default for HandleTable<T> {
    fn default() -> Self {
        Self::with_collector(Collector::new())
    }
}

impl<T: Send + Sync + 'static> HandleTable<T> {
    fn with_collector(collector: Collector) -> Self {
        let slots = (0..FIRST_CAPACITY).map(|_| AtomicPtr::new(ptr::null_mut())).collect();
        Self {
            slots: AtomicPtr::new(Slots::leak(slots)),
            numbers: Mutex::new(Numbers::default()),
            collector,
            owns: PhantomData,
        }
    }

    /// An empty table with the same collector, which spares each thread a registration.
    pub fn sibling(&self) -> Self {
        Self::with_collector(self.collector.clone())
    }

    fn pin(&self) -> Guard {
        let pin_cached = |cached: &RefCell<Vec<LocalHandle>>| {
            let mut cached = cached.try_borrow_mut().ok()?;
            if let Some(known) = cached.iter().find(|own| *own.collector() == self.collector) {
                return Some(known.pin());
            }
            cached.truncate(CACHED_COLLECTORS - 1);
            cached.insert(0, self.collector.register());
            Some(cached[0].pin())
        };
        // The cache is out of reach while the thread exits, and in a signal handler that broke in.
        let cached = PARTICIPANTS.try_with(pin_cached).ok().flatten();
        cached.unwrap_or_else(|| self.collector.register().pin())
    }

    fn slots<'a>(&'a self, _pinned: &'a Guard) -> &'a [AtomicPtr<Entry<T>>] {
        // SAFETY: the pointer is never null, and an array is freed only by `retire` after it has
        // been replaced, which waits for this guard, or by `drop`, which waits for this borrow.
        unsafe { &*self.slots.load(Ordering::Acquire) }.get()
    }

    /// Frees a leaked box once every thread that is pinned now has moved on.
    ///
    /// # Safety
    /// The caller has just unlinked `unlinked` from this table, and `pinned` is from its collector.
    unsafe fn retire<U: Send + 'static>(unlinked: *mut U, pinned: &Guard) {
        // SAFETY: only one writer unlinks a box, new readers cannot find it, and its contents may
        // be dropped on any thread at any later time.
        unsafe { pinned.defer_unchecked(move || drop(Box::from_raw(unlinked))) }
    }

    /// The object, if `handle` is published and the object is alive.
    pub fn get(&self, handle: u32) -> Option<Arc<T>> {
        let pinned = self.pin();
        let entry = self.slots(&pinned).get(handle as usize)?.load(Ordering::Acquire);
        // SAFETY: an entry is freed only by `retire` after it has left the current array. We were
        // pinned before we read that array or an older one, so the collector waits for us.
        unsafe { entry.as_ref() }?.get().upgrade()
    }

    /// Every published object that is alive, by rising handle.
    pub fn values(&self) -> Vec<Arc<T>> {
        let end = self.numbers.lock().next;
        (0..end).filter_map(|handle| self.get(handle)).collect()
    }

    /// How many numbers are out.
    pub fn len(&self) -> usize {
        let numbers = self.numbers.lock();
        numbers.next as usize - numbers.free.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The lowest free number, which finds nothing until it is published.
    pub fn reserve(&self) -> Option<u32> {
        let mut numbers = self.numbers.lock();
        if let Some(Reverse(handle)) = numbers.free.pop() {
            return Some(handle);
        }
        let handle = numbers.next;
        numbers.next = handle.checked_add(1)?;

        let pinned = self.pin();
        let slots = self.slots(&pinned);
        if handle as usize == slots.len() {
            let entry = |index| {
                let old: Option<&AtomicPtr<_>> = slots.get(index);
                AtomicPtr::new(old.map_or(ptr::null_mut(), |old| old.load(Ordering::Relaxed)))
            };
            let grown = Slots::leak((0..2 * slots.len()).map(entry).collect());
            let outgrown = self.slots.swap(grown, Ordering::AcqRel);
            // SAFETY: the swap unlinked it. Dropping an array leaves its entries alone.
            unsafe { Self::retire(outgrown, &pinned) };
        }
        Some(handle)
    }

    /// Makes a reserved number find `value` for as long as that lives.
    pub fn publish(&self, handle: u32, value: &Arc<T>) {
        self.replace(handle, Entry::leak(Arc::downgrade(value)));
    }

    /// Makes a number find nothing, and keeps it reserved.
    pub fn hide(&self, handle: u32) {
        self.replace(handle, ptr::null_mut());
    }

    fn replace(&self, handle: u32, entry: *mut Entry<T>) {
        let _writer = self.numbers.lock();
        let pinned = self.pin();
        let old = self.slots(&pinned)[handle as usize].swap(entry, Ordering::AcqRel);
        if !old.is_null() {
            // SAFETY: the swap unlinked it from the current array, and older arrays are reached
            // only by readers that are pinned already.
            unsafe { Self::retire(old, &pinned) };
        }
    }

    /// Frees a number that is reserved and not published.
    pub fn release(&self, handle: u32) {
        self.numbers.lock().free.push(Reverse(handle));
    }

    /// Hurries the collector along. It also runs by itself, every so many lookups.
    pub fn collect(&self) {
        self.pin().flush();
    }
}

impl<T: Send + Sync + 'static> Drop for HandleTable<T> {
    fn drop(&mut self) {
        // SAFETY: `&mut self` excludes readers, and the current array has not been retired.
        let slots = unsafe { Box::from_raw(self.slots.load(Ordering::Relaxed)) };
        for entry in slots.get().iter().map(|slot| slot.load(Ordering::Relaxed)) {
            if !entry.is_null() {
                // SAFETY: an entry that is still in the current array has not been retired.
                drop(unsafe { Box::from_raw(entry) });
            }
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_entry_is_freed_in_time_and_the_rest_with_the_table() {
        let (table, value) = (HandleTable::default(), Arc::new(7));
        assert!(table.is_empty());
        let [handle, other] = [(); 2].map(|()| table.reserve().unwrap());
        table.publish(handle, &value);
        assert_eq!((table.get(handle).as_deref(), Arc::weak_count(&value)), (Some(&7), 1));
        table.hide(handle);
        (0..3).for_each(|_| table.collect());
        assert_eq!((table.get(handle), Arc::weak_count(&value)), (None, 0));
        table.publish(other, &value);
        assert!(!table.is_empty());
        drop(table);
        assert_eq!(Arc::weak_count(&value), 0);
    }

    #[test]
    fn the_lowest_free_number_is_next_and_entries_survive_growth() {
        let (table, values) = (HandleTable::default(), (0..40).map(Arc::new).collect::<Vec<_>>());
        values.iter().for_each(|value| table.publish(table.reserve().unwrap(), value));
        assert_eq!((table.values(), table.slots(&table.pin()).len()), (values, 64));
        [9, 4].into_iter().for_each(|handle| table.release(handle));
        assert_eq!(table.len(), 38);
        assert_eq!([(); 3].map(|()| table.reserve().unwrap()), [4, 9, 40]);
    }

    #[test]
    fn a_thread_registers_once_with_each_collector_and_remembers_only_so_many() {
        let registrations = || PARTICIPANTS.with(|cached| cached.borrow().len());
        let (table, before) = (HandleTable::<()>::default(), registrations());
        for own in [&table, &table, &table.sibling()] {
            assert_eq!(own.pin().collector(), Some(&table.collector));
            assert_eq!(registrations(), before + 1);
        }
        (0..2 * CACHED_COLLECTORS).for_each(|_| HandleTable::<()>::default().collect());
        assert_eq!(registrations(), CACHED_COLLECTORS);
    }
}
