//! Open devices and protection domains: the objects that own the others.

use crate::engine::Resources;
use crate::event_queue::EventQueue;
use crate::keys::Kind;
use crate::{ContextId, Engine, Error, EventSource, Host, Notifier, PdId, Plug, Result};
use softcm_abi::EventType;
use softcm_sync::Arc;

pub(crate) struct Context {
    pub device: Plug,
    pub events: EventQueue<EventSource, (EventType, usize)>,
    removed: bool,
}

pub(crate) struct Pd {
    pub context: ContextId,
    pub users: u32,
}

impl<H: Host> Engine<H> {
    /// `notifier` announces the context's asynchronous events.
    pub fn open(&mut self, device: Plug, notifier: Arc<dyn Notifier>) -> Result<ContextId> {
        self.resources.contexts.insert(Context {
            device,
            events: EventQueue::new(notifier),
            removed: false,
        })
    }

    /// Destroys whatever the context still holds, without waiting for acknowledgements.
    pub fn close(&mut self, context: ContextId) -> Result<()> {
        self.resources.contexts.get(context)?;
        for qpn in self.qps.numbers_where(|qp| qp.context == context) {
            self.detach_everywhere(qpn);
            // Its windows go too.
            self.qps.get_mut(qpn)?.has_bound = false;
            self.retire_qp(qpn)?;
            self.qps.remove(qpn);
        }
        for id in self.resources.srqs.ids_where(|srq| srq.context == context) {
            self.free_srq(id);
        }
        for id in self.resources.cqs.ids_where(|cq| cq.context == context) {
            self.retire_cq(id)?;
            self.free_cq(id);
        }
        self.release_memory(context)?;
        let Resources { ahs, pds, contexts, .. } = &mut self.resources;
        for id in ahs.ids_where(|ah| pds[ah.pd].context == context) {
            ahs.remove(id)?;
        }
        for id in pds.ids_where(|pd| pd.context == context) {
            pds.remove(id)?;
        }
        contexts.remove(context).map(drop)
    }

    /// Windows go first, since a bound one holds its region.
    fn release_memory(&mut self, context: ContextId) -> Result<()> {
        let Resources { keys, pds, .. } = &self.resources;
        let owned = keys.ids_where(|entry| pds[entry.pd].context == context);
        let is_window =
            |id: &_| keys.get(*id).is_ok_and(|entry| matches!(entry.kind, Kind::Window { .. }));
        let (windows, regions): (Vec<_>, Vec<_>) = owned.into_iter().partition(is_window);
        windows.into_iter().try_for_each(|id| self.dealloc_window(id))?;
        regions.into_iter().try_for_each(|id| self.deregister(id))
    }

    /// Fails the device's QPs and wakes every waiter. Objects can then only be destroyed.
    pub fn remove_device(&mut self, device: Plug) {
        for context in
            self.resources.contexts.ids_where(|open| open.device == device && !open.removed)
        {
            self.resources.raise(context, EventType::DeviceFatal, EventSource::Device, 0);
            let open = &mut self.resources.contexts[context];
            open.removed = true;
            open.events.close();
            for qpn in self.qps.numbers_where(|qp| qp.context == context) {
                self.with_qp(qpn, |qp, resources| qp.fail(resources));
            }
            for channel in self.resources.channels.ids_where(|channel| channel.context == context) {
                self.resources.channels[channel].events.close();
            }
        }
    }

    /// The device of a context, unless it has been removed.
    pub fn device_of(&self, context: ContextId) -> Result<Plug> {
        self.resources.live_context(context)
    }

    pub fn alloc_pd(&mut self, context: ContextId) -> Result<PdId> {
        self.resources.live_context(context)?;
        self.resources.pds.insert(Pd { context, users: 0 })
    }

    pub fn dealloc_pd(&mut self, id: PdId) -> Result<()> {
        crate::error::unused(self.resources.pds.get(id)?.users)?;
        self.resources.pds.remove(id).map(drop)
    }
}

impl<H: Host> Resources<H> {
    pub(crate) fn live_context(&self, id: ContextId) -> Result<Plug> {
        let context = self.contexts.get(id)?;
        if context.removed { Err(Error::Removed) } else { Ok(context.device) }
    }

    pub(crate) fn live_pd(&self, id: PdId) -> Result<(ContextId, Plug)> {
        let context = self.pds.get(id)?.context;
        Ok((context, self.live_context(context)?))
    }
}
