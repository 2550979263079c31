//! A thread that carries half of a large copy, since one core cannot keep up with memory.
//!
//! The engine's thread offers the first half and copies the second. It takes the offer back if the
//! helper has not come by then, and otherwise waits: the local memory is safe only under its lock.

use super::peer_memory::{Failure, Lane, PeerMemory};
use softcm_abi::Span;
use softcm_os::threads;
use softcm_sync::atomic::AtomicBool;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, Condvar, Mutex};
use softcm_verbs::{Local, Transfer};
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

struct CopyJob {
    peer_memory: Arc<PeerMemory>,
    transfer: Transfer<'static>,
    memory: Span,
    part: Range<u32>,
}

impl CopyJob {
    fn run(&self, copier: (Lane, u32)) -> Result<(), Failure> {
        let transfer = Transfer { local: Local::Memory(&[self.memory]), ..self.transfer };
        self.peer_memory.copy(copier, &transfer, self.part.clone())
    }
}

/// Holds one value on its way from one thread to the other.
struct Handoff<T> {
    /// The value, and whether the taker is asleep.
    state: Mutex<(Option<T>, bool)>,
    filled: Condvar,
    seems_full: AtomicBool,
}

impl<T> Handoff<T> {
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

struct Handoffs {
    jobs: Handoff<CopyJob>,
    outcomes: Handoff<Result<(), Failure>>,
}

fn start_helper() -> Option<Arc<Handoffs>> {
    rustix::thread::sched_getaffinity(None).ok().filter(|cpus| cpus.count() > 1)?;
    let handoffs = Arc::new(Handoffs { jobs: Handoff::new(), outcomes: Handoff::new() });
    let own = handoffs.clone();
    let work = move || {
        let copier = (Lane::CopyHelper, rustix::thread::gettid().as_raw_pid() as u32);
        loop {
            let job = own.jobs.take();
            // The engine's thread waits for an answer, whatever happens here.
            let outcome = catch_unwind(AssertUnwindSafe(|| job.run(copier)));
            own.outcomes.put(outcome.unwrap_or(Err(Failure::Refused)));
        }
    };
    threads::spawn_internal(c"softcm/copy", work).ok().map(|()| handoffs)
}

/// The thread starts with the first large copy.
#[derive(Default)]
pub(super) struct CopyHelper {
    handoffs: std::cell::OnceCell<Option<Arc<Handoffs>>>,
    rest: u32,
}

impl CopyHelper {
    /// Does a whole transfer, with help if that pays. `thread` is the caller's id.
    #[inline(always)]
    pub(super) fn copy(
        &mut self,
        peer_memory: &Arc<PeerMemory>,
        thread: u32,
        transfer: &Transfer<'_>,
    ) -> Result<(), Failure> {
        if transfer.length >= WORTH_SHARING
            && let Some(outcome) = self.share(peer_memory, (Lane::Engine, thread), transfer)
        {
            return outcome;
        }
        peer_memory.copy((Lane::Engine, thread), transfer, 0..transfer.length)
    }

    #[inline(never)]
    fn share(
        &mut self,
        peer_memory: &Arc<PeerMemory>,
        own: (Lane, u32),
        transfer: &Transfer<'_>,
    ) -> Option<Result<(), Failure>> {
        self.rest = self.rest.saturating_sub(1);
        let Local::Memory([memory]) = transfer.local else { return None };
        let handoffs =
            self.handoffs.get_or_init(start_helper).as_ref().filter(|_| self.rest == 0)?;
        let job = |part| CopyJob {
            peer_memory: peer_memory.clone(),
            transfer: Transfer { local: Local::Memory(&[]), ..*transfer },
            memory: *memory,
            part,
        };
        // A cut through an aligned word would tear it.
        let aligned = |offset: u32| offset - (transfer.address as u32).wrapping_add(offset) % 8;
        let (middle, tail) = (aligned(transfer.length / 2), aligned(transfer.length - TAIL));

        let began = Instant::now();
        handoffs.jobs.put(job(0..middle));
        let second = job(middle..tail).run(own);
        let half = began.elapsed();
        let first =
            handoffs.jobs.take_back().map_or_else(|| handoffs.outcomes.take(), |job| job.run(own));
        if began.elapsed() > half * 3 {
            self.rest = REST;
        }
        Some(first.and(second).and_then(|()| job(tail..transfer.length).run(own)))
    }
}
