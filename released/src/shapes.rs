//! Macros that compile only if an item has the given shape.

/// Structs with at least these fields.
macro_rules! open_structs {
    ($($name:ident { $($field:tt: $type:ty),* $(,)? })*) => {$(
        const _: fn($name) = |mut value| {
            // A raw pointer, so that no dereferencing can make another type fit.
            $(let _: *mut $type = &raw mut value.$field;)*
        };
    )*};
}

/// Structs with exactly these fields, so that a literal compiles.
macro_rules! closed_structs {
    ($($name:ident { $($field:tt: $type:ty),* $(,)? })*) => {$(
        open_structs! { $name { $($field: $type),* } }
        const _: fn($name) -> $name = |value| $name { $($field: value.$field),* };
    )*};
}

/// Enums with at least these variants. Each can be built from exactly these fields.
macro_rules! open_enums {
    ($($name:ident {
        $($variant:ident $(($inner:ty))? $({ $($field:ident: $type:ty),* $(,)? })?),* $(,)?
    })*) => {$($(
        const _: fn($($inner)? $($($type),*)?) -> $name =
            open_enums!(@build $name $variant $(($inner))? $({ $($field),* })?);
    )*)*};
    (@build $name:ident $variant:ident) => { || $name::$variant };
    (@build $name:ident $variant:ident ($inner:ty)) => { $name::$variant };
    (@build $name:ident $variant:ident { $($field:ident),* }) => {
        |$($field),*| $name::$variant { $($field),* }
    };
}

/// Enums with exactly these variants, so that a match needs no other arm.
macro_rules! closed_enums {
    ($($name:ident {
        $($variant:ident $(($inner:ty))? $({ $($field:ident: $type:ty),* $(,)? })?),* $(,)?
    })*) => {$(
        open_enums! { $name { $($variant $(($inner))? $({ $($field: $type),* })?),* } }
        const _: fn($name) = |value| match value {
            $($name::$variant { .. } => {})*
        };
    )*};
}

/// Functions of a type, with these signatures.
macro_rules! methods {
    ($($owner:ty { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {$($(
        let _: fn($($argument),*) $(-> $result)? = <$owner>::$name;
    )*)*};
}

/// Each of the types has all of the traits.
macro_rules! implement {
    ($([$($bounds:tt)*] for $($type:ty),*;)*) => {$(
        const _: fn() = || {
            fn has<T: $($bounds)*>() {}
            $(has::<$type>();)*
        };
    )*};
}
