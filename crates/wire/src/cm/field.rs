//! Big-endian bit fields, placed as the specification's tables place them.

use super::{HEADER_LEN, MadBytes};

/// Where a field starts, in bits from the start of the datagram, and how many bits it has.
#[derive(Clone, Copy)]
pub(super) struct Place {
    start: usize,
    bits: usize,
}

impl Place {
    /// The header's attribute modifier.
    pub(super) const MODIFIER: Self = Self { start: 20 * 8, bits: 32 };

    /// `byte` counts from the end of the header, and `bit` from the most significant.
    pub(super) const fn at(byte: usize, bit: usize, bits: usize) -> Self {
        Self { start: (HEADER_LEN + byte) * 8 + bit, bits }
    }

    /// The eight bytes that start with this field's first.
    #[inline(always)]
    fn window(self, bytes: &MadBytes) -> u64 {
        let mut window = [0; 8];
        window.copy_from_slice(&bytes[self.start / 8..][..8]);
        u64::from_be_bytes(window)
    }

    #[inline(always)]
    const fn shift(self) -> usize {
        64 - self.start % 8 - self.bits
    }

    #[inline(always)]
    const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    #[inline(always)]
    pub(super) fn get(self, bytes: &MadBytes) -> u64 {
        (self.window(bytes) >> self.shift()) & self.mask()
    }

    /// The field must still be zero.
    #[inline(always)]
    pub(super) fn put(self, bytes: &mut MadBytes, value: u64) {
        let window = self.window(bytes) | ((value & self.mask()) << self.shift());
        bytes[self.start / 8..][..8].copy_from_slice(&window.to_be_bytes());
    }
}

/// A value that a message's table can place.
pub(super) trait Field: Sized {
    const ZERO: Self;
    fn read(bytes: &MadBytes, place: Place) -> Self;
    fn write(&self, bytes: &mut MadBytes, place: Place);
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            const ZERO: Self = 0;

            #[inline(always)]
            fn read(bytes: &MadBytes, place: Place) -> Self {
                place.get(bytes) as Self
            }

            #[inline(always)]
            fn write(&self, bytes: &mut MadBytes, place: Place) {
                place.put(bytes, u64::from(*self));
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

impl Field for bool {
    const ZERO: Self = false;

    #[inline(always)]
    fn read(bytes: &MadBytes, place: Place) -> Self {
        place.get(bytes) != 0
    }

    #[inline(always)]
    fn write(&self, bytes: &mut MadBytes, place: Place) {
        place.put(bytes, u64::from(*self));
    }
}

impl<const N: usize> Field for [u8; N] {
    const ZERO: Self = [0; N];

    #[inline(always)]
    fn read(bytes: &MadBytes, place: Place) -> Self {
        debug_assert_eq!(place.bits, N * 8);
        let mut value = [0; N];
        value.copy_from_slice(&bytes[place.start / 8..][..N]);
        value
    }

    #[inline(always)]
    fn write(&self, bytes: &mut MadBytes, place: Place) {
        bytes[place.start / 8..][..N].copy_from_slice(self);
    }
}

/// Declares a struct from a table of `field: type = (byte, bit, width in bits)`.
///
/// Fields after `scattered` have no single place; their pair of functions reads and writes them.
macro_rules! layout {
    (
        $(#[$doc:meta])*
        $name:ident {
            $($(#[$field_doc:meta])* $field:ident: $type:ty = $place:tt,)*
        }
        $(scattered {
            $($(#[$part_doc:meta])* $part:ident: $part_type:ty = ($read:expr, $write:expr),)*
        })?
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
            $($($(#[$part_doc])* pub $part: $part_type,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    $($field: Field::ZERO,)*
                    $($($part: Default::default(),)*)?
                }
            }
        }

        impl $name {
            #[inline]
            pub(super) fn read(bytes: &MadBytes) -> Self {
                Self {
                    $($field: Field::read(bytes, Place::at $place),)*
                    $($($part: $read(bytes),)*)?
                }
            }

            #[inline]
            pub(super) fn write(&self, bytes: &mut MadBytes) {
                $(self.$field.write(bytes, Place::at $place);)*
                $($($write(&self.$part, bytes);)*)?
            }
        }
    };
}

pub(super) use layout;
