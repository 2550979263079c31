//! A map from processes that costs one comparison when the same one is asked for again.

use crate::registry::ProcessId;
use std::cell::Cell;

#[derive(Default)]
pub(super) struct Peers<T> {
    /// Sorted.
    entries: Vec<(ProcessId, T)>,
    latest: Cell<usize>,
}

impl<T: Default> Peers<T> {
    /// Where the process is, or else where it belongs.
    #[inline(always)]
    pub(super) fn find(&self, peer: ProcessId) -> Result<usize, usize> {
        match self.entries.get(self.latest.get()) {
            Some((latest, _)) if *latest == peer => Ok(self.latest.get()),
            _ => self.search(peer),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&self, peer: ProcessId) -> Result<usize, usize> {
        let found = self.entries.binary_search_by_key(&peer, |(id, _)| *id);
        found.inspect(|index| self.latest.set(*index))
    }

    #[inline(always)]
    pub(super) fn get(&self, peer: ProcessId) -> Option<&T> {
        self.find(peer).ok().map(|index| &self.entries[index].1)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, peer: ProcessId) -> Option<&mut T> {
        self.find(peer).ok().map(|index| &mut self.entries[index].1)
    }

    /// `position` is from [`find`](Self::find).
    #[inline(always)]
    pub(super) fn at_mut(&mut self, position: usize) -> &mut T {
        &mut self.entries[position].1
    }

    pub(super) fn entry(&mut self, peer: ProcessId) -> &mut T {
        let index = self.find(peer).unwrap_or_else(|index| {
            self.entries.insert(index, (peer, T::default()));
            index
        });
        &mut self.entries[index].1
    }

    pub(super) fn remove(&mut self, peer: ProcessId) -> Option<T> {
        self.find(peer).ok().map(|index| self.entries.remove(index).1)
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(_, value)| value)
    }
}
