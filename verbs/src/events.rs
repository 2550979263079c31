//! Completion events and asynchronous events: queueing them, and counting their acknowledgements.

use crate::engine::Resources;
use crate::event_queue::{EventQueue, Notifier};
use crate::{ChannelId, ContextId, CqId, Engine, Host, Qpn, Result, SrqId};
use softcm_abi::EventType;
use softcm_sync::Arc;

/// The object that an asynchronous event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventSource {
    Device,
    Cq(CqId),
    Qp(Qpn),
    Srq(SrqId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    pub kind: EventType,
    pub source: EventSource,
    /// What the subject's creator asked to be told.
    pub cookie: usize,
}

/// An object is destroyed only when the program has acknowledged exactly the events it fetched.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub fetched: u32,
    pub acknowledged: u32,
}

impl Tally {
    pub(crate) fn is_settled(self) -> bool {
        self.fetched == self.acknowledged
    }
}

pub(crate) struct Channel {
    pub context: ContextId,
    pub events: EventQueue<CqId>,
    pub users: u32,
}

impl<H: Host> Engine<H> {
    pub fn create_channel(
        &mut self,
        context: ContextId,
        notifier: Arc<dyn Notifier>,
    ) -> Result<ChannelId> {
        self.resources.live_context(context)?;
        self.resources.channels.insert(Channel {
            context,
            events: EventQueue::new(notifier),
            users: 0,
        })
    }

    pub fn destroy_channel(&mut self, id: ChannelId) -> Result<()> {
        crate::error::unused(self.resources.channels.get(id)?.users)?;
        self.resources.channels.remove(id).map(drop)
    }

    /// The next CQ to have raised an event, and its cookie.
    pub fn take_cq_event(&mut self, channel: ChannelId) -> Result<(CqId, usize)> {
        let (id, ()) = self.resources.channels.get_mut(channel)?.events.pop()?;
        let cq = &mut self.resources.cqs[id];
        cq.completion_events.fetched = cq.completion_events.fetched.wrapping_add(1);
        Ok((id, cq.cookie))
    }

    pub fn take_async_event(&mut self, context: ContextId) -> Result<AsyncEvent> {
        let (source, (kind, cookie)) = self.resources.contexts.get_mut(context)?.events.pop()?;
        if let Some(tally) = self.async_tally(source) {
            tally.fetched = tally.fetched.wrapping_add(1);
        }
        Ok(AsyncEvent { kind, source, cookie })
    }

    pub(crate) fn async_tally(&mut self, source: EventSource) -> Option<&mut Tally> {
        match source {
            EventSource::Device => None,
            EventSource::Cq(id) => Some(&mut self.resources.cqs.get_mut(id).ok()?.async_events),
            EventSource::Srq(id) => Some(&mut self.resources.srqs.get_mut(id).ok()?.async_events),
            EventSource::Qp(qpn) => Some(&mut self.qps.get_mut(qpn).ok()?.async_events),
        }
    }
}

impl<H: Host> Resources<H> {
    pub(crate) fn raise(
        &mut self,
        context: ContextId,
        kind: EventType,
        source: EventSource,
        cookie: usize,
    ) {
        if let Ok(context) = self.contexts.get_mut(context) {
            context.events.push(source, (kind, cookie));
        }
    }

    pub(crate) fn forget_events(&mut self, context: ContextId, source: EventSource) {
        if let Ok(context) = self.contexts.get_mut(context) {
            context.events.forget(source);
        }
    }
}
