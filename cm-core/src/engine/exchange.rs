//! Carrying out a handshake's steps: messages, timers, tables and events.

use softcm_wire::cm::{Mad, Message, SidrRep, SidrStatus};

use super::work::Work;
use super::{Engine, Exchange, Key, RemoteName};
use crate::handshake::{Handshake, Signal, Step, Timer};
use crate::host::{Checked, Envelope, QpOffer, Refusal};
use crate::{DatagramTarget, Event, Offer};

impl Engine {
    pub(super) fn begin_exchange(&mut self, key: Key, handshake: Handshake, envelope: Envelope) {
        self.by_local_id.insert(handshake.terms().local_id, key);
        self.ids[key].exchange = Some(Exchange {
            handshake,
            envelope,
            is_addressed: false,
            remote_names: [None; 2],
            was_ignored: false,
            held: None,
        });
    }

    pub(super) fn remember_peer(&mut self, key: Key, names: [Option<RemoteName>; 2]) {
        if let Some(exchange) = &mut self.ids[key].exchange {
            exchange.remote_names = names;
            self.by_remote.extend(names.into_iter().flatten().map(|name| (name, key)));
        }
    }

    /// Gives the id's handshake, if it has one, an input that cannot fail.
    pub(super) fn drive(
        &mut self,
        key: Key,
        cause: Option<&Message>,
        input: impl FnOnce(&mut Handshake) -> Step,
    ) {
        let Some(exchange) = &mut self.ids[key].exchange else { return };
        let before = exchange.handshake.state();
        let step = input(&mut exchange.handshake);
        if exchange.handshake.state() != before {
            self.report_change(key);
        }
        self.carry_out(key, step, cause);
    }

    /// Gives the id's handshake a call from the program.
    pub(super) fn try_drive(
        &mut self,
        key: Key,
        call: impl FnOnce(&mut Handshake) -> Checked<Step>,
    ) -> Checked<()> {
        let mut outcome = Err(Refusal::NoHandshake { state: self.ids[key].state });
        self.drive(key, None, |handshake| {
            let step = call(handshake);
            outcome = step.as_ref().map(drop).map_err(|&refusal| refusal);
            step.unwrap_or_default()
        });
        outcome
    }

    pub(super) fn carry_out(&mut self, key: Key, step: Step, cause: Option<&Message>) {
        if let Some(exchange) = &mut self.ids[key].exchange
            && exchange.handshake.state().is_over()
        {
            if let [
                Some(RemoteName::Connection { guid, id }),
                Some(RemoteName::Qp { number, .. }),
            ] = exchange.remote_names
            {
                self.host.release_offer(QpOffer { guid, qp_num: number, id });
            }
            for name in exchange.remote_names.iter_mut().filter_map(Option::take) {
                self.by_remote.remove(&name);
            }
        }
        self.release_request(key);
        if let Some(mad) = &step.send {
            self.transmit(key, mad);
        }
        match step.timer {
            Timer::Keep => {}
            Timer::Stop => self.stop_timer(key),
            Timer::Start(wait) => self.start_timer(key, wait),
        }
        if let Some(event) = step.signal.and_then(|signal| self.event_for(key, signal, cause)) {
            self.queue(key, Work::Connection(event));
        }
    }

    pub(super) fn transmit(&mut self, key: Key, mad: &Mad) {
        let id = &mut *self.ids[key];
        let Some(Exchange { envelope, handshake, was_ignored, is_addressed, .. }) =
            &mut id.exchange
        else {
            return;
        };
        *was_ignored = false;
        let terms = handshake.terms();
        let own = QpOffer { guid: terms.local_guid, qp_num: terms.local_qp, id: terms.local_id };
        // These end the peer's side too. The QP must be free for another process before the peer,
        // which may be slow or stopped, has read them.
        if let Message::Rej(_) | Message::Drep(_) = mad.message {
            self.host.release_offer(own);
        }
        // The port may have changed hands since the request was last sent.
        if let (Message::Req(_) | Message::SidrReq(_), Some(crate::Address::Ip(destination))) =
            (&mad.message, id.destination)
            && !std::mem::take(is_addressed)
        {
            // A process that has the request answers its duplicates, even if it no longer listens.
            let listener = || self.host.listener(envelope.device, id.space, destination);
            envelope.peer = self.host.holder_of(own).unwrap_or_else(listener);
        }
        self.host.send(envelope, &mad.to_bytes());
    }

    fn event_for(
        &mut self,
        key: Key,
        signal: Signal,
        cause: Option<&Message>,
    ) -> Option<Event<Key>> {
        Some(match (signal, cause) {
            (Signal::Established, _) => Event::Established,
            (Signal::Unreachable, _) => Event::Unreachable,
            (Signal::Disconnected { timed_out }, _) => Event::Disconnected { timed_out },
            (Signal::TimewaitOver, _) => Event::TimewaitExit,
            (Signal::Rejected, Some(Message::Rej(rejection))) => Event::Rejected {
                reason: rejection.reason,
                private_data: rejection.private_data.into(),
            },
            (Signal::Replied, Some(Message::Rep(reply))) => {
                let terms = self.ids[key].exchange.as_ref()?.handshake.terms();
                Event::ConnectResponse(Offer {
                    qp_num: terms.remote_qp,
                    private_data: reply.private_data.into(),
                    our_limits: terms.limits,
                    retry_count: 0,
                    rnr_retry_count: reply.rnr_retry_count,
                    flow_control: reply.flow_control,
                    srq: reply.srq,
                    ece: reply.ece,
                })
            }
            (Signal::ServiceAnswered, Some(Message::SidrRep(reply))) => {
                self.service_event(key, reply)
            }
            (Signal::Rejected | Signal::Replied | Signal::ServiceAnswered, _) => return None,
        })
    }

    fn service_event(&mut self, key: Key, reply: &SidrRep) -> Event<Key> {
        let id = &mut self.ids[key];
        let private_data = reply.private_data.into();
        if reply.status != SidrStatus::SUCCESS {
            return Event::ServiceRefused { status: reply.status, private_data };
        }
        if let Err(refusal) = id.set_qkey(reply.qkey) {
            return Event::AddrError(refusal.errno());
        }
        let route = id.path.unwrap_or_default().address_vector(id.gid_index());
        let target = DatagramTarget { route, qp_num: reply.qp_num, qkey: reply.qkey };
        Event::ServiceFound { target, private_data }
    }
}
