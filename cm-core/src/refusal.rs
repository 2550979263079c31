//! Why a call was refused. Checks return a [`Refusal`], and only the public edge makes it an errno.

use std::fmt;

use crate::{Address, Errno, HandshakeState, IdState, PortSpace, QpState, QpType, RejectReason};

/// The outcome of a call, with the reason for a failure.
pub type Checked<T> = Result<T, Refusal>;

/// The check that a call failed. `Display` says it in a clause, without a capital or a full stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "`Display` describes each variant")]
pub enum Refusal {
    // The state of the id.
    WrongState { found: IdState, needed: &'static [IdState] },
    WrongHandshakeState { found: HandshakeState, needed: &'static [HandshakeState] },
    NoHandshake { state: IdState },
    AlreadyEstablished,
    AlreadyListening,
    NotOnDevice,
    IdDestroyed,
    DeviceRemoved,

    // Addresses and ports.
    PortHeld { address: Address, space: PortSpace },
    PortHeldWithWildcard { address: Address, space: PortSpace },
    NoFreePort,
    PrivilegedPort(u16),
    AddressNotLocal(Address),
    NoDeviceHas(Address),
    MissingScope(Address),
    MixedFamilies { destination: Address },
    NoRoute(Address),
    ServiceOutsidePortSpace,
    IpoibOnRoce,
    NoNetworkInterface,
    WildcardGroup,
    GroupNotIpv4(Address),

    // Other arguments.
    PrivateDataTooLong { length: usize, limit: usize },
    WrongQpType { found: QpType, needed: &'static [QpType] },
    NoQpAttributes(QpState),
    BadQkey { offered: u32, own: u32 },
    ReservedRejectReason(RejectReason),
    ZeroTimeout,
    BadValue { field: &'static str, value: u32 },

    // Handles and channels.
    NoSuchHandle(u32),
    NoSuchGroup,
    HandleDestroyed,
    OtherChannel { owner: u64 },
    OtherProcess,
    ChannelClosed,
    NoEvent,
    NoFreeHandle,

    // Commands as bytes.
    CommandTooShort { length: usize, needed: usize },
    ResponseTooLong { length: usize, room: usize },
    BadAddress,
    UnknownSourceFamily,
    NoConnParams,
    NoPrimaryPath,
    NoSubnetManager,
    UnknownOption { level: u32, name: u32 },
    UnknownQuery(u32),
    NotImplemented,

    // A bare errno from a `Host`, as for an injected fault, or from the shim's `Caller`.
    Host(Errno),
    Caller(Errno),
}

impl Refusal {
    /// What Linux gives for it.
    pub fn errno(self) -> Errno {
        use Refusal::*;
        match self {
            WrongState { .. }
            | WrongHandshakeState { .. }
            | NoHandshake { .. }
            | AlreadyListening
            | NotOnDevice
            | MissingScope(_)
            | MixedFamilies { .. }
            | IpoibOnRoce
            | WildcardGroup
            | PrivateDataTooLong { .. }
            | WrongQpType { .. }
            | NoQpAttributes(_)
            | BadQkey { .. }
            | ReservedRejectReason(_)
            | ZeroTimeout
            | BadValue { .. }
            | OtherChannel { .. }
            | OtherProcess
            | CommandTooShort { .. }
            | BadAddress
            | NoConnParams
            | NoPrimaryPath
            | NoSubnetManager => Errno::EINVAL,
            AlreadyEstablished => Errno::EISCONN,
            IdDestroyed | DeviceRemoved => Errno::ENXIO,
            PortHeld { .. } => Errno::EADDRINUSE,
            PortHeldWithWildcard { .. } | NoFreePort | AddressNotLocal(_) => Errno::EADDRNOTAVAIL,
            PrivilegedPort(_) => Errno::EACCES,
            NoDeviceHas(_) | NoNetworkInterface => Errno::ENODEV,
            NoRoute(_) => Errno::ENETUNREACH,
            ServiceOutsidePortSpace => Errno::EPROTONOSUPPORT,
            GroupNotIpv4(_) => Errno::ENOTSUPP,
            NoSuchHandle(_) | NoSuchGroup | HandleDestroyed => Errno::ENOENT,
            ChannelClosed => Errno::EBADF,
            NoEvent => Errno::EAGAIN,
            NoFreeHandle => Errno::ENOMEM,
            ResponseTooLong { .. } => Errno::ENOSPC,
            UnknownSourceFamily => Errno::EAFNOSUPPORT,
            UnknownOption { .. } | UnknownQuery(_) | NotImplemented => Errno::ENOSYS,
            Host(errno) | Caller(errno) => errno,
        }
    }
}

/// Private data, padded with zeros to fill its field in a message.
pub(crate) fn private_field<const N: usize>(data: &[u8]) -> Checked<[u8; N]> {
    softcm_wire::cm::padded(data)
        .ok_or(Refusal::PrivateDataTooLong { length: data.len(), limit: N })
}

/// Writes "`what` is A, and the call needs B, C or D".
fn mismatch<T: Copy, Name: fmt::Display>(
    f: &mut fmt::Formatter<'_>,
    what: &str,
    found: T,
    needed: &[T],
    name: impl Fn(T) -> Name,
) -> fmt::Result {
    write!(f, "{what} {}, and the call needs", name(found))?;
    needed.iter().enumerate().try_for_each(|(place, &choice)| {
        let separator = match place {
            0 => "",
            _ if place + 1 == needed.len() => " or",
            _ => ",",
        };
        write!(f, "{separator} {}", name(choice))
    })
}

fn qp_type_name(qp_type: QpType) -> String {
    match qp_type {
        QpType::RC => "RC".into(),
        QpType::UC => "UC".into(),
        QpType::UD => "UD".into(),
        QpType::XRC_SEND => "XRC_SEND".into(),
        QpType::XRC_RECV => "XRC_RECV".into(),
        QpType(number) => number.to_string(),
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Refusal::*;
        match *self {
            WrongState { found, needed } => {
                mismatch(f, "the id is in state", found, needed, IdState::name)
            }
            WrongHandshakeState { found, needed } => {
                mismatch(f, "the connection is in state", found, needed, HandshakeState::name)
            }
            NoHandshake { state } => write!(
                f,
                "the id is in state {}, and has not sent or received a request",
                state.name()
            ),
            AlreadyEstablished => write!(f, "the connection is already established"),
            AlreadyListening => write!(f, "the id is a listener"),
            NotOnDevice => write!(f, "the id has no device until it binds or resolves an address"),
            IdDestroyed => write!(f, "the id has been destroyed"),
            DeviceRemoved => write!(f, "the id's device was removed"),
            PortHeld { address, .. } => write!(f, "another id holds {address}"),
            PortHeldWithWildcard { address, .. } => write!(
                f,
                "another id holds the port of {address}, and a wildcard cannot share a port"
            ),
            NoFreePort => write!(f, "no ephemeral port is free"),
            PrivilegedPort(port) => write!(f, "port {port} needs CAP_NET_BIND_SERVICE"),
            AddressNotLocal(address) => write!(f, "{address} is not a local address"),
            NoDeviceHas(address) => write!(f, "no RDMA device has the address {address}"),
            MissingScope(address) => write!(f, "the link-local address {address} needs a scope id"),
            MixedFamilies { destination } => {
                write!(f, "{destination} is not in the address family of the id's source")
            }
            NoRoute(address) => write!(f, "there is no route to {address}"),
            ServiceOutsidePortSpace => write!(f, "the service id is outside the id's port space"),
            IpoibOnRoce => write!(f, "the IPoIB port space cannot use a RoCE device"),
            NoNetworkInterface => write!(f, "on RoCE the call needs an IP address, not AF_IB"),
            WildcardGroup => write!(f, "a wildcard is not a multicast group"),
            GroupNotIpv4(group) => write!(f, "only IPv4 groups can be joined, not {group}"),
            PrivateDataTooLong { length, limit } => {
                write!(f, "{length} bytes of private data were given where {limit} fit")
            }
            WrongQpType { found, needed } => {
                mismatch(f, "the id's QP type is", found, needed, qp_type_name)
            }
            NoQpAttributes(state) => {
                write!(f, "there are attributes for the QP states Init, Rtr and Rts, not {state:?}")
            }
            BadQkey { offered: 0, .. } => write!(f, "the Q_Key is zero"),
            BadQkey { offered, own } => {
                write!(f, "the Q_Key is {offered:#x}, and the id already has {own:#x}")
            }
            ReservedRejectReason(RejectReason(reason)) => {
                write!(f, "a program may reject with reason 28 or 35, not {reason}")
            }
            ZeroTimeout => write!(f, "the timeout is zero"),
            BadValue { field, value } => write!(f, "the {field} cannot be {value}"),
            NoSuchHandle(handle) => write!(f, "no id has the handle {handle}"),
            NoSuchGroup => write!(f, "the multicast group was never joined, or has been left"),
            HandleDestroyed => write!(f, "another thread is destroying the id"),
            OtherChannel { owner } => write!(f, "the id belongs to event channel {owner}"),
            OtherProcess => write!(f, "the two channels belong to different processes"),
            ChannelClosed => write!(f, "the event channel is closed"),
            NoEvent => write!(f, "no event is queued"),
            NoFreeHandle => write!(f, "the process has no room for another handle"),
            CommandTooShort { length, needed } => {
                write!(f, "the command has {length} bytes, and needs {needed}")
            }
            ResponseTooLong { length, room } => {
                write!(f, "the response needs {length} bytes, and there is room for {room}")
            }
            BadAddress => write!(f, "an address has an unknown family or the wrong size"),
            UnknownSourceFamily => write!(f, "the source address has an unknown family"),
            NoConnParams => write!(f, "the command has no connection parameters"),
            NoPrimaryPath => write!(f, "none of the path records is a primary path"),
            NoSubnetManager => write!(f, "the call asks a subnet manager, and RoCE has none"),
            UnknownOption { level, name } => write!(f, "level {level} has no option {name}"),
            UnknownQuery(query) => write!(f, "there is no query {query}"),
            NotImplemented => write!(f, "the command is not implemented, as on Linux"),
            Host(errno) => write!(f, "the host refused with {errno}"),
            Caller(errno) => write!(f, "a pointer or descriptor in the command gave {errno}"),
        }
    }
}
