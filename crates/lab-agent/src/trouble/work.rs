//! Work that fails, waits long or is polled too late.

use super::{reason, reasons, trouble};
use crate::Lab;
use crate::objects::qp_object;
use softcm_abi::{EventType, WcStatus, ibv_qp_attr, ibv_wc};
use softcm_hooks::Address;
use softcm_lab::text::counted;
use softcm_lab::trace::{Clue, Entry, QpSettings, Topic, TroubleKind};
use softcm_verbs::{
    CallSite, Connection, Consequence, Observation, Posted, Psn, Qpn, RequestFailure, SendFailure,
    Target,
};
use std::time::Duration;

/// One wait as long as this is the timer's doing.
const LONG_TIMER: Duration = Duration::from_millis(100);
/// With shorter timers, the receive has to be this late.
const LONG_WAIT: Duration = Duration::from_secs(1);

const ERROR: TroubleKind = TroubleKind::Note(Topic::ErrorCompletion);
pub(super) const POSTED: &str = "The request was posted";

/// Such as `IBV_WR_SEND of 64 bytes (wr_id 7) on QP 17`.
pub(super) fn describe(qp: Qpn, Posted { request, .. }: Posted<'_>) -> String {
    let place = match request.target {
        Target::Memory { address, .. } | Target::Atomic { address, .. } if address != 0 => {
            format!(" at {address:#x}")
        }
        _ => String::new(),
    };
    let (opcode, bytes) = (request.opcode.c_name(), counted(request.length(), "byte"));
    format!("{opcode} of {bytes}{place} (wr_id {}) on QP {}", request.wr_id, qp.0)
}

fn status_text(status: WcStatus) -> String {
    format!("status {}, {}", status as u32, status.c_name())
}

impl Lab {
    /// The engine's lock is held.
    #[cold]
    pub(crate) fn explain_work(&self, observation: Observation<'_>) {
        match observation {
            Observation::QpModified { qp, attributes, connection } => {
                self.troubles.lock().forget(qp);
                let settings = settings(attributes, connection);
                self.record_call(Entry::Modified { qp: qp_object(qp), settings });
            }
            Observation::SendFailed { qp, work, failure } => self.send_failed(qp, work, failure),
            Observation::RequestFailed { qp, failure, receive } => {
                self.declined(qp, failure, receive)
            }
            Observation::Reported { qp, failure, consequence } => {
                self.reported(qp, failure, consequence)
            }
            Observation::RnrWaited { qp, work, psn, timer, delay } => {
                self.rnr_waited(qp, work, psn, (timer, delay))
            }
            Observation::Lost { cookie, capacity, completion } => {
                self.overrun(Address(cookie), capacity, completion)
            }
            Observation::StalePolled { cookie, completion } => {
                self.stale(Address(cookie), completion)
            }
            Observation::BufferChanged { qp, work } => self.buffer_changed(qp, work),
            Observation::QpChanged { .. }
            | Observation::Completed { .. }
            | Observation::MemoryUsed(_) => {}
        }
    }

    fn send_failed(&self, qp: Qpn, work: Posted<'_>, failure: SendFailure) {
        if let Some(reason) =
            reasons::of_send(failure).filter(|_| failure.status() != WcStatus::WrFlushErr)
        {
            let summary =
                format!("{} completed with {}.", describe(qp, work), status_text(failure.status()));
            self.report(work.site, trouble(ERROR, Some(qp_object(qp)), summary, POSTED, reason));
        }
    }

    /// The requester's note needs this, so it is recorded before the NAK is sent.
    fn declined(&self, qp: Qpn, failure: RequestFailure, receive: Option<CallSite>) {
        let is_routine = matches!(failure, RequestFailure::NoReceive | RequestFailure::CannotFetch);
        let before = (!is_routine).then(|| self.troubles.lock().declined.insert(qp, failure));
        let kind = std::mem::discriminant;
        if before.is_some_and(|before| before.is_none_or(|before| kind(&before) != kind(&failure)))
        {
            let entry = Entry::Declined { qp: qp_object(qp), reason: reasons::of_request(failure) };
            self.record_from(receive.unwrap_or_default(), entry);
        }
    }

    fn reported(&self, qp: Qpn, failure: RequestFailure, consequence: Consequence) {
        let (site, summary) = match consequence {
            Consequence::Receive { status: WcStatus::WrFlushErr, .. } => return,
            Consequence::Receive { wr_id, site, status } => {
                let status = status_text(status);
                (site, format!("A receive (wr_id {wr_id}) on QP {} completed with {status}.", qp.0))
            }
            Consequence::Event(event) => {
                let event = event.c_name();
                (
                    CallSite::default(),
                    format!("QP {} declined its peer's request, and raised {event}.", qp.0),
                )
            }
        };
        let (shown, reason) = ("The receive was posted", reasons::of_request(failure));
        self.report(site, trouble(ERROR, Some(qp_object(qp)), summary, shown, reason));
    }

