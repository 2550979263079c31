//! Why a verb was refused. A reason becomes an error number only at the edge.

use crate::KeyFailure;
use crate::hot_path::rarely;
use softcm_abi::{Errno, QpMask, QpState, QpType, WrOpcode};

pub type Result<T> = std::result::Result<T, Error>;

/// Names of fields and features are as in C, and are only for showing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the object does not exist, or is being destroyed")]
    NoSuchObject,
    #[error("the object's handle has been overwritten")]
    WrongHandle,

    #[error("the object belongs to the parent of this forked process")]
    Inherited,
    #[error("{0} belongs to another device context or protection domain")]
    OtherOwner(&'static str),
    #[error("{users} other objects still use this one")]
    InUse { users: u32 },
    #[error("{windows} memory windows are still bound to the region")]
    WindowsBound { windows: u32 },
    #[error("the limit of {limit} such objects has been reached")]
    TooMany { limit: u32 },
    #[error("memory has run out")]
    OutOfMemory,
    #[error("the queue is full: it already holds its {depth} requests")]
    QueueFull { depth: u32 },
    #[error(
        "the send queue of {depth} is full: {finished} of its requests have finished, but each keeps \
         its slot until its own or a later completion is polled, and {}",
        if *.is_signalled { "the CQ holds such a completion" } else { "none of them was signalled" }
    )]
    SlotsHeld { depth: u32, finished: u32, is_signalled: bool },
    #[error("the message has {length} bytes, and the port's max_msg_sz is {limit}")]
    TooLong { length: u64, limit: u32 },
    #[error("the region has {length} bytes, and the device's max_mr_size is {limit}")]
    RegionTooLong { length: u64, limit: u64 },
    #[error(
        "the region's pages take {wanted} bytes, {held} are registered already, RLIMIT_MEMLOCK is \
         {limit}, and the process lacks CAP_IPC_LOCK"
    )]
    LockLimit { wanted: u64, held: u64, limit: u64 },
    #[error("{field} is {value}, and must be from {least} to {most}")]
    OutOfRange { field: &'static str, value: u32, least: u32, most: u32 },
    #[error("{0} is missing or invalid")]
    BadArgument(&'static str),
    #[error("the QP is in {}", .0.c_name())]
    WrongState(QpState),
    #[error("a QP cannot go from {} to {}", .from.c_name(), .to.c_name())]
    IllegalTransition { from: QpState, to: QpState },
    #[error("the QP is in SQD, and its send queue has not drained yet")]
    StillDraining,
    #[error("this change of state also needs {0:?}")]
    AttributesMissing(QpMask),
    #[error("this change of state cannot set {0:?}")]
    AttributesNotAllowed(QpMask),
    #[error("a {} QP cannot do this", .0.name())]
    WrongQpType(QpType),
    #[error("a {} QP cannot carry {} with this target and data", .service.name(), .opcode.c_name())]
    UnsuitableRequest { opcode: WrOpcode, service: QpType },
    #[error("the QP takes its receives from a shared queue")]
    HasSharedQueue,
    #[error("the QP is not attached to that group")]
    NotAttached,
    #[error("remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too")]
    RemoteWithoutLocalWrite,
    #[error("IBV_ACCESS_FLUSH_PERSISTENT needs persistent memory")]
    NotPersistent,
    #[error("one of the source and destination GIDs is an IPv4 address, and the other is not")]
    GidFamiliesDiffer,
    #[error("the memory window is of the wrong type, or is already bound")]
    WrongWindow,
    #[error(transparent)]
    Key(#[from] KeyFailure),
    #[error("the device does not support {0}")]
    Unsupported(&'static str),
    #[error("the device has been removed")]
    Removed,
    #[error("no event is waiting")]
    Empty,
    /// The system refused, or a fault rule did.
    #[error("{}", std::io::Error::from_raw_os_error(.0.0))]
    Host(Errno),
}

impl Error {
    pub fn errno(self) -> Errno {
        Errno(match self {
            Self::NoSuchObject
            | Self::OtherOwner(_)
            | Self::OutOfRange { .. }
            | Self::TooLong { .. }
            | Self::RegionTooLong { .. }
            | Self::BadArgument(_)
            | Self::WrongState(_)
            | Self::IllegalTransition { .. }
            | Self::StillDraining
            | Self::AttributesMissing(_)
            | Self::AttributesNotAllowed(_)
            | Self::WrongQpType(_)
            | Self::UnsuitableRequest { .. }
            | Self::HasSharedQueue
            | Self::NotAttached
            | Self::RemoteWithoutLocalWrite
            | Self::NotPersistent
            | Self::GidFamiliesDiffer
            | Self::WrongWindow
            | Self::WindowsBound { .. }
            | Self::Key(_) => libc::EINVAL,
            Self::WrongHandle => libc::ENOENT,
            Self::Inherited => libc::EACCES,
            Self::InUse { .. } => libc::EBUSY,
            Self::LockLimit { limit: 0, .. } => libc::EPERM,
            Self::TooMany { .. }
            | Self::OutOfMemory
            | Self::QueueFull { .. }
            | Self::SlotsHeld { .. }
            | Self::LockLimit { .. } => libc::ENOMEM,
            Self::Unsupported(_) => libc::EOPNOTSUPP,
            Self::Removed => libc::EIO,
            Self::Empty => libc::EAGAIN,
            Self::Host(errno) => errno.0,
        })
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::Host(errno)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Host(errno.into())
    }
}

#[inline(always)]
pub fn require<E>(condition: bool, otherwise: E) -> std::result::Result<(), E> {
    if condition {
        return Ok(());
    }
    rarely();
    Err(otherwise)
}

#[inline(always)]
pub fn within(
    field: &'static str,
    value: impl TryInto<u32>,
    range: std::ops::RangeInclusive<u32>,
) -> Result<u32> {
    let (value, (least, most)) = (value.try_into().unwrap_or(u32::MAX), range.into_inner());
    require(least <= value && value <= most, Error::OutOfRange { field, value, least, most })
        .map(|()| value)
}

pub(crate) fn unused(users: u32) -> Result<()> {
    require(users == 0, Error::InUse { users })
}
