//! The types of QP. `softcm-cm-core` makes this type public.

/// A value of `enum ibv_qp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QpType(pub u8);

impl QpType {
    /// For a listener that takes requests of every type.
    pub const ANY: Self = Self(0);
    /// Reliable connection.
    pub const RC: Self = Self(2);
    /// Unreliable connection.
    pub const UC: Self = Self(3);
    /// Unreliable datagram.
    pub const UD: Self = Self(4);
    /// The requesting end of an extended reliable connection.
    pub const XRC_SEND: Self = Self(9);
    /// The responding end of an extended reliable connection.
    pub const XRC_RECV: Self = Self(10);

    /// The types that softcm's device has, with their names in C.
    #[doc(hidden)]
    pub const SUPPORTED: [(Self, &str); 3] =
        [(Self::RC, "IBV_QPT_RC"), (Self::UC, "IBV_QPT_UC"), (Self::UD, "IBV_QPT_UD")];

    /// `None` for a type that softcm's device lacks.
    #[doc(hidden)]
    #[inline]
    pub fn from_raw(raw: u32) -> Option<Self> {
        Self::SUPPORTED.into_iter().map(|(known, _)| known).find(|known| u32::from(known.0) == raw)
    }

    /// Such as `RC`.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        let named = Self::SUPPORTED.iter().find(|(known, _)| *known == self);
        named.map_or("?", |(_, name)| name.trim_start_matches("IBV_QPT_"))
    }
}
