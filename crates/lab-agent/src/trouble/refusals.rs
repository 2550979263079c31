//! Calls that fail for a reason that the program could mend.

use super::{c_names, reason, trouble};
use crate::Lab;
use softcm_abi::Errno;
use softcm_cm_core::host::Refusal;
use softcm_hooks::{Call, Verb};
use softcm_lab::trace::{Clue, Object, Reason, Topic, Trouble, TroubleKind};
use softcm_verbs::{CallSite, Error};
use std::cell::Cell;
use std::mem::discriminant;

thread_local! {
    /// The error with which a rule is failing this thread's call.
    static INJECTED: Cell<Option<Errno>> = const { Cell::new(None) };
}

/// Call with the verdict on each attempt.
pub(crate) fn note_injected(errno: Option<Errno>) {
    INJECTED.set(errno);
}

fn refused(call: &str, object: Option<Object>, errno: Errno, reason: Reason) -> Trouble {
    let on = object.map(|object| format!(" on {object}")).unwrap_or_default();
    let summary = format!("{call}{on} failed with {}.", errno.name());
    trouble(
        TroubleKind::Note(Topic::Refused),
        object,
        summary,
        format!("{call} was called"),
        reason,
    )
}

impl Lab {
    pub(crate) fn explain_verb(&self, verb: Verb, error: Error) {
        if INJECTED.take() == Some(error.errno()) || crate::IS_PROBING.get() {
            return;
        }
        let Some((fix, clue)) = advice_on_verb(verb.name, error) else { return };
        let field = if let Error::OutOfRange { field, .. } = error { field } else { "" };
        let likeness = (verb.name, discriminant(&error), field, error.errno());
        self.report_once(self.site_here(), likeness, || {
            let object = verb.object.and_then(|address| self.object_at(address));
            refused(verb.name, object, error.errno(), reason(cause(verb.name, error), fix, clue))
        });
    }

    pub(crate) fn explain_command(&self, call: Call, id: Option<Object>, refusal: Refusal) {
        if INJECTED.take() == Some(refusal.errno()) || crate::IS_PROBING.get() {
            return;
        }
        let Some((fix, clue)) = advice_on_command(refusal) else { return };
        self.report_once(self.site_here(), (call, discriminant(&refusal)), || {
            refused(call.name(), id, refusal.errno(), reason(refusal, fix, clue))
        });
    }

    pub(crate) fn explain_dropped_request(&self, listener: Object, backlog: u32) {
        self.report_once(CallSite::default(), (Topic::RequestDropped, listener), || {
            let summary = format!("The listener {listener} dropped a connection request.");
            let cause = format!(
                "its backlog of {backlog} was full of requests that had not been fetched. The client \
                 hears nothing, and asks again only after its time-out, which is seconds"
            );
            let fix = "give rdma_listen a backlog as large as the number of clients that can connect \
                       at once, and fetch requests promptly.";
            let kind = TroubleKind::Note(Topic::RequestDropped);
            trouble(kind, Some(listener), summary, "", reason(cause, fix, Clue::Backlog))
        });
    }
}

fn cause(verb: &str, error: Error) -> String {
    let errno = match error {
        Error::Host(errno) => errno,
        Error::AttributesMissing(mask) => {
            return format!("attr_mask also needs {}", c_names("IBV_QP_", mask.iter_names()));
        }
        Error::AttributesNotAllowed(mask) => {
            return format!(
                "this change of state cannot set {}",
                c_names("IBV_QP_", mask.iter_names())
            );
        }
        _ => return error.to_string(),
    };
    match errno.0 {
        libc::EFAULT if verb.contains("reg_mr") => {
            "the memory is not all mapped, or is read-only and was to be registered for writing"
        }
        libc::ENODATA => "the GID table has no entry at sgid_index",
        libc::ETIMEDOUT => {
            "the destination GID is not an address of this host, and no host answers for it"
        }
        libc::ENETUNREACH => "the link is down, or there is no route to the destination GID",
        _ => return error.to_string(),
    }
    .to_owned()
}

