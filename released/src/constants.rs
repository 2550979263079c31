//! Constants, discriminants and the names that go with them.

use softcm_cm_core::{
    Errno, EventKind, Flow, HandshakeState, IdState, MessageKind, PortSpace, QpState, QpType,
    RejectReason, SidrStatus,
};

/// Each constant has its value, and can be a pattern.
macro_rules! constants {
    ($($owner:ident { $($name:ident = $value:literal),* $(,)? })*) => {$($(
        assert!(matches!($owner($value), $owner::$name), stringify!($owner::$name));
    )*)*};
}

macro_rules! discriminants {
    ($($owner:ident { $($variant:ident = $value:literal $($name:literal)?),* $(,)? })*) => {$($(
        assert_eq!($owner::$variant as i64, $value, stringify!($owner::$variant));
        $(assert_eq!($owner::$variant.name(), $name);)?
    )*)*};
}

#[test]
fn constants_keep_their_values() {
    constants! {
        Errno {
            ENOENT = 2, ENXIO = 6, EBADF = 9, EAGAIN = 11, ENOMEM = 12, EACCES = 13, EFAULT = 14,
            ENODEV = 19, EINVAL = 22, ENOSPC = 28, ENOSYS = 38, EPROTONOSUPPORT = 93,
            EAFNOSUPPORT = 97, EADDRINUSE = 98, EADDRNOTAVAIL = 99, ENETUNREACH = 101,
            EISCONN = 106, ETIMEDOUT = 110, EHOSTUNREACH = 113, ENOTSUPP = 524,
        }
        QpType { ANY = 0, RC = 2, UC = 3, UD = 4, XRC_SEND = 9, XRC_RECV = 10 }
        RejectReason {
            NO_QP = 1, NO_RESOURCES = 3, TIMEOUT = 4, UNSUPPORTED = 5, INVALID_COMM_ID = 6,
            INVALID_SERVICE_ID = 8, INVALID_TRANSPORT = 9, STALE_CONNECTION = 10, INVALID_GID = 12,
            INVALID_MTU = 26, CONSUMER = 28, VENDOR_OPTION = 35,
        }
        SidrStatus { SUCCESS = 0, UNSUPPORTED = 1, REJECTED = 2 }
    }
}

#[test]
fn variants_keep_their_numbers_and_names() {
    discriminants! {
        EventKind {
            AddrResolved = 0 "ADDR_RESOLVED", AddrError = 1 "ADDR_ERROR",
            RouteResolved = 2 "ROUTE_RESOLVED", RouteError = 3 "ROUTE_ERROR",
            ConnectRequest = 4 "CONNECT_REQUEST", ConnectResponse = 5 "CONNECT_RESPONSE",
            Unreachable = 7 "UNREACHABLE", Rejected = 8 "REJECTED", Established = 9 "ESTABLISHED",
            Disconnected = 10 "DISCONNECTED", DeviceRemoval = 11 "DEVICE_REMOVAL",
            MulticastJoin = 12 "MULTICAST_JOIN", AddrChange = 14 "ADDR_CHANGE",
            TimewaitExit = 15 "TIMEWAIT_EXIT", User = 18 "USER", Internal = 19 "INTERNAL",
        }
        Flow { Continue = 0, Destroy = 1 }
        HandshakeState {
            Idle = 0 "IDLE", ReqSent = 1 "REQ_SENT", MraReqRcvd = 2 "MRA_REQ_RCVD",
            ReqRcvd = 3 "REQ_RCVD", RepSent = 4 "REP_SENT", MraRepRcvd = 5 "MRA_REP_RCVD",
            RepRcvd = 6 "REP_RCVD", Established = 7 "ESTABLISHED", DreqSent = 8 "DREQ_SENT",
            DreqRcvd = 9 "DREQ_RCVD", Timewait = 10 "TIMEWAIT", SidrReqSent = 11 "SIDR_REQ_SENT",
            SidrReqRcvd = 12 "SIDR_REQ_RCVD",
        }
        IdState {
            Idle = 0 "IDLE", AddrBound = 1 "ADDR_BOUND", AddrQuery = 2 "ADDR_QUERY",
            AddrResolved = 3 "ADDR_RESOLVED", RouteQuery = 4 "ROUTE_QUERY",
            RouteResolved = 5 "ROUTE_RESOLVED", Listen = 6 "LISTEN", Connect = 7 "CONNECT",
            Disconnect = 8 "DISCONNECT", DeviceRemoval = 9 "DEVICE_REMOVAL",
        }
        MessageKind {
            Req = 0 "REQ", Mra = 1 "MRA", Rej = 2 "REJ", Rep = 3 "REP", Rtu = 4 "RTU",
            Dreq = 5 "DREQ", Drep = 6 "DREP", SidrReq = 7 "SIDR_REQ", SidrRep = 8 "SIDR_REP",
        }
        PortSpace { Ipoib = 0x002, Tcp = 0x106, Udp = 0x111, Ib = 0x13f }
        QpState { Init = 0, Rtr = 1, Rts = 2, Other = 3 }
    }
}

/// The one `const fn`.
const _: &str = MessageKind::Req.name();
