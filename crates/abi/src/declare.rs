//! Macros that declare a C type together with the facts that a test checks against the header.

/// The size and field offsets of one C structure.
#[derive(Debug)]
pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    /// A name that starts with `_` is padding, a union or a slot that softcm leaves empty.
    pub fields: &'static [(&'static str, usize)],
}

macro_rules! c_structs {
    ($($(#[$meta:meta])* struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$meta])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: fields are integers, raw pointers, nullable functions and pthread
                    // objects, for all of which zero bytes are valid.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        pub(crate) const LAYOUTS: &[crate::Layout] = &[$(crate::Layout {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        }),*];
    };
}

macro_rules! c_enums {
    ($(enum $name:ident { $($variant:ident = $value:literal as $c_name:ident),* $(,)? })*) => {
        $(
            #[repr(u32)]
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            pub enum $name { $($variant = $value),* }

            impl $name {
                pub const ALL: &[Self] = &[$(Self::$variant),*];

                #[inline]
                pub fn from_raw(raw: u32) -> Option<Self> {
                    match raw { $($value => Some(Self::$variant),)* _ => None }
                }

                pub fn c_name(self) -> &'static str {
                    match self { $(Self::$variant => stringify!($c_name)),* }
                }
            }
        )*

        pub(crate) const ENUM_VALUES: &[(&str, u64)] = &[$($((stringify!($c_name), $value)),*),*];
    };
}

macro_rules! c_flags {
    ($(flags $name:ident $prefix:literal { $($flag:ident = $bit:literal),* $(,)? })*) => {
        $(bitflags::bitflags! {
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name: u32 { $(const $flag = 1 << $bit;)* }
        })*

        pub(crate) const FLAG_VALUES: &[(&str, u64)] =
            &[$($((concat!($prefix, stringify!($flag)), 1 << $bit)),*),*];
    };
}
