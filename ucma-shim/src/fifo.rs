//! A first-in, first-out queue from which an item can also be taken by the ticket that it was given.

use std::collections::VecDeque;

/// A queue that has emptied keeps room for this many.
const KEPT_ROOM: usize = 1024;

/// Names one item for as long as it is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

pub(crate) struct Fifo<T> {
    /// In the order of the tickets. An item taken from the middle leaves a gap, so that nothing has to
    /// move. The first slot is never a gap, and at most half of them are.
    slots: VecDeque<(Ticket, Option<T>)>,
    len: usize,
    last: Ticket,
}

impl<T> Fifo<T> {
    pub(crate) fn new() -> Self {
        Self { slots: VecDeque::new(), len: 0, last: Ticket(0) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, item: T) -> Ticket {
        self.last.0 += 1;
        self.slots.push_back((self.last, Some(item)));
        self.len += 1;
        self.last
    }

    pub(crate) fn front(&self) -> Option<&T> {
        self.slots.front()?.1.as_ref()
    }

    pub(crate) fn get(&self, ticket: Ticket) -> Option<&T> {
        self.slots[self.index_of(ticket)?].1.as_ref()
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        self.take_at(0)
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        self.take_at(self.index_of(ticket)?)
    }

    fn index_of(&self, ticket: Ticket) -> Option<usize> {
        self.slots.binary_search_by_key(&ticket, |(own, _)| *own).ok()
    }

    fn take_at(&mut self, index: usize) -> Option<T> {
        let item = self.slots.get_mut(index)?.1.take()?;
        self.len -= 1;
        while let Some((_, None)) = self.slots.front() {
            self.slots.pop_front();
        }
        if self.slots.len() > 2 * self.len {
            self.slots.retain(|(_, item)| item.is_some());
        }
        if self.len == 0 {
            self.slots.shrink_to(KEPT_ROOM);
        }
        Some(item)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::BTreeMap;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_acts_as_a_sorted_map_does(steps in prop::collection::vec((0..6u8, 0..24u64), 0..200)) {
            let (mut fifo, mut map) = (Fifo::new(), BTreeMap::new());
            for (item, (action, age)) in steps.into_iter().enumerate() {
                let ticket = Ticket(fifo.last.0.saturating_sub(age));
                prop_assert_eq!(fifo.get(ticket), map.get(&ticket));
                match action {
                    0 => prop_assert_eq!(fifo.pop(), map.pop_first().map(|(_, item)| item)),
                    1 | 2 => prop_assert_eq!(fifo.remove(ticket), map.remove(&ticket)),
                    _ => prop_assert_eq!(map.insert(fifo.push(item), item), None),
                }
                prop_assert_eq!((fifo.len(), fifo.front()), (map.len(), map.values().next()));
            }
        }
    }

    #[test]
    fn room_is_given_back_behind_an_item_that_stays_and_after_a_burst() {
        let mut fifo = Fifo::new();
        fifo.push(0);
        for item in 0..4 * KEPT_ROOM {
            let ticket = fifo.push(item);
            fifo.remove(ticket);
            assert!(fifo.slots.len() <= 2);
        }
        (0..4 * KEPT_ROOM).for_each(|item| _ = fifo.push(item));
        while fifo.pop().is_some() {}
        assert!(fifo.slots.capacity() < 2 * KEPT_ROOM);
    }
}
