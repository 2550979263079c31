//! The commands of the byte interface, as an observing host sees them.

/// A command of `<rdma/rdma_user_cm.h>`. Its value is that of its `RDMA_USER_CM_CMD_*` constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the header describes each command")]
pub enum Command {
    CreateId,
    DestroyId,
    BindIp,
    ResolveIp,
    ResolveRoute,
    QueryRoute,
    Connect,
    Listen,
    Accept,
    Reject,
    Disconnect,
    InitQpAttr,
    GetEvent,
    GetOption,
    SetOption,
    Notify,
    JoinIpMcast,
    LeaveMcast,
    MigrateId,
    Query,
    Bind,
    ResolveAddr,
    JoinMcast,
    ResolveIbService,
    WriteCmEvent,
    /// An ACCEPT without parameters, which has no number of its own. Only an `Attempt` tells the
    /// two apart: an `Observation` reports both as [`Accept`](Self::Accept).
    Establish,
}
