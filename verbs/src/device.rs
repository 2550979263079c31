//! The engine under its lock, and the calls that wait for the program.
//!
//! One lock covers every object of a process. Nothing waits while holding it, except a host's
//! withdrawal of a key, which waits for copies that are already under way.

use crate::{CqId, Engine, Host, Qpn, Result, SrqId, Subject};
use softcm_sync::atomic::{AtomicU32, Ordering};
use softcm_sync::{Condvar, Mutex, MutexGuard};

pub struct Device<H> {
    engine: Mutex<Engine<H>>,
    acknowledged: Condvar,
    /// Threads queued for the lock. Pollers stand back for them, or a busy one would starve them.
    queued: AtomicU32,
}

impl<H: Host> Device<H> {
    pub fn new(host: H) -> Self {
        Self {
            engine: Mutex::new(Engine::new(host)),
            acknowledged: Condvar::new(),
            queued: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Engine<H>> {
        self.engine.try_lock().unwrap_or_else(|| self.queue_for_lock())
    }

    #[cold]
    fn queue_for_lock(&self) -> MutexGuard<'_, Engine<H>> {
        self.queued.fetch_add(1, Ordering::Relaxed);
        let engine = self.engine.lock();
        self.queued.fetch_sub(1, Ordering::Relaxed);
        engine
    }

    /// The lock, if nobody else has it or wants it.
    #[inline]
    pub fn lock_if_idle(&self) -> Option<MutexGuard<'_, Engine<H>>> {
        if self.queued.load(Ordering::Relaxed) == 0 { self.engine.try_lock() } else { None }
    }

    pub fn ack_cq_events(&self, id: CqId, count: u32) {
        let mut engine = self.lock();
        if let Ok(cq) = engine.resources.cqs.get_mut(id) {
            cq.completion_events.acknowledged =
                cq.completion_events.acknowledged.wrapping_add(count);
            if cq.retired {
                self.acknowledged.notify_all();
            }
        }
    }

    pub fn ack_async_event(&self, subject: Subject) {
        if let Some(tally) = self.lock().async_tally(subject) {
            tally.acknowledged = tally.acknowledged.wrapping_add(1);
            self.acknowledged.notify_all();
        }
    }

    /// Waits until every event fetched for the CQ has been acknowledged, and no more than those.
    pub fn destroy_cq(&self, id: CqId) -> Result<()> {
        let mut engine = self.lock();
        engine.retire_cq(id)?;
        while engine.resources.cqs.get(id).is_ok_and(|cq| !cq.completion_events.is_settled()) {
            engine = self.acknowledged.wait(engine);
        }
        self.await_async_acks(engine, Subject::Cq(id)).free_cq(id);
        Ok(())
    }

    /// Waits until every event fetched for the queue has been acknowledged.
    pub fn destroy_srq(&self, id: SrqId) -> Result<()> {
        let mut engine = self.lock();
        engine.retire_srq(id)?;
        self.await_async_acks(engine, Subject::Srq(id)).free_srq(id);
        Ok(())
    }

    /// Waits until every event fetched for the QP has been acknowledged. Its work is not flushed.
    pub fn destroy_qp(&self, qpn: Qpn) -> Result<()> {
        let mut engine = self.lock();
        engine.retire_qp(qpn)?;
        self.await_async_acks(engine, Subject::Qp(qpn)).qps.remove(qpn);
        Ok(())
    }

    fn await_async_acks<'a>(
        &self,
        mut engine: MutexGuard<'a, Engine<H>>,
        subject: Subject,
    ) -> MutexGuard<'a, Engine<H>> {
        while engine.async_tally(subject).is_some_and(|tally| !tally.is_settled()) {
            engine = self.acknowledged.wait(engine);
        }
        engine
    }
}
