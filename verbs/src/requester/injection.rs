//! Sends that a fault rule makes fail, loses or delays.

use super::Pause;
use super::transmit::Stop;
use crate::engine::Resources;
use crate::qp::Qp;
use crate::{Engine, Header, Host, Op, Psn, Qpn, Result, SendFailure, SendRequest, Syndrome};
use softcm_abi::{QpState, QpType, SendFlags, WcStatus};
use std::collections::VecDeque;
use std::time::Duration;

/// What a fault rule does to a request. None of these holds up the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkFault {
    /// It is never carried out. Once all earlier work has completed it completes with this status,
    /// and the QP fails.
    Fails(WcStatus),
    /// It starts this much later, and later requests wait behind it.
    Late(Duration),
    /// It never arrives, however often it is sent.
    Lost,
    /// It is carried out, but for this long nothing is heard of it or of later requests.
    LateAck(Duration),
}

/// What becomes of work when its turn comes, instead of or before its being sent.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    /// Reported once all earlier work has completed.
    Fails(SendFailure),
    Lost,
    LateAck(Duration),
}

#[derive(Default)]
pub(super) struct LateAcks {
    /// Responses from each sequence number on are not heard until its time.
    pauses: VecDeque<(Psn, Duration)>,
    unheard: Vec<(Op, Header, Vec<u8>)>,
}

impl<H: Host> Engine<H> {
    #[cold]
    pub fn post_faulty_send(
        &mut self,
        qpn: Qpn,
        request: SendRequest,
        fault: WorkFault,
    ) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let length = qp.check_send(&self.resources.card, &request, 0)?;
        qp.take_in(&mut self.resources, request, length, Some(fault));
        Ok(())
    }
}

impl WorkFault {
    pub(super) fn fate(self) -> Option<Fate> {
        match self {
            Self::Fails(status) => Some(Fate::Fails(SendFailure::Injected(status))),
            Self::Late(_) => None,
            Self::Lost => Some(Fate::Lost),
            Self::LateAck(time) => Some(Fate::LateAck(time)),
        }
    }
}

impl Qp {
    /// It is the turn of work that has a fate.
    #[cold]
    pub(super) fn meet_fate<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        fate: Fate,
    ) -> std::result::Result<(), Stop> {
        let (is_reliable, requester) = (self.service == QpType::RC, &mut self.requester);
        let work = &mut requester.queue[requester.cursor];
        let is_fenced =
            work.request.flags.contains(SendFlags::FENCE) && !requester.awaited.is_empty();
        match fate {
            Fate::Fails(failure) => return Err(Stop::Failed(failure)),
            _ if work.packets == 0 && self.state != QpState::Rts || is_fenced => {
                return Err(Stop::Wait);
            }
            Fate::Lost if requester.cursor > 0 => return Err(Stop::Wait),
            Fate::Lost if is_reliable => {
                (work.first_psn, work.packets) =
                    (requester.next, self.summary.packets_for(work.length));
                return Err(Stop::Gone);
            }
            Fate::Lost => {
                let packets = match self.service {
                    QpType::UD => 1,
                    _ => self.summary.packets_for(work.length),
                };
                requester.skip_to(requester.next.plus(packets));
                self.complete_oldest(resources, WcStatus::Success);
            }
            Fate::LateAck(time) => {
                work.fate = None;
                if is_reliable {
                    let until = resources.host.now().saturating_add(time);
                    let late = requester.late_acks.get_or_insert_default();
                    late.pauses.push_back((requester.next, until));
                    requester.hears_at_once = false;
                    resources.remind(self.number, until);
                }
            }
        }
        Ok(())
    }

    pub(super) fn why_unanswered(&self) -> SendFailure {
        match self.requester.queue.front().and_then(|work| work.fate.as_deref()) {
            Some(Fate::Lost) => SendFailure::Lost,
            _ => SendFailure::NoAnswer,
        }
    }

    /// Whether a response is to be acted on now. If it is to be late, it is kept until then.
    #[cold]
    pub(super) fn hears_now<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        op: Op,
        header: &Header,
        payload: &[u8],
    ) -> bool {
        let is_in_flight = op != Op::Resume && self.requester.is_in_flight(header.psn);
        let Some(late) = &mut self.requester.late_acks else { return self.service == QpType::RC };
        let Some(&(first_late, _)) = late.pauses.front() else { return true };
        let is_late = is_in_flight && !header.psn.is_before(first_late);
        if !is_late && late.unheard.is_empty() {
            return true;
        }
        late.unheard.push((op, *header, payload.to_vec()));
        if is_late && late.unheard.len() == 1 {
            // It may be the only acknowledgement of earlier requests.
            self.acknowledge(resources, first_late);
        }
        false
    }

    /// Acts on the responses whose time has come.
    pub(crate) fn hear_late_acks<H: Host>(&mut self, resources: &mut Resources<H>, now: Duration) {
        let Some(late) = &mut self.requester.late_acks else { return };
        let due = late.pauses.iter().take_while(|(_, until)| *until <= now).count();
        if late.pauses.drain(..due).count() == 0 {
            return;
        }
        let unheard = std::mem::take(&mut late.unheard);
        if late.pauses.is_empty() {
            self.forget_late_acks();
        }
        for (op, header, payload) in unheard {
            if self.is_receiving() {
                self.take_response(resources, op, &header, &payload);
            }
        }
        // The peer may have gone since it answered.
        if self.requester.is_idle() && self.requester.pause == Some(Pause::Dropped) {
            self.requester.pause = None;
            resources.set_timer(self.number, &mut self.requester.deadline, None);
            self.transmit(resources);
        }
    }

    #[inline]
    pub(crate) fn forget_late_acks(&mut self) {
        if self.requester.late_acks.is_some() {
            (self.requester.late_acks, self.requester.hears_at_once) = (None, true);
        }
    }

    /// A remote error is one that the responder found, so it fails too. A request that was never
    /// sent can have one only by injection.
    #[cold]
    pub(super) fn share_injected_failure<H: Host>(
        &mut self,
        resources: &mut Resources<H>,
        status: WcStatus,
    ) {
        let syndrome = match status {
            WcStatus::RemInvReqErr => Syndrome::InvalidRequest,
            WcStatus::RemAccessErr => Syndrome::AccessError,
            WcStatus::RemOpErr => Syndrome::OperationError,
            _ => return,
        };
        if self.service == QpType::RC && self.route.allows_direct_copies() {
            self.touch_peer(resources, syndrome.to_raw());
        }
    }
}
