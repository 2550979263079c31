//! A thread that carries half of a large copy, since one core cannot keep up with memory.
//!
//! The engine's thread offers the first half and copies the second. It takes the offer back if the
//! porter has not come by then, and otherwise waits: the local memory is safe only under its lock.

use super::reach::{Failure, Lane, Reach};
use crate::sys::threads;
use softcm_sync::atomic::AtomicBool;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, Condvar, Mutex};
use softcm_verbs::{Span, Transfer};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const WORTH_SHARING: u32 = 512 << 10;
/// Programs watch the end of a buffer, so it is copied after both halves.
const TAIL: u32 = 64;
/// How long either thread looks for the other's news before it sleeps.
const LINGER: Duration = Duration::from_micros(50);
/// When sharing was of no help there is no idle core, and this many copies go without it.
const REST: u32 = 4;

struct Load {
    reach: Arc<Reach>,
    transfer: Transfer<'static>,
    start: u64,
    part: Range<u32>,
}

impl Load {
    fn carry(&self, carrier: (Lane, u32)) -> Result<(), Failure> {
        let address = self.start + u64::from(self.part.start);
        let local = [Span { address, length: self.part.len() as u64 }];
        self.reach.copy(carrier, &self.transfer, self.part.clone(), &local)
    }
}

/// Holds one value on its way from one thread to the other.
struct Tray<T> {
    /// The value, and whether the taker is asleep.
    state: Mutex<(Option<T>, bool)>,
    filled: Condvar,
    seems_full: AtomicBool,
}

impl<T> Tray<T> {
    fn new() -> Self {
        let (state, seems_full) = (Mutex::new((None, false)), AtomicBool::new(false));
        Self { state, filled: Condvar::new(), seems_full }
    }

    fn put(&self, value: T) {
        let (_, is_awaited) = std::mem::replace(&mut *self.state.lock(), (Some(value), false));
        self.seems_full.store(true, Relaxed);
        if is_awaited {
            self.filled.notify_all();
        }
    }

    fn take_back(&self) -> Option<T> {
        self.seems_full.store(false, Relaxed);
        self.state.lock().0.take()
    }

    fn take(&self) -> T {
        let began = Instant::now();
        while !self.seems_full.load(Relaxed) && began.elapsed() < LINGER {
            std::hint::spin_loop();
        }
        let mut state = self.state.lock();
        loop {
            self.seems_full.store(false, Relaxed);
            match state.0.take() {
                Some(value) => return value,
                None => state.1 = true,
            }
            state = self.filled.wait(state);
        }
    }
}

struct Trays {
    loads: Tray<Load>,
    outcomes: Tray<Result<(), Failure>>,
}

fn hire() -> Option<Arc<Trays>> {
    rustix::thread::sched_getaffinity(None).ok().filter(|cpus| cpus.count() > 1)?;
    let trays = Arc::new(Trays { loads: Tray::new(), outcomes: Tray::new() });
    let own = trays.clone();
    let work = move || {
        let carrier = (Lane::Porter, rustix::thread::gettid().as_raw_pid() as u32);
        loop {
            let load = own.loads.take();
            // The engine's thread waits for an answer, whatever happens here.
            let outcome = catch_unwind(AssertUnwindSafe(|| load.carry(carrier)));
            own.outcomes.put(outcome.unwrap_or(Err(Failure::Refused)));
        }
    };
    threads::spawn_deaf(c"softcm/copy", work).ok().map(|()| trays)
}

/// The thread starts with the first large copy.
#[derive(Default)]
pub(super) struct Porter {
    trays: std::cell::OnceCell<Option<Arc<Trays>>>,
    rest: u32,
}

impl Porter {
    /// Does a whole transfer, with help if that pays. `thread` is the caller's id.
    #[inline]
    pub(super) fn copy(
        &mut self,
        reach: &Arc<Reach>,
        thread: u32,
        transfer: &Transfer<'_>,
    ) -> Result<(), Failure> {
        if transfer.length >= WORTH_SHARING
            && let Some(outcome) = self.share(reach, (Lane::Engine, thread), transfer)
        {
            return outcome;
        }
        reach.copy((Lane::Engine, thread), transfer, 0..transfer.length, transfer.local)
    }

    #[inline(never)]
    fn share(
        &mut self,
        reach: &Arc<Reach>,
        own: (Lane, u32),
        transfer: &Transfer<'_>,
    ) -> Option<Result<(), Failure>> {
        self.rest = self.rest.saturating_sub(1);
        let [local] = transfer.local else { return None };
        let trays = self.trays.get_or_init(hire).as_ref().filter(|_| self.rest == 0)?;
        let load = |part| Load {
            reach: reach.clone(),
            transfer: Transfer { local: &[], ..*transfer },
            start: local.address,
            part,
        };
        // A cut through an aligned word would tear it.
        let aligned = |offset: u32| offset - (transfer.address as u32).wrapping_add(offset) % 8;
        let (middle, tail) = (aligned(transfer.length / 2), aligned(transfer.length - TAIL));

        let began = Instant::now();
        trays.loads.put(load(0..middle));
        let second = load(middle..tail).carry(own);
        let half = began.elapsed();
        let first =
            trays.loads.take_back().map_or_else(|| trays.outcomes.take(), |load| load.carry(own));
        if began.elapsed() > half * 3 {
            self.rest = REST;
        }
        Some(first.and(second).and_then(|()| load(tail..transfer.length).carry(own)))
    }
}
