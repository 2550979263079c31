//! The sizes that softcm is built for. No [`Card`](crate::Card) may offer more.

pub const MAX_SGE: u32 = 32;
pub const MAX_INLINE: u32 = 1024;
/// Memory regions and memory windows together.
pub const MAX_KEYS: u32 = 1 << 20;
pub const MAX_RD_ATOMIC: u8 = 128;
pub const GID_TABLE_LEN: u32 = 255;
/// QP numbers are handed to processes in blocks of this size.
pub const QPN_BLOCK: u32 = 1024;
