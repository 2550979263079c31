//! What one process may hold, as `ibv_query_device` reports it.

pub const MAX_PD: u32 = 1 << 20;
pub const MAX_QP: u32 = 1 << 18;
pub const MAX_CQ: u32 = 1 << 20;
pub const MAX_SRQ: u32 = 1 << 18;
pub const MAX_AH: u32 = 1 << 20;
/// Memory regions and memory windows together.
pub const MAX_KEYS: u32 = 1 << 20;

pub const MAX_QUEUE_DEPTH: u32 = (1 << 20) - 1;
pub const MAX_CQ_DEPTH: u32 = (1 << 22) - 1;
pub const MAX_SGE: u32 = 32;
pub const MAX_INLINE: u32 = 1024;
pub const MAX_MESSAGE: u32 = 1 << 30;
/// Reads and atomics in flight on one QP.
pub const MAX_RD_ATOMIC: u8 = 128;

pub const MAX_MULTICAST_GROUPS: u32 = 8192;
pub const MAX_GROUP_MEMBERS: u32 = 56;

pub const COMPLETION_VECTORS: u32 = 4;
pub const GID_TABLE_LEN: u32 = 255;
pub use softcm_abi::PORT;

/// QP numbers are handed to processes in blocks of this size.
pub const QPN_BLOCK: u32 = 1024;
/// The largest payload of one packet between local processes.
pub const LOCAL_SEGMENT: u32 = 16 << 10;

/// Drivers round a queue up to one short of a power of two, and programs come to rely on it.
pub(crate) fn round_depth(wanted: u32) -> u32 {
    (wanted + 1).next_power_of_two() - 1
}
