//! Why a verb failed.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("an argument is invalid, or the object is in the wrong state")]
    Invalid,
    #[error("another object still uses this one")]
    Busy,
    #[error("a queue or table is full")]
    Full,
    #[error("the device does not support this")]
    Unsupported,
    #[error("the device has been removed")]
    Removed,
    #[error("no event is waiting")]
    Empty,
    #[error("{}", std::io::Error::from_raw_os_error(*.0))]
    Host(i32),
}

impl Error {
    pub fn errno(self) -> i32 {
        match self {
            Self::Invalid => libc::EINVAL,
            Self::Busy => libc::EBUSY,
            Self::Full => libc::ENOMEM,
            Self::Unsupported => libc::EOPNOTSUPP,
            Self::Removed => libc::EIO,
            Self::Empty => libc::EAGAIN,
            Self::Host(errno) => errno,
        }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Host(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// `Invalid` unless `condition` holds.
#[inline]
pub(crate) fn require(condition: bool) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid) }
}

impl From<Error> for softcm_abi::Errno {
    fn from(error: Error) -> Self {
        Self(error.errno())
    }
}
