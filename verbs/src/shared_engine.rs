//! The engine under its lock, and the calls that wait for the program.
//!
//! One lock covers every object of a process. Nothing waits while holding it, except a host's
//! withdrawal of a key, which waits for copies that are already under way.

use crate::{CqId, Engine, EventSource, Host, Qpn, Result, SrqId};
use softcm_sync::atomic::{AtomicU32, Ordering};
use softcm_sync::{BiasedGuard, BiasedMutex, Condvar, Mutex};

/// By then a thread has spent on atomic instructions what it will cost to end its favour.
const TURNS_FOR_FAVOUR: u32 = 256;

pub struct SharedEngine<H> {
    engine: BiasedMutex<Engine<H>>,
    /// Taken before the engine, by a thread that waits for acknowledgements or wakes one that does.
    waiting: Mutex<()>,
    acknowledged: Condvar,
    /// Threads queued for the lock. Pollers stand back for them, or a busy one would starve them.
    queued: AtomicU32,
}

impl<H: Host> SharedEngine<H> {
    pub fn new(host: H) -> Self {
        Self {
            engine: BiasedMutex::new(Engine::new(host), TURNS_FOR_FAVOUR),
            waiting: Mutex::new(()),
            acknowledged: Condvar::new(),
            queued: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> BiasedGuard<'_, Engine<H>> {
        match self.engine.try_lock() {
            Some(engine) => engine,
            None => self.queue_for_lock(),
        }
    }

    #[cold]
    fn queue_for_lock(&self) -> BiasedGuard<'_, Engine<H>> {
        self.queued.fetch_add(1, Ordering::Relaxed);
        let engine = self.engine.lock();
        self.queued.fetch_sub(1, Ordering::Relaxed);
        engine
    }

    /// The lock, if nobody else has it or wants it.
    #[inline(always)]
    pub fn lock_if_idle(&self) -> Option<BiasedGuard<'_, Engine<H>>> {
        if self.queued.load(Ordering::Relaxed) == 0 { self.engine.try_lock() } else { None }
    }

    pub fn ack_cq_events(&self, id: CqId, count: u32) {
        let is_awaited = self.lock().resources.cqs.get_mut(id).is_ok_and(|cq| {
            cq.completion_events.acknowledged =
                cq.completion_events.acknowledged.wrapping_add(count);
            cq.retired
        });
        if is_awaited {
            self.wake_waiters();
        }
    }

    pub fn ack_async_event(&self, source: EventSource) {
        if let Some(tally) = self.lock().async_tally(source) {
            tally.acknowledged = tally.acknowledged.wrapping_add(1);
        }
        self.wake_waiters();
    }

    /// Waits until every event fetched for the CQ has been acknowledged, and no more than those.
    pub fn destroy_cq(&self, id: CqId) -> Result<()> {
        self.lock().retire_cq(id)?;
        self.wait_while(|engine| {
            engine.resources.cqs.get(id).is_ok_and(|cq| !cq.completion_events.is_settled())
        });
        self.await_async_acks(EventSource::Cq(id));
        self.lock().free_cq(id);
        Ok(())
    }

    /// Waits until every event fetched for the queue has been acknowledged.
    pub fn destroy_srq(&self, id: SrqId) -> Result<()> {
        self.lock().retire_srq(id)?;
        self.await_async_acks(EventSource::Srq(id));
        self.lock().free_srq(id);
        Ok(())
    }

    /// Waits until every event fetched for the QP has been acknowledged. Its work is not flushed.
    pub fn destroy_qp(&self, qpn: Qpn) -> Result<()> {
        self.lock().retire_qp(qpn)?;
        self.await_async_acks(EventSource::Qp(qpn));
        self.lock().qps.remove(qpn);
        Ok(())
    }

    fn await_async_acks(&self, source: EventSource) {
        self.wait_while(|engine| {
            engine.async_tally(source).is_some_and(|tally| !tally.is_settled())
        });
    }

    fn wait_while(&self, is_pending: impl Fn(&mut Engine<H>) -> bool) {
        let mut waiting = self.waiting.lock();
        while is_pending(&mut self.lock()) {
            waiting = H::interruptibly(|| self.acknowledged.wait(waiting));
        }
    }

    fn wake_waiters(&self) {
        let _waiting = self.waiting.lock();
        self.acknowledged.notify_all();
    }
}