    /// The program has fetched an event. Those of QPs and CQs were explained when they were raised.
    pub(crate) fn explain_async_event(&self, event: EventType) {
        let (cause, fix) = match event {
            EventType::DeviceFatal => (
                "the device was removed",
                "destroy everything that was made on the device, and close it.",
            ),
            EventType::PortErr => (
                "the link of the device's port went down",
                "wait for IBV_EVENT_PORT_ACTIVE, and then reset and connect the QPs that have failed.",
            ),
            _ => return,
        };
        let (summary, reason) =
            (format!("The device raised {}.", event.c_name()), reason(cause, fix, Clue::Device));
        self.report(self.site_here(), trouble(ERROR, None, summary, "It was fetched", reason));
    }

    fn rnr_waited(&self, qp: Qpn, work: Posted<'_>, psn: Psn, (timer, delay): (u8, Duration)) {
        let mut troubles = self.troubles.lock();
        let wait = troubles.rnr_waits.entry(qp).or_insert((psn, Duration::ZERO));
        let before = if wait.0 == psn { wait.1 } else { Duration::ZERO };
        *wait = (psn, before + delay);
        drop(troubles);
        let limit = if delay >= LONG_TIMER { LONG_TIMER } else { LONG_WAIT };
        if before >= limit || before + delay < limit {
            return;
        }
        self.report_once(work.site, (Topic::RnrStall, timer), || {
            let summary = format!("{} has waited {:.0?} for a receive.", describe(qp, work), before + delay);
            let cause = format!(
                "the peer had no receive posted, and its min_rnr_timer of {timer} makes each try wait {delay:.2?}"
            );
            let shorten = " Or set a shorter min_rnr_timer with ibv_modify_qp and \
                           IBV_QP_MIN_RNR_TIMER: 12 is 0.64 ms, and 0, which librdmacm sets, is the longest.";
            let fix = [reasons::POST_FIRST, if delay >= LONG_TIMER { shorten } else { "" }].concat();
            let reason = reason(cause, fix, Clue::NoReceive);
            trouble(TroubleKind::Note(Topic::RnrStall), Some(qp_object(qp)), summary, POSTED, reason)
        });
    }

    fn overrun(&self, cq: Address, capacity: u32, lost: &ibv_wc) {
        let Some(cq) = self.object_at(cq) else { return };
        self.report_once(CallSite::default(), (Topic::CqOverrun, cq), || {
            let summary = format!("{cq} overran: it lost a completion, and raised IBV_EVENT_CQ_ERR.");
            let cause = format!(
                "it already held its {} when that of wr_id {} on QP {} came",
                counted(capacity, "completion"), lost.wr_id, lost.qp_num
            );
            let fix = "make the CQ as large as all of its queues together, or poll it before posting \
                       more. Failed and flushed requests complete even if they are not signalled.";
            let kind = TroubleKind::Note(Topic::CqOverrun);
            trouble(kind, Some(cq), summary, "", reason(cause, fix, Clue::Origin))
        });
    }

    fn stale(&self, cq: Address, completion: &ibv_wc) {
        let (Some(cq), ibv_wc { wr_id, qp_num, .. }) = (self.object_at(cq), *completion) else {
            return;
        };
        self.report_once(self.site_here(), Topic::StaleCompletion, || {
            let summary =
                format!("A poll of {cq} gave a completion (wr_id {wr_id}) of QP {qp_num}.");
            let cause =
                "that QP has been destroyed, so whatever the wr_id points to may have been freed";
            let fix = "move the QP to the error state and poll all of its completions before \
                       destroying it. Some cards drop such completions, and others keep them.";
            let (kind, reason) = (
                TroubleKind::Note(Topic::StaleCompletion),
                reason(cause, fix, Clue::DestroyedQp(qp_num)),
            );
            trouble(kind, Some(cq), summary, "The CQ was polled", reason)
        });
    }
}

fn settings(attributes: &ibv_qp_attr, connection: Connection) -> QpSettings {
    let Connection { service, path, mtu, leaves_host } = connection;
    QpSettings {
        service: service.name().to_owned(),
        dest_qp_num: attributes.dest_qp_num,
        sq_psn: attributes.sq_psn,
        rq_psn: attributes.rq_psn,
        path_mtu_bytes: mtu.bytes(),
        timeout: attributes.timeout,
        retry_cnt: attributes.retry_cnt,
        rnr_retry: attributes.rnr_retry,
        min_rnr_timer: attributes.min_rnr_timer,
        max_rd_atomic: attributes.max_rd_atomic,
        max_dest_rd_atomic: attributes.max_dest_rd_atomic,
        gids: path.map(|path| (path.source.to_canonical(), path.destination.to_canonical())),
        leaves_host,
    }
}
