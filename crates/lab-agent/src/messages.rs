//! Connection messages: recording them, and losing, repeating, holding or refusing them.
//!
//! A rule meets a message once: as it arrives or, if the rule does not apply to its receiver, as it
//! leaves. The connection manager's lock may be held throughout.

use crate::Lab;
use crate::places;
use crate::session::Member;
use softcm_cm_core::host::Envelope;
use softcm_fabric::ProcessId;
use softcm_hooks::Direction;
use softcm_lab::cluster::Place;
use softcm_lab::fault::{Action, Firing, Point};
use softcm_lab::trace::{Entry, Way};
use softcm_os::threads;
use softcm_wire::cm::{
    CommId, Kind, Mad, MadBytes, Message, Rej, RejectReason, SidrRep, SidrStatus, Subject,
};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// How often to look whether other processes have completed a burst.
const BURST_CHECK: Duration = Duration::from_millis(1);

/// A message and its way.
#[derive(Clone, Copy)]
struct InTransit {
    direction: Direction,
    envelope: Envelope,
    bytes: MadBytes,
}

pub(crate) struct Held {
    transit: InTransit,
    due: Instant,
    bursts: Vec<Firing<'static>>,
}

impl Lab {
    pub(crate) fn carry_message(
        &'static self,
        direction: Direction,
        envelope: &Envelope,
        bytes: &MadBytes,
    ) {
        if direction == Direction::Leaving {
            self.note_message(Way::Sent, bytes);
        }
        let transit = InTransit { direction, envelope: *envelope, bytes: *bytes };
        (0..self.copies_to_pass_now(transit)).for_each(|_| self.pass_on(&transit));
    }

    /// Whether the manager should now act on what it has made up for a dead peer.
    pub(crate) fn admit_made_up(&'static self, envelope: &Envelope, mad: &Mad) -> bool {
        let (envelope, bytes) = (*envelope, mad.to_bytes());
        let transit = InTransit { direction: Direction::Arriving, envelope, bytes };
        let copies = self.copies_to_pass_now(transit);
        (1..copies).for_each(|_| self.hold(transit, Duration::ZERO, Vec::new()));
        copies > 0
    }

    pub(crate) fn note_message(&self, way: Way, bytes: &MadBytes) {
        if let Ok(kind) = Kind::of(bytes) {
            self.record(Entry::Message { way, kind: kind.to_string(), bytes: bytes.to_vec() });
        }
    }

    fn pass_on(&self, InTransit { direction, envelope, bytes }: &InTransit) {
        if *direction == Direction::Arriving {
            self.note_message(Way::Received, bytes);
        }
        self.node().pass_on(*direction, envelope, bytes);
    }

    fn copies_to_pass_now(&'static self, transit: InTransit) -> usize {
        let Ok(mad) = Mad::parse(&transit.bytes) else { return 1 };
        let (point, leaving) =
            (Point::Message(mad.message.kind()), transit.direction == Direction::Leaving);
        let receiver = u32::try_from(transit.envelope.peer.0).ok().map(ProcessId);
        if leaving && receiver == Some(self.process) {
            return 1;
        }
        self.survey_message(&mad, leaving);
        let other_host = || self.host.and(Place::of(transit.envelope.destination));
        let receiver = (receiver.map(|process| Member::Process(self.host_number(), process)))
            .or_else(|| other_host().map(|place| Member::Host(place.host)));
        let is_left_to_receiver =
            |rule| leaving && receiver.is_some_and(|member| self.session.applies(rule, member));
        let [from, to] =
            [mad.message.sender(), mad.message.receiver()].map(|id| id.map_or(0, |id| id.0));

        let (mut copies, mut delay, mut bursts) = (1, Duration::ZERO, Vec::new());
        let (mut is_lost, mut refusal) = (false, None);
        let own = CommId(if leaving { from } else { to });
        let subject = places::Subject::Message(&mad.message, own, transit.envelope.device);
        for firing in self.reach(point, subject, |rule, _| !is_left_to_receiver(rule)) {
            self.fire(&firing, None, if leaving { (from, to) } else { (to, from) });
            match firing.rule.action {
                Action::Drop => is_lost = true,
                Action::Reject(reason) => refusal = Some(reason),
                Action::Duplicate => copies += 1,
                Action::Delay(time) => delay += time,
                Action::Burst(_) => bursts.push(firing),
                _ => {}
            }
        }
        if is_lost {
            self.note_message(Way::Dropped, &transit.bytes);
        } else if let Some(reason) = refusal {
            self.refuse(&transit, &mad, reason, delay);
        } else if delay.is_zero() && bursts.is_empty() {
            return copies;
        } else {
            (0..copies).for_each(|_| self.hold(transit, delay, bursts.clone()));
        }
        0
    }

