//! The cause and the fix of each way in which work fails.

use super::{c_names, reason};
use softcm_abi::Access;
use softcm_lab::trace::{Clue, KeyFault, KeyUse, Reason};
use softcm_verbs::{KeyFailure, KeyProblem, RequestFailure, SendFailure};

const SAME_MTU: &str = "give both QPs the same path_mtu: exchange each port's active_mtu, and take \
                        the smaller.";
const KEEP_MAPPED: &str = "deregister memory before it is freed or unmapped, and only after its \
                           work has completed.";
pub(super) const POST_FIRST: &str = "post the receive before the peer can send, as before \
                                     rdma_connect or rdma_accept, or send only with credits.";

fn of_key(KeyFailure { key, address, length, problem }: KeyFailure, is_remote: bool) -> Reason {
    let (problem, fault, fix) = match problem {
        KeyProblem::Lacks(access) => {
            let names = c_names("IBV_ACCESS_", access.iter_names());
            let fix = format!("register the region with {names}.");
            (format!("lacks {names}"), KeyFault::Access, fix)
        }
        other => {
            let (problem, fault, fix) = key_problem(other);
            (problem.to_owned(), fault, fix.to_owned())
        }
    };
    let name = if is_remote { "rkey" } else { "lkey" };
    let clue = Clue::Key(KeyUse { key, address, length, is_remote, fault });
    reason(format!("the {name} {key:#x} {problem}"), fix, clue)
}

fn key_problem(problem: KeyProblem) -> (&'static str, KeyFault, &'static str) {
    match problem {
        KeyProblem::Unknown => (
            "is that of no region or window",
            KeyFault::Invalid,
            "register the memory with ibv_reg_mr, and use that region's key.",
        ),
        KeyProblem::Deregistered => (
            "is that of a region which has been deregistered",
            KeyFault::Invalid,
            "keep a region until its work has completed.",
        ),
        KeyProblem::LocalKey => ("is a region's lkey", KeyFault::Invalid, "give peers mr->rkey."),
        KeyProblem::RemoteKey => {
            ("is a region's rkey", KeyFault::Invalid, "put mr->lkey in an ibv_sge.")
        }
        KeyProblem::Unbound => (
            "is that of a window which is not bound",
            KeyFault::Invalid,
            "wait until the bind has completed, and invalidate only after the last access.",
        ),
        KeyProblem::OtherPd => (
            "belongs to another protection domain than the QP",
            KeyFault::OtherPd,
            "register the memory in the protection domain that the QP was made in.",
        ),
        KeyProblem::Lacks(_) => ("lacks a right", KeyFault::Access, "register it with that right."),
        KeyProblem::WindowUsedLocally => (
            "is that of a window, which serves only remote access",
            KeyFault::Access,
            "use the lkey of the window's region.",
        ),
        KeyProblem::OtherQp => (
            "is that of a window which is bound to another QP",
            KeyFault::Access,
            "bind a type 2 window on the QP by which the peer will use it.",
        ),
        KeyProblem::OutOfBounds => (
            "does not cover all of the bytes",
            KeyFault::Bounds,
            "keep the address and the length within the region. The address is not an offset, \
             unless the region is zero-based.",
        ),
    }
}

