//! The connection manager's events. `softcm-cm-core` makes this type public.

use std::fmt;

macro_rules! event_kinds {
    ($($variant:ident = $value:literal, $name:literal;)*) => {
        /// A value of `enum rdma_cm_event_type`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum EventKind {
            $(#[doc = concat!("`RDMA_CM_EVENT_", $name, "`")] $variant = $value,)*
        }

        impl EventKind {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[doc(hidden)]
            pub fn from_code(code: u32) -> Option<Self> {
                Self::ALL.get(code as usize).copied()
            }

            /// Linux's name, less its `RDMA_CM_EVENT_`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

event_kinds! {
    AddrResolved = 0, "ADDR_RESOLVED";
    AddrError = 1, "ADDR_ERROR";
    RouteResolved = 2, "ROUTE_RESOLVED";
    RouteError = 3, "ROUTE_ERROR";
    ConnectRequest = 4, "CONNECT_REQUEST";
    ConnectResponse = 5, "CONNECT_RESPONSE";
    ConnectError = 6, "CONNECT_ERROR";
    Unreachable = 7, "UNREACHABLE";
    Rejected = 8, "REJECTED";
    Established = 9, "ESTABLISHED";
    Disconnected = 10, "DISCONNECTED";
    DeviceRemoval = 11, "DEVICE_REMOVAL";
    MulticastJoin = 12, "MULTICAST_JOIN";
    MulticastError = 13, "MULTICAST_ERROR";
    AddrChange = 14, "ADDR_CHANGE";
    TimewaitExit = 15, "TIMEWAIT_EXIT";
    AddrinfoResolved = 16, "ADDRINFO_RESOLVED";
    AddrinfoError = 17, "ADDRINFO_ERROR";
    User = 18, "USER";
    Internal = 19, "INTERNAL";
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
