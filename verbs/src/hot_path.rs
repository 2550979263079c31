//! Helps the compiler with the code that runs for every message.

use std::collections::VecDeque;

/// Marks a branch as unlikely. The compiler otherwise takes whatever follows a row of checks to be
/// seldom reached: it inlines nothing there, and keeps nothing in registers for it.
#[cold]
#[inline]
pub fn rarely() {}

/// Gives `value` back, and marks `None` as unlikely.
#[inline(always)]
pub fn usually<T>(value: Option<T>) -> Option<T> {
    if value.is_none() {
        rarely();
    }
    value
}

/// Builds an entry in its place at the end of a queue. A plain push builds it on the stack, in case
/// the queue must grow, and the copy then waits for each of the small stores that made it.
#[inline(always)]
pub(crate) fn push_in_place<T>(queue: &mut VecDeque<T>, build: impl FnOnce() -> T) {
    #[cold]
    #[inline(never)]
    fn grow<T>(queue: &mut VecDeque<T>) {
        queue.reserve(1);
    }
    while queue.len() == queue.capacity() {
        grow(queue);
    }
    queue.push_back(build());
}