/// `None` if the refusal is no mistake, cannot be mended, or is a finding's business.
fn advice_on_verb(verb: &str, error: Error) -> Option<(&'static str, Clue)> {
    use Error::*;
    let is_query =
        verb.starts_with("ibv_query_") || matches!(verb, "ibv_get_pkey_index" | "ibv_set_ece");
    let is_creation = !verb.contains("post") && verb != "ibv_modify_qp";
    Some(match error {
        Empty | Removed | OutOfMemory | InUse { .. } | WindowsBound { .. } => return None,
        // Asking is how a program finds out what there is, and librdmacm offers ECE to every QP.
        Host(_) | Unsupported(_) | OutOfRange { .. } if is_query => return None,
        Host(errno) => match errno.0 {
            libc::EFAULT => {
                ("register only memory that is mapped with the rights asked for.", Clue::None)
            }
            libc::ENODATA => (FIND_GID, Clue::None),
            libc::ETIMEDOUT | libc::ENETUNREACH => (
                "wait for an active port, and use the GID that the peer reported. For another host, run with --roce.",
                Clue::None,
            ),
            libc::EMFILE => {
                ("close channels that are not needed, or raise RLIMIT_NOFILE.", Clue::None)
            }
            _ => return None,
        },
        Unsupported(_) => (
            "do without it when the card lacks it. ibv_query_device_ex shows most of what a card has.",
            Clue::BeyondCard,
        ),
        OutOfRange { field, .. } if field.contains("inline") && is_creation => (
            "ask for less inline data, and try smaller sizes on failure, since no query gives the limit.",
            Clue::BeyondCard,
        ),
        OutOfRange { .. } if is_creation => (WITHIN_LIMITS, Clue::BeyondCard),
        OutOfRange { .. } if verb == "ibv_modify_qp" => (WITHIN_LIMITS, Clue::None),
        OutOfRange { .. } => {
            ("keep each request within the capacities that the queue was made with.", Clue::Origin)
        }
        TooLong { .. } => ("split the message into requests of at most max_msg_sz.", Clue::None),
        RegionTooLong { .. } => ("register the memory as several regions.", Clue::BeyondCard),
        LockLimit { .. } => {
            ("raise RLIMIT_MEMLOCK (ulimit -l), or keep less memory registered.", Clue::None)
        }
        TooMany { .. } => ("destroy objects that are no longer needed, or share them.", Clue::None),
        QueueFull { .. } if verb.contains("recv") => (
            "count the receives that are outstanding, or make the queue deeper. After a refusal, \
             go on from bad_wr.",
            Clue::Origin,
        ),
        QueueFull { .. } | SlotsHeld { .. } => (
            "signal a request at least once in each queue's depth, and poll its completion before \
             posting more. After a refusal, go on from bad_wr: the requests before it were posted.",
            Clue::Origin,
        ),
        WrongState(_) | IllegalTransition { .. } => (
            "move a QP through INIT, RTR and RTS in turn. Receives can be posted from INIT on, and \
             sends only in RTS. A QP that has failed must go through RESET.",
            Clue::QpSettings,
        ),
        StillDraining => {
            ("wait for IBV_EVENT_SQ_DRAINED, or until sq_draining is 0.", Clue::QpSettings)
        }
        AttributesMissing(_) | AttributesNotAllowed(_) => (
            "set in attr_mask just the attributes that this change of state takes for this type of QP.",
            Clue::None,
        ),
        NoSuchObject | WrongHandle => {
            ("use an object only until it is destroyed, and leave its fields alone.", Clue::None)
        }
        Inherited => ("make the child's objects after fork.", Clue::None),
        OtherOwner(_) => {
            ("make objects that work together on one context and protection domain.", Clue::None)
        }
        WrongQpType(_) | UnsuitableRequest { .. } => (
            "choose work that this type of QP has. Reads and atomics cannot be inline, and an atomic \
             needs 8 bytes at an address that is a multiple of 8.",
            Clue::Origin,
        ),
        HasSharedQueue => ("post the receive with ibv_post_srq_recv.", Clue::Origin),
        NotAttached => ("detach a QP only from a group that it was attached to.", Clue::None),
        RemoteWithoutLocalWrite => ("add IBV_ACCESS_LOCAL_WRITE.", Clue::None),
        GidFamiliesDiffer => (FIND_GID, Clue::None),
        NotPersistent => ("do without that right.", Clue::BeyondCard),
        BadArgument(_) | WrongWindow | Key(_) => ("correct that argument.", Clue::None),
    })
}

const FIND_GID: &str = "look the GID up in the port's table, and set ah_attr.grh.sgid_index to the \
                        entry of the GID that the peer was told. Entry 0 is link-local.";
const WITHIN_LIMITS: &str =
    "keep it within the limits that ibv_query_device and ibv_query_port report.";

fn advice_on_command(refusal: Refusal) -> Option<(&'static str, Clue)> {
    use Refusal::*;
    let fix = match refusal {
        NoEvent | DeviceRemoved | IdDestroyed | NoFreeHandle | Host(_) => return None,
        PortHeld { address, space } | PortHeldWithWildcard { address, space } => {
            let port = address.socket_addr().map_or(0, |address| address.port());
            let fix = "bind another port, or port 0 for any. A port is free again once its id is destroyed.";
            return Some((fix, Clue::PortHeld { port, space: space as u16 }));
        }
        UnknownOption { .. }
        | UnknownQuery(_)
        | NotImplemented
        | NoSubnetManager
        | IpoibOnRoce
        | NoNetworkInterface
        | GroupNotIpv4(_) => {
            return Some(("do without it on RoCE.", Clue::BeyondCard));
        }
        WrongState { .. }
        | WrongHandshakeState { .. }
        | NoHandshake { .. }
        | NotOnDevice
        | AlreadyEstablished
        | AlreadyListening => {
            "wait for each step's event before the next call. After a failure or a disconnection, \
             destroy the id and make a new one."
        }
        NoFreePort => "destroy ids that are finished, or widen net.ipv4.ip_local_port_range.",
        PrivilegedPort(_) => "bind a port from 1024 up.",
        AddressNotLocal(_) | NoDeviceHas(_) => {
            "bind an address of an RDMA device, or the wildcard."
        }
        MissingScope(_) => "set sin6_scope_id to the index of the interface.",
        MixedFamilies { .. } => "use one address family for the source and the destination.",
        NoRoute(_) => "connect to an address that this host has a route to.",
        PrivateDataTooLong { .. } => {
            "send the rest after the connection is up. A request holds 56 bytes, an acceptance 196 \
             and a rejection 148."
        }
        NoSuchHandle(_) | HandleDestroyed | ChannelClosed | OtherChannel { .. } | OtherProcess => {
            "use an id only in the process that made it, and only until it or its channel is destroyed."
        }
        ServiceOutsidePortSpace
        | WildcardGroup
        | WrongQpType { .. }
        | NoQpAttributes(_)
        | BadQkey { .. }
        | ReservedRejectReason(_)
        | ZeroTimeout
        | BadValue { .. }
        | NoSuchGroup
        | CommandTooShort { .. }
        | ResponseTooLong { .. }
        | BadAddress
        | UnknownSourceFamily
        | NoConnParams
        | NoPrimaryPath
        | Caller(_) => "correct that argument.",
    };
    Some((fix, Clue::None))
}