/// `None` for a flush.
pub(super) fn of_send(failure: SendFailure) -> Option<Reason> {
    use SendFailure::*;
    let (fix, clue) = match failure {
        Flushed | NoPath => return None,
        Key(failure) => return Some(of_key(failure, false)),
        Injected(status) => ("handle the error.", Clue::Injected(short(status.c_name()))),
        Lost => ("handle the error.", Clue::Injected("lose".to_owned())),
        NotSupported(_) => {
            ("check device_cap_flags and atomic_cap before using such work.", Clue::None)
        }
        Unmapped => (KEEP_MAPPED, Clue::None),
        BadAddressHandle => (
            "make the address handle in the QP's protection domain, and keep it until the send has \
             completed.",
            Clue::None,
        ),
        Bind(_) => (
            "register the region with IBV_ACCESS_MW_BIND in the window's protection domain, and \
             invalidate a type 2 window before it is bound again.",
            Clue::None,
        ),
        Invalidate(_) => (INVALIDATE, Clue::None),
        OpcodeNotOffered { .. } => ("use an RC QP for this kind of work.", Clue::Origin),
        MtuMismatch { .. } => (SAME_MTU, Clue::PathMtu),
        BadResponse => ("give both QPs the same path_mtu and matching PSNs.", Clue::None),
        PeerFoundInvalid => (
            "check the size of the peer's receive, both path MTUs, and the peer's qp_access_flags \
             and max_dest_rd_atomic.",
            Clue::PeerDeclined,
        ),
        PeerRefusedAccess => (
            "check the rkey, the remote address and length, and the rights of the peer's region.",
            Clue::PeerDeclined,
        ),
        PeerFailed => ("check the lkey and the buffer of the peer's receive.", Clue::PeerDeclined),
        NoAnswer => ("check that the peer's QP is in RTR, and names this one.", Clue::NoAnswer),
        NoReceive => {
            let cause =
                "the peer had no receive posted, and the tries that rnr_retry allows ran out";
            return Some(reason(
                cause,
                format!("{POST_FIRST} An rnr_retry of 7 waits for ever."),
                Clue::NoReceive,
            ));
        }
    };
    Some(reason(failure, fix, clue))
}

const INVALIDATE: &str = "invalidate only the current rkey of a bound type 2 window.";

/// A rule names a status without its prefix.
fn short(status: &str) -> String {
    status.trim_start_matches("IBV_WC_").to_owned()
}

pub(super) fn of_request(failure: RequestFailure) -> Reason {
    use RequestFailure::*;
    let (fix, clue) = match failure {
        Key(failure) => return of_key(failure, true),
        ReceiveKey(failure) => {
            let inner = of_key(failure, false);
            return Reason { cause: format!("in the receive, {}", inner.cause), ..inner };
        }
        NotEnabled(access) => {
            let names = c_names("IBV_ACCESS_", access.iter_names());
            let fix = match access.contains(Access::REMOTE_WRITE) {
                true => format!("put {names} in the QP's qp_access_flags."),
                false => format!(
                    "put {names} in the QP's qp_access_flags. With librdmacm, connect and accept \
                     with responder_resources and initiator_depth above 0."
                ),
            };
            return reason(format!("the QP's qp_access_flags lack {names}"), fix, Clue::None);
        }
        NoReceive | CannotFetch => (POST_FIRST, Clue::NoReceive),
        Malformed => ("give both QPs the same path_mtu and matching PSNs.", Clue::None),
        MtuMismatch { .. } => (SAME_MTU, Clue::PathMtu),
        GidMismatch => {
            ("set sgid_index to the entry of the GID that the peer was told.", Clue::None)
        }
        CqOverrun => ("make the CQ as large as all of its queues together.", Clue::None),
        NoReadResources | TooManyReads | ReadDepthExceeded { .. } => (
            "keep the requester's max_rd_atomic (initiator_depth) at or below the responder's \
             max_dest_rd_atomic (responder_resources), and both above 0.",
            Clue::ReadDepth,
        ),
        Misaligned => ("aim an atomic at an address that is a multiple of 8.", Clue::None),
        Invalidate(_) => (INVALIDATE, Clue::None),
        Unmapped | ReceiveUnmapped => (KEEP_MAPPED, Clue::None),
        ReceiveTooShort { .. } => (
            "post receives as large as the largest message. On UD, add 40 bytes for the header.",
            Clue::None,
        ),
        InjectedAtReceive(status) => ("handle the error.", Clue::Injected(short(status.c_name()))),
        InjectedAtPeer(_) => ("handle the error.", Clue::InjectedAtPeer),
    };
    reason(failure, fix, clue)
}
