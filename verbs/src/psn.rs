//! Packet sequence numbers, which wrap at 24 bits.

use zerocopy::{FromBytes, Immutable, IntoBytes};

const MASK: u32 = 0xff_ffff;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Psn(u32);

impl Psn {
    #[inline]
    pub fn new(raw: u32) -> Self {
        Self(raw & MASK)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0 & MASK
    }

    #[inline]
    pub(crate) fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    #[inline]
    pub(crate) fn previous(self) -> Self {
        self.plus(MASK)
    }

    /// How many packets lie from `earlier` up to this one.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Half of the number space counts as the past.
    #[inline]
    pub(crate) fn is_before(self, other: Self) -> bool {
        self.since(other) > MASK / 2
    }
}
