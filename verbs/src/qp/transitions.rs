//! Which changes of state are legal, and which attributes each must and may set.

use crate::{Error, require};
use softcm_abi::{QpMask as M, QpState, QpType};

struct Rule {
    required: M,
    optional: M,
}

fn rule(from: QpState, to: QpState, service: QpType) -> Option<Rule> {
    use QpState::*;
    let only = |applies: bool, mask: M| if applies { mask } else { M::empty() };
    let connected = |mask| only(service != QpType::UD, mask);
    let reliable = |mask| only(service == QpType::RC, mask);

    // Who may use the QP: a Q_Key for datagrams, access rights for a connection.
    let admission = if service == QpType::UD { M::QKEY } else { M::ACCESS_FLAGS };
    let placement = M::PKEY_INDEX | M::PORT | admission;
    let retries = M::TIMEOUT | M::RETRY_CNT | M::RNR_RETRY | M::MAX_QP_RD_ATOMIC;
    let responding = M::MAX_DEST_RD_ATOMIC | M::MIN_RNR_TIMER;
    let migration = connected(M::ALT_PATH | M::PATH_MIG_STATE);
    let while_sending = M::CUR_STATE | admission | migration | reliable(M::MIN_RNR_TIMER);

    let (required, optional) = match (from, to) {
        (_, Reset) => (M::empty(), M::empty()),
        (Reset, Init) => (placement, M::empty()),
        (Reset, _) => return None,
        (_, Err) => (M::empty(), M::empty()),
        (Init, Init) => (M::empty(), placement),
        (Init, Rtr) => (
            connected(M::AV | M::PATH_MTU | M::DEST_QPN | M::RQ_PSN) | reliable(responding),
            M::PKEY_INDEX | admission | connected(M::ALT_PATH),
        ),
        (Rtr, Rts) => (M::SQ_PSN | reliable(retries), while_sending),
        (Rts | Sqd, Rts) => (M::empty(), while_sending),
        (Rts, Sqd) => (M::empty(), M::EN_SQD_ASYNC_NOTIFY),
        (Sqd, Sqd) => (
            M::empty(),
            M::PKEY_INDEX
                | admission
                | migration
                | connected(M::AV)
                | reliable(M::PORT | retries | responding),
        ),
        _ => return None,
    };
    Some(Rule { required, optional })
}

pub(super) fn check(from: QpState, to: QpState, service: QpType, mask: M) -> crate::Result<()> {
    let Rule { required, optional } =
        rule(from, to, service).ok_or(Error::IllegalTransition { from, to })?;
    require(mask.contains(required), Error::AttributesMissing(required - mask))?;
    let extra = mask - (required | optional | M::STATE);
    require(extra.is_empty(), Error::AttributesNotAllowed(extra))
}
