//! How the program's threads drive the node while they poll or wait.

use crate::{EventNotifier, Sleeper};
use crate::{Node, receive};
use softcm_abi::ibv_wc;
use softcm_sync::Arc;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_verbs::{Backlog, CqId, Result};
use std::time::Duration;

/// Records that a poll takes from one link. Taking many more than the program has asked for would
/// use up its receives before it could post them again.
const POLL_BATCH: usize = 16;
/// About what it costs to go to sleep and be woken through the progress thread.
const SPIN: Duration = Duration::from_micros(50);
/// After this many fruitless polls, another thread or process may need the CPU to make them succeed.
/// Both are powers of two.
const POLLS_PER_YIELD: u32 = 2048;
const POLLS_PER_YIELD_SOON: u32 = 32;

/// A poll of the network is a system call already, so a yield adds little to it.
pub(crate) fn polls_per_yield(has_one_cpu: bool, is_on_network: bool) -> u32 {
    if has_one_cpu || is_on_network { POLLS_PER_YIELD_SOON } else { POLLS_PER_YIELD }
}

impl Node {
    /// Receives what has arrived, and hands over up to `limit` completions.
    #[inline]
    pub fn poll_cq(
        &self,
        cq: CqId,
        backlog: &Backlog,
        limit: usize,
        mut deliver: impl FnMut(ibv_wc),
    ) -> Result<usize> {
        // The CPU is given away before the look. Afterwards, that would make a zero stale.
        let fruitless = self.fruitless_polls();
        if fruitless > 0 && fruitless & (self.polls_per_yield - 1) == 0 {
            rustix::thread::sched_yield();
        }
        let device = &self.cm_host.engine;
        let count = loop {
            let lock = if backlog.is_empty() { device.lock_if_idle() } else { Some(device.lock()) };
            let count = lock.map_or(Ok(0), |mut engine| {
                if engine.cq_len(cq) < limit {
                    engine.host().wake_policy.note_poll();
                    receive::from_busy_links(&mut engine, POLL_BATCH.max(limit));
                    receive::settle(&mut engine);
                }
                let count = engine.poll_cq(cq, limit, &mut deliver);
                if matches!(count, Ok(0)) && engine.hurry() {
                    receive::settle(&mut engine);
                }
                count
            })?;
            self.deliver_cm_input();
            // Delivering can take long, so the last thing before a zero is a look at the CQ.
            if count > 0 || limit == 0 || backlog.is_empty() {
                break count;
            }
        };
        self.fruitless_polls.store(if count > 0 { 0 } else { fruitless.wrapping_add(1) }, Relaxed);
        Ok(count)
    }

    /// How many polls in a row have found nothing.
    #[inline]
    pub fn fruitless_polls(&self) -> u32 {
        self.fruitless_polls.load(Relaxed)
    }

    /// Asks for an event at the CQ's next completion.
    pub fn arm_cq(&self, cq: CqId, solicited_only: bool) -> Result<()> {
        self.with_engine(|engine| {
            engine.arm_cq(cq, solicited_only)?;
            expect_event(engine);
            Ok(())
        })
    }

    /// The program may now wait for an event by polling a descriptor.
    pub fn expect_event(&self) {
        self.with_engine(expect_event);
    }

    /// Call when the program has fetched an event. If more are queued it will be back for them, and
    /// can receive by itself.
    pub fn keep_up(&self, notifier: &EventNotifier) {
        if !notifier.has_event() {
            return self.expect_event();
        }
        self.cm_host.try_engine(|engine| {
            engine.host().wake_policy.note_busy();
            receive::from_busy_links(engine, POLL_BATCH);
        });
        if self.cm_host.common.has_cm_input() {
            // The whole batch makes one edge on the descriptor.
            notifier.watched(|| self.deliver_cm_input());
        }
    }

    /// Call after any other command. With events queued, the program is not going to sleep.
    pub fn expect_event_at(&self, notifier: &EventNotifier) {
        if !notifier.has_event() {
            self.expect_event();
        }
    }

    /// Calls `take` whenever an event is queued, until it gives something or it is time to sleep.
    pub fn wait_at<T>(
        &self,
        notifier: &Arc<EventNotifier>,
        mut take: impl FnMut() -> Option<T>,
    ) -> std::result::Result<T, Sleeper> {
        let common = &self.cm_host.common;
        let taken = notifier.watched(|| {
            self.cm_host.with_engine(|engine| {
                engine.host().wake_policy.begin_spin();
                engine.hurry();
            });
            let deadline = common.now() + SPIN;
            loop {
                if let Some(taken) = notifier.has_event().then(&mut take).flatten() {
                    return Some(taken);
                } else if common.now() > deadline {
                    return None;
                }
                self.cm_host.try_engine(|engine| receive::from_busy_links(engine, POLL_BATCH));
                self.deliver_cm_input();
                match self.has_one_cpu {
                    _ if notifier.has_event() => {}
                    true => rustix::thread::sched_yield(),
                    false => std::hint::spin_loop(),
                }
            }
        });
        taken.ok_or_else(|| {
            self.with_engine(|engine| {
                engine.host().wake_policy.set_alarm();
                receive::catch_up(engine);
            });
            Sleeper::new(notifier.clone())
        })
    }
}

fn expect_event(engine: &mut receive::Engine) {
    if engine.host().wake_policy.expect_event() {
        receive::catch_up(engine);
    }
}
