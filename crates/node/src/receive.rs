//! Moves records from the rings into the engine, and connection messages into the CM's input queue.
//!
//! Whoever holds the engine's lock may do this: a polling thread or the progress thread.

use crate::common::{CmInput, Transport};
use crate::{VerbsHost, remote};
use softcm_fabric::ProcessId;
use softcm_fabric::Record;
use softcm_verbs::hot_path::rarely;
use softcm_verbs::{Flags, Header, Op, Route};
use std::time::Duration;

pub(crate) type Engine = softcm_verbs::Engine<VerbsHost>;

/// More than a ring holds, and yet a limit on what a busy sender can make one call do.
const WHOLE_RING: usize = 4096;
const STREAM_REST: Duration = Duration::from_micros(2);

/// Whether a program has no reason to poll for this packet.
#[inline]
pub(crate) fn is_one_sided(header: &Header) -> bool {
    if header.op == Op::Send as u8 {
        return false;
    }
    let op = Op::from_raw(header.op);
    matches!(
        op,
        Some(Op::Write | Op::Read | Op::CompareSwap | Op::FetchAdd | Op::AtomicWrite | Op::Proceed)
    ) && !header.has(Flags::IMMEDIATE)
        || op == Some(Op::Touch) && header.has(Flags::STREAMING)
}

/// Takes up to `budget` records from one link, and returns how many.
#[inline(never)]
fn from_link(engine: &mut Engine, position: usize, budget: usize) -> usize {
    let Some(link) = engine.host().links.readers.lend(position) else { return 0 };
    let peer = link.peer;
    // The link goes back even after a panic, which then costs only the record that caused it.
    let mut lent = scopeguard::guard((engine, link), |(engine, mut link)| {
        engine.flush_acks();
        engine.host().links.note_answer(peer);
        let own_sender_waits = link.release();
        engine.host().links.readers.give_back(position, link);
        if own_sender_waits {
            take_room(engine, peer);
        }
    });
    let ((engine, link), mut taken, mut is_streaming) = (&mut *lent, 0, false);
    while taken < budget {
        if is_streaming {
            link.read_ahead();
        }
        match link.take() {
            Ok(None) => {
                link.rests_until = is_streaming.then(|| engine.host().common.now() + STREAM_REST);
                break;
            }
            Ok(Some(Record::Packet(header, payload))) => {
                is_streaming = header.has(Flags::STREAMING);
                engine.host().wake_policy.ended_one_sided = is_one_sided(&header);
                engine.receive(Route::Local(peer.0), &header, payload);
                if header.has(Flags::BY_REFERENCE) {
                    // That took long enough for the sender to want to hear of it now.
                    rarely();
                    engine.flush_acks();
                }
            }
            Ok(Some(Record::CmMessage(message))) => {
                queue_for_cm(engine, CmInput::Message(Transport::Link(peer), *message))
            }
            Ok(Some(Record::StaleQp { guid, qp_num })) => {
                queue_for_cm(engine, CmInput::StaleQp { guid, qp_num })
            }
            Ok(Some(Record::RequestIgnored(request))) => {
                queue_for_cm(engine, CmInput::RequestIgnored(request))
            }
            Err(_) => {
                rarely();
                engine.host().links.give_up_on(peer)
            }
        }
        taken += 1;
    }
    taken
}

#[cold]
fn queue_for_cm(engine: &mut Engine, input: CmInput) {
    engine.host().common.queue_for_cm(input);
}

/// Returns false if the peer has hung up.
pub(crate) fn take_room(engine: &mut Engine, peer: ProcessId) -> bool {
    let is_there = engine.host().links.take_room(peer);
    engine.resume(Route::Local(peer.0));
    is_there
}

/// A poller's look: the links that were busy lately, and one other.
#[inline(always)]
pub(crate) fn from_busy_links(engine: &mut Engine, budget: usize) {
    for position in engine.host().links.readers.busy_links() {
        let VerbsHost { links, common, .. } = engine.host();
        if links.readers.is_due(position, || common.now()) {
            from_link(engine, position, budget);
        }
    }
    if engine.host().roce.is_some() {
        remote::from_socket(engine, budget);
    }
}

/// Returns whether there was anything.
pub(crate) fn from_all(engine: &mut Engine, budget: usize) -> bool {
    let mut any = remote::from_socket(engine, budget);
    for position in 0..engine.host().links.readers.count() {
        any |= engine.host().links.readers.has_record(position)
            && from_link(engine, position, budget) > 0;
    }
    any
}

/// Everything that had arrived when this was called.
pub(crate) fn catch_up(engine: &mut Engine) -> bool {
    from_all(engine, WHOLE_RING)
}

pub(crate) fn from_peer(engine: &mut Engine, peer: ProcessId) {
    if let Some(position) = engine.host().links.readers.position(peer) {
        from_link(engine, position, WHOLE_RING);
    }
}

/// Call before letting go of the lock. Nobody wakes a process for what it sends to itself, so
/// the sender receives it, and what is for other hosts has waited to go in one batch.
/// Returns whether anything may have been received.
#[inline(always)]
pub(crate) fn settle(engine: &mut Engine) -> bool {
    let is_due = engine.host().links.looped_back || engine.host().roce.is_some();
    if is_due {
        settle_fully(engine);
    }
    is_due
}

#[inline(never)]
fn settle_fully(engine: &mut Engine) {
    while engine.host().links.looped_back {
        engine.host().links.looped_back = false;
        let own = engine.host().common.id;
        from_peer(engine, own);
    }
    if engine.host().roce.is_some() {
        remote::settle(engine);
    }
}

impl crate::Node {
    /// From now on all data goes through the rings. Call it before the process changes its user.
    pub fn end_direct_copies(&self) {
        self.with_engine(|engine| engine.host().links.end_direct_copies());
    }
}
