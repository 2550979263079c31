//! Proof that a range of addresses is memory which the program has offered to the device.

/// Part of a range that the program registered. It may have been unmapped since, but it is never
/// softcm's own memory. Safe code can only narrow one, so it cannot aim a copy anywhere else.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    address: u64,
    length: u64,
}

impl Span {
    pub const EMPTY: Self = Self { address: 0, length: 0 };

    /// # Safety
    ///
    /// The program has asked for the range to be registered.
    pub const unsafe fn new(address: u64, length: u64) -> Self {
        Self { address, length }
    }

    #[inline(always)]
    pub const fn address(self) -> u64 {
        self.address
    }

    #[inline(always)]
    pub const fn length(self) -> u64 {
        self.length
    }

    /// `None` unless all of the part lies within.
    #[inline(always)]
    pub fn part(self, offset: u64, length: u64) -> Option<Self> {
        let fits = offset.checked_add(length)? <= self.length;
        fits.then(|| Self { address: self.address.wrapping_add(offset), length })
    }
}
