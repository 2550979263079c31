//! Typed handles, and the table that they index.

use crate::hot_path::usually;
use crate::{Error, Result, require};
use slab::Slab;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

macro_rules! handles {
    ($($(#[$meta:meta])* $name:ident),* $(,)?) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl Handle for $name {
            fn new(index: u32) -> Self { Self(index) }
            fn index(self) -> usize { self.0 as usize }
        }
    )*};
}

handles! {
    /// One opening of a device.
    ContextId,
    PdId,
    CqId,
    ChannelId,
    SrqId,
    AhId,
    /// A memory region or window: its key without the tag byte.
    KeyId,
}

/// A queue pair's number, unique in the fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(pub u32);

impl Qpn {
    pub const MULTICAST: Self = Self(0xff_ffff);
}

/// A device from one plugging to its removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plug(pub u32);

pub(crate) trait Handle: Copy {
    fn new(index: u32) -> Self;
    fn index(self) -> usize;
}

/// Objects of one kind. Callers' handles go through `get`; indexing is for handles that another
/// object holds, which its use count keeps alive.
pub(crate) struct Table<Id, T> {
    slots: Slab<T>,
    limit: u32,
    id: PhantomData<Id>,
}

impl<Id: Handle, T> Table<Id, T> {
    pub(crate) fn new(limit: u32) -> Self {
        Self { slots: Slab::new(), limit, id: PhantomData }
    }

    pub(crate) fn insert(&mut self, value: T) -> Result<Id> {
        // A slab that cannot grow aborts, so first see that there is memory for it to double.
        let can_grow = || softcm_sync::can_allocate(2 * self.slots.len() * size_of::<(T, usize)>());
        let has_room = self.slots.len() < self.slots.capacity() || can_grow();
        require(self.slots.len() < self.limit as usize, Error::TooMany { limit: self.limit })?;
        require(has_room, Error::OutOfMemory)?;
        Ok(Id::new(self.slots.insert(value) as u32))
    }

    #[inline]
    pub(crate) fn get(&self, id: Id) -> Result<&T> {
        usually(self.slots.get(id.index())).ok_or(Error::NoSuchObject)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id) -> Result<&mut T> {
        usually(self.slots.get_mut(id.index())).ok_or(Error::NoSuchObject)
    }

    pub(crate) fn remove(&mut self, id: Id) -> Result<T> {
        self.slots.try_remove(id.index()).ok_or(Error::NoSuchObject)
    }

    pub(crate) fn ids_where(&self, wanted: impl Fn(&T) -> bool) -> Vec<Id> {
        let matching = self.slots.iter().filter(|(_, value)| wanted(value));
        matching.map(|(index, _)| Id::new(index as u32)).collect()
    }
}

impl<Id: Handle, T> Index<Id> for Table<Id, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.slots[id.index()]
    }
}

impl<Id: Handle, T> IndexMut<Id> for Table<Id, T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.slots[id.index()]
    }
}
