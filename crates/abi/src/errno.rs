//! Error numbers. `softcm-cm-core` makes this type public, so what is not hidden here must stay.

use std::fmt;

/// The positive error number that Linux gives in the same situation.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Errno(pub i32);

macro_rules! errnos {
    ($($name:ident = $value:literal, $meaning:literal;)*) => {
        impl Errno {
            $(#[doc = $meaning] pub const $name: Self = Self($value);)*

            fn describe(self) -> Option<(&'static str, &'static str)> {
                match self.0 {
                    $($value => Some((stringify!($name), $meaning)),)*
                    _ => None,
                }
            }
        }
    };
}

errnos! {
    ENOENT = 2, "no such id or membership";
    ENXIO = 6, "the id is gone, as after its device's removal";
    EBADF = 9, "the channel is closed";
    EAGAIN = 11, "no event is queued";
    ENOMEM = 12, "no handle is free";
    EACCES = 13, "the port is privileged";
    EFAULT = 14, "bad pointer";
    ENODEV = 19, "no RDMA device has that address";
    EINVAL = 22, "bad argument, or wrong state for this call";
    ENOSPC = 28, "too little room for the response";
    ENOSYS = 38, "unknown option";
    EPROTONOSUPPORT = 93, "the service id is outside the id's port space";
    EAFNOSUPPORT = 97, "unknown address family";
    EADDRINUSE = 98, "the address and port are taken";
    EADDRNOTAVAIL = 99, "the address is not local, or a wildcard conflicts with it";
    ENETUNREACH = 101, "no route to the destination";
    EISCONN = 106, "already established";
    ETIMEDOUT = 110, "no answer";
    EHOSTUNREACH = 113, "the destination cannot be reached";
    ENOTSUPP = 524, "not offered on RoCEv2";
}

macro_rules! named {
    ($($name:ident)*) => { &[$((stringify!($name), Errno(libc::$name))),*] };
}

#[doc(hidden)]
impl Errno {
    pub const EIO: Self = Self(libc::EIO);

    /// The errors that rules and reports know by name. Where two share a number, the first is written.
    pub const NAMED: &[(&str, Self)] = named! {
        ENOMEM EINVAL EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG EBADF EAGAIN EWOULDBLOCK EACCES EFAULT
        EBUSY EEXIST ENODEV ENFILE EMFILE ENOSPC EPIPE ERANGE ENOSYS ENODATA ENOLINK ECOMM EPROTO
        EOVERFLOW EMSGSIZE EPROTONOSUPPORT EOPNOTSUPP ENOTSUP EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL
        ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN
        ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY EINPROGRESS EREMOTEIO EDQUOT ECANCELED
    };

    /// Such as `EINVAL`, or else `errno 200`.
    pub fn name(self) -> String {
        let named = Self::NAMED.iter().find(|(_, errno)| *errno == self);
        named.map_or_else(|| format!("errno {}", self.0), |(name, _)| (*name).to_owned())
    }
}

#[doc(hidden)]
impl From<rustix::io::Errno> for Errno {
    fn from(errno: rustix::io::Errno) -> Self {
        Self(errno.raw_os_error())
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.describe() {
            Some((name, _)) => f.write_str(name),
            None => write!(f, "errno {}", self.0),
        }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.describe() {
            Some((name, meaning)) => write!(f, "{name} ({meaning})"),
            None => std::io::Error::from_raw_os_error(self.0).fmt(f),
        }
    }
}

impl std::error::Error for Errno {}
