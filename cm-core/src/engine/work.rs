//! Each id's queue of events. They wait in order, and one thread at a time runs the id's handler.

use std::net::IpAddr;

use softcm_sync::ThreadToken;

use super::{CallbackState, Engine, Handler, Key};
use crate::host::{Attempt, Interface, Observation};
use crate::{Event, Flow, IdNumber, IdState, Result};

/// An event that waits for its handler. As in Linux, the id's state changes only on delivery.
pub(super) enum Work {
    Address(Result<Option<(IpAddr, Interface)>>),
    Route(Result<()>),
    /// From the handshake; dropped unless the id's state expects it.
    Connection(Event<Key>),
    /// Delivered in any state.
    Notice(Event<Key>),
}

/// A callback that the holder must make, and then report with [`Engine::end_callback`].
#[must_use]
pub(crate) struct Callback {
    pub(crate) key: Key,
    pub(crate) number: IdNumber,
    pub(crate) handler: Handler,
    pub(crate) event: Event<(Key, IdNumber)>,
}

impl Engine {
    pub(super) fn queue(&mut self, key: Key, work: Work) {
        self.ids[key].work.push_back(work);
        self.schedule(key);
    }

    fn schedule(&mut self, key: Key) {
        let id = &mut self.ids[key];
        if id.callback == CallbackState::Idle && id.handler.is_some() && !id.work.is_empty() {
            id.callback = CallbackState::Queued;
            self.ready.push_back(key);
        }
    }

    /// Gives back the handler that was replaced, to be dropped without the lock.
    pub(crate) fn set_handler(&mut self, key: Key, handler: Handler) -> Option<Handler> {
        let old = self.ids[key].handler.replace(handler);
        self.schedule(key);
        old
    }

    pub(crate) fn begin_callback(&mut self) -> Option<Callback> {
        while let Some(key) = self.ready.pop_front() {
            let Some(id) = self.ids.get_mut(key) else { continue };
            id.callback = CallbackState::Idle;
            let work = id.work.pop_front();
            let Some(event) = work.and_then(|work| self.finish(key, work)) else {
                self.schedule(key);
                continue;
            };
            let event = event.map_child(|child| (child, self.ids[child].number));
            let id = &mut self.ids[key];
            let handler = id.handler.take().expect("only an id with a handler is scheduled");
            id.callback =
                CallbackState::Running { thread: ThreadToken::current(), destroy_after: false };
            let number = id.number;
            self.observe(Observation::Event {
                id: number,
                kind: event.kind(),
                status: event.status(),
            });
            return Some(Callback { key, number, handler, event });
        }
        None
    }

    /// Gives back the handlers that are no longer needed, to be dropped without the lock.
    pub(crate) fn end_callback(
        &mut self,
        key: Key,
        handler: Handler,
        flow: Flow,
    ) -> [Option<Handler>; 2] {
        let id = &mut self.ids[key];
        let destroy_after =
            matches!(id.callback, CallbackState::Running { destroy_after: true, .. });
        id.callback = CallbackState::Idle;
        if destroy_after || flow == Flow::Destroy {
            return [Some(handler), self.destroy(key)];
        }
        // The callback may have set a new handler, which replaces this one.
        let retired =
            if id.handler.is_some() { Some(handler) } else { id.handler.replace(handler) };
        self.schedule(key);
        [retired, None]
    }

    /// If a callback of the id is running, asks its thread to destroy the id afterwards, and
    /// returns that thread.
    pub(crate) fn defer_destroy(&mut self, key: Key) -> Option<ThreadToken> {
        match &mut self.ids[key].callback {
            CallbackState::Running { thread, destroy_after } => {
                *destroy_after = true;
                Some(*thread)
            }
            _ => None,
        }
    }

    /// Whether the id is gone, or cannot go until the calling thread's own callback returns.
    pub(crate) fn is_gone_or_ours(&self, key: Key) -> bool {
        self.ids.get(key).is_none_or(|id| match id.callback {
            CallbackState::Running { thread, .. } => thread == ThreadToken::current(),
            _ => false,
        })
    }

    fn finish(&mut self, key: Key, work: Work) -> Option<Event<Key>> {
        match (self.ids[key].state, work) {
            (IdState::AddrQuery, Work::Address(outcome)) => Some(self.finish_address(key, outcome)),
            (IdState::RouteQuery, Work::Route(outcome)) => Some(self.finish_route(key, outcome)),
            (IdState::Disconnect, Work::Connection(Event::TimewaitExit)) => {
                let id = self.ids[key].number;
                self.admits(Attempt::TimewaitExit { id }).then_some(Event::TimewaitExit)
            }
            // After a rejection the handshake may pass through timewait, but nobody is told.
            (_, Work::Connection(Event::TimewaitExit)) => None,
            (IdState::Connect, Work::Connection(event)) => {
                if matches!(event, Event::Disconnected { .. }) {
                    self.set_state(key, IdState::Disconnect);
                }
                Some(event)
            }
            // The child's device may have been removed, which a wildcard listener outlives.
            (_, Work::Notice(Event::ConnectRequest { child, .. })) if !self.contains(child) => None,
            (_, Work::Notice(event)) => Some(event),
            _ => None,
        }
    }
}
