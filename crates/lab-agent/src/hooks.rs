//! What the lab does for each hook.

use crate::trouble::note_injected;
use crate::{IS_PROBING, Lab};
use softcm_abi::Errno;
use softcm_cm_core::host::Envelope;
use softcm_hooks::{
    Address, Attempt, Call, Direction, Hooks, Notice, Queue, Request, Target, Work,
};
use softcm_lab::fault::Point;
use softcm_lab::trace::{Entry, Object};
use softcm_verbs::{CallSite, Observation, WorkFault};
use softcm_wire::cm::MadBytes;

impl Hooks for Lab {
    fn time_scale(&self) -> u32 {
        self.session.settings.time_scale.max(1)
    }

    fn admit(&'static self, attempt: Attempt<'_>) -> Result<(), Errno> {
        let verdict = match attempt {
            Attempt::Call(call, object) => {
                self.pass(Point::Call(call), object.and_then(|it| self.object_at(it))).map(drop)
            }
            Attempt::Create(call, plug) => self.pass_on_device(Point::Call(call), plug),
            Attempt::Work(work, queue) => {
                self.pass(Point::Work(work), self.object_at(queue)).map(drop)
            }
            Attempt::Cm(attempt) => self.admit_step(attempt),
            Attempt::Lookup => self.lookup(),
        };
        note_injected(verdict.err());
        verdict
    }

    fn watches_work(&'static self) -> bool {
        self.session.settings.surveys || self.has_posting_rule()
    }

    fn may_watch_work(&'static self) -> bool {
        self.session.settings.expects_rules || self.watches_work()
    }

    fn admit_work(&'static self, queue: Address, request: Request<'_>) -> Option<WorkFault> {
        let work = match request {
            Request::Send(request) => Work::of(request.opcode)?,
            Request::Receive { .. } => Work::Recv,
        };
        self.pass(Point::Work(work), self.object_at(queue)).ok()?
    }

    fn call_site(&'static self) -> CallSite {
        if self.checks() { self.site_here() } else { CallSite::default() }
    }

    fn watches_memory(&self) -> bool {
        self.session.settings.watches_memory
    }

    fn carry(&'static self, direction: Direction, envelope: &Envelope, mad: &MadBytes) {
        self.carry_message(direction, envelope, mad);
    }

    fn notice(&'static self, notice: Notice<'_>) {
        if let Notice::Verbs(Observation::Completed { completion, .. }) = notice {
            self.session.note_completion(completion);
        }
        match notice {
            Notice::Cm(observation) => self.observe(observation),
            Notice::Verbs(Observation::QpChanged { qp, state }) => self.qp_changed(qp, state),
            Notice::Verbs(Observation::Completed { .. }) => {}
            Notice::Verbs(Observation::MemoryUsed(used)) => self.check_pages(used),
            Notice::Verbs(_)
            | Notice::Refused { .. }
            | Notice::Registered(_)
            | Notice::Armed(_)
            | Notice::Fetched { .. }
            | Notice::AsyncEvent(_)
            | Notice::Acked { .. }
                if !self.checks() => {}
            Notice::Verbs(observation) => self.explain_work(observation),
            Notice::Refused { verb, error } => self.explain_verb(verb, error),
            Notice::Failed { call, object, errno } => {
                let object = object.and_then(|address| self.object_at(address));
                self.record_call(Entry::Failed { call, object, errno: errno.0 });
            }

            Notice::Created(created) => self.created(created),
            Notice::Registered(region) => self.registered(region),
            Notice::Destroying(address) => self.destroying(address),
            Notice::Destroyed(address) => self.destroyed(address),
            Notice::ContextClosed(context) => self.context_closed(context),
            Notice::ChannelOpened { number, fd } => self.channel_opened(number, fd),
            Notice::ChannelClosed { number } => self.channel_closed(number),
            Notice::DeviceRemoved { name } => {
                self.record(Entry::DeviceRemoved { device: name.to_owned() })
            }
            Notice::Announced => self.follow_changes(),

            Notice::Armed(cq) => self.count_arming(cq),
            Notice::Fetched { object, queue: Queue::Completion } => self.count_fetch(object),
            Notice::Fetched { object, queue } => {
                self.tell_checker_of(object, |object| Entry::Fetched { object, queue, count: 1 })
            }
            Notice::AsyncEvent(event) => self.explain_async_event(event),
            Notice::Acked { object, queue: Queue::Completion, count } => {
                self.count_acks(object, count)
            }
            Notice::Acked { object, queue, count } => {
                self.tell_checker_of(object, |object| Entry::Acked { object, queue, count })
            }
            Notice::Resumed => self.record(Entry::Resumed),

            Notice::Entered { call, id } => self.enter_wrapped(call, id),
            Notice::Left => self.leave_wrapped(),
            Notice::Probing(is_probing) => IS_PROBING.set(is_probing),
            Notice::CmEventReturned { event, id, kind, status } => {
                if let Some((object, charged)) = self.event_returned(kind, status) {
                    self.remember(id, object, None);
                    self.remember(event, charged, None);
                }
            }
            Notice::CmEventAcked(event) => {
                if let Some(object) = self.forget(event).filter(|_| self.checks()) {
                    self.record(Entry::Acked { object, queue: Queue::Cm, count: 1 });
                }
            }

            Notice::Loading => self.note_loading(),
            Notice::Faulted { signal } => self.note_fault(signal),
            Notice::Crashing { signal, is_fault } => self.note_crash(signal, is_fault),
            Notice::Panicked => self.session.note_internal_error(),
        }
    }

    fn begin_wait(&'static self, call: Call, target: Target) -> bool {
        if let (Call::DestroyCq, Target::Object(cq)) = (call, target) {
            self.await_acks(cq);
        }
        let object = match target {
            Target::Object(address) => self.object_at(address),
            Target::Channel(fd) => self.channel_at(fd),
        };
        object.is_some_and(|object| self.note_waiting(call, object))
    }
}

impl Lab {
    fn tell_checker_of(&self, address: Address, entry: impl FnOnce(Object) -> Entry) {
        if let Some(object) = self.object_at(address) {
            self.session.await_reader();
            self.record_call(entry(object));
        }
    }
}
