//! The words that rules, traces and reports share, spelt as in rdma-core's headers.

use softcm_abi::WcStatus;
pub(crate) use softcm_hooks::names;
pub use softcm_hooks::{Call, Work};

names! {
    /// Work that a call starts and an event ends.
    pub Step {
        ResolveAddr = "resolve-addr",
        ResolveRoute = "resolve-route",
    }

}

/// The errors that a connected queue pair's work can end with.
pub(crate) const COMPLETION_ERRORS: &[(&str, WcStatus)] = &[
    ("RETRY_EXC_ERR", WcStatus::RetryExcErr),
    ("RNR_RETRY_EXC_ERR", WcStatus::RnrRetryExcErr),
    ("REM_ACCESS_ERR", WcStatus::RemAccessErr),
    ("REM_INV_REQ_ERR", WcStatus::RemInvReqErr),
    ("REM_OP_ERR", WcStatus::RemOpErr),
    ("REM_ABORT_ERR", WcStatus::RemAbortErr),
    ("BAD_RESP_ERR", WcStatus::BadRespErr),
    ("RESP_TIMEOUT_ERR", WcStatus::RespTimeoutErr),
    ("LOC_LEN_ERR", WcStatus::LocLenErr),
    ("LOC_QP_OP_ERR", WcStatus::LocQpOpErr),
    ("LOC_PROT_ERR", WcStatus::LocProtErr),
    ("LOC_ACCESS_ERR", WcStatus::LocAccessErr),
    ("WR_FLUSH_ERR", WcStatus::WrFlushErr),
    ("FATAL_ERR", WcStatus::FatalErr),
    ("GENERAL_ERR", WcStatus::GeneralErr),
];

/// Reads and writes an event by its name, for `#[serde(with = …)]`.
pub(crate) mod event_name {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use softcm_abi::EventKind;

    pub(crate) fn serialize<S: Serializer>(event: &EventKind, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(event.name())
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<EventKind, D::Error> {
        let name = String::deserialize(from)?;
        let known = EventKind::ALL.iter().find(|event| event.name() == name);
        known.copied().ok_or_else(|| Error::custom(format!("unknown event `{name}`")))
    }
}