    /// Answers in the receiver's place. The receiver of a reply has an id, and is told too.
    fn refuse(&self, transit: &InTransit, mad: &Mad, reason: u16, delay: Duration) {
        let rejection = |local_id, remote_id, subject| {
            let reason = RejectReason(reason);
            Message::Rej(Rej { local_id, remote_id, subject, reason, ..Rej::default() })
        };
        let (back, onward) = match &mad.message {
            Message::Req(request) => (rejection(CommId(0), request.local_id, Subject::REQ), None),
            Message::Rep(reply) => (
                rejection(reply.remote_id, reply.local_id, Subject::REP),
                Some(rejection(reply.local_id, reply.remote_id, Subject::REQ)),
            ),
            Message::SidrReq(request) => {
                let (request_id, service_id) = (request.request_id, request.service_id);
                let status = SidrStatus(reason as u8);
                (SidrRep { request_id, service_id, status, ..SidrRep::default() }.into(), None)
            }
            _ => return,
        };
        let direction = match transit.direction {
            Direction::Leaving => Direction::Arriving,
            Direction::Arriving => {
                self.note_message(Way::Received, &transit.bytes);
                Direction::Leaving
            }
        };
        let reverse = InTransit { direction, envelope: transit.envelope.reversed(), ..*transit };
        for (way, message) in [(reverse, Some(back)), (*transit, onward)] {
            let Some(message) = message else { continue };
            let way = InTransit { bytes: Mad::new(mad.transaction_id, message).to_bytes(), ..way };
            self.note_message(Way::Sent, &way.bytes);
            if way.direction == Direction::Leaving && delay.is_zero() {
                self.pass_on(&way);
            } else {
                self.hold(way, delay, Vec::new());
            }
        }
    }

    fn hold(&self, transit: InTransit, delay: Duration, bursts: Vec<Firing<'static>>) {
        if let Some(holder) = self.held.get() {
            // The thread never ends.
            let _ = holder.send(Held { transit, due: Instant::now() + delay, bursts });
        }
    }

    pub(crate) fn start_holding_messages(&'static self) -> rustix::io::Result<()> {
        if self.held.get().is_none() {
            let (sender, arrivals) = mpsc::channel();
            threads::spawn_internal(c"softcm/delay", move || self.release_when_due(&arrivals))?;
            self.held.get_or_init(|| sender);
        }
        Ok(())
    }

    fn release_when_due(&self, arrivals: &Receiver<Held>) {
        let mut waiting: Vec<Held> = Vec::new();
        loop {
            let now = Instant::now();
            let is_free =
                |held: &mut Held| held.due <= now && held.bursts.iter().all(Firing::has_gathered);
            for held in waiting.extract_if(.., is_free) {
                self.node().command(|| self.pass_on(&held.transit));
            }
            let wait = |held: &Held| held.due.checked_duration_since(now).unwrap_or(BURST_CHECK);
            waiting.extend(match waiting.iter().map(wait).min() {
                Some(wait) => arrivals.recv_timeout(wait).ok(),
                None => arrivals.recv().ok(),
            });
            waiting.extend(arrivals.try_iter());
        }
    }
}
