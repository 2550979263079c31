//! The sending end of a link.

use super::greeting;
use super::peer_memory::{LANE_WORDS, slots_in};
use crate::registered;
use softcm_os::descriptors::Hidden;
use softcm_os::mapping::Mapping;
use softcm_shm::alarm::Waker;
use softcm_shm::ring::Producer;
use softcm_verbs::hot_path::usually;
use softcm_verbs::{Part, Refused, require};
use std::collections::VecDeque;

/// A stopped peer does not read. Past this many waiting records, more are lost, as on a network.
const MAX_WAITING: usize = 1 << 20;

const CLAIM_AHEAD: u64 = 4;

struct Receiver {
    socket: Hidden,
    alarm: Mapping,
    waker: Waker,
}

pub struct Outbound {
    ring: Producer<Mapping>,
    /// Cells that data leaves free, so that acknowledgements and connection messages rarely wait.
    headroom: u64,
    slots: [Mapping; 2],
    /// Absent on the link from a process to itself.
    receiver: Option<Receiver>,
    /// Control records that found the ring full. Nothing else goes until they have.
    waiting: VecDeque<(u8, Vec<u8>)>,
}

impl Outbound {
    pub(super) fn new(memory: Mapping, cells: usize, receiver: Option<(Hidden, Mapping)>) -> Self {
        Self {
            ring: Producer::new(memory.starting_at(LANE_WORDS), cells),
            headroom: cells as u64 / 8,
            slots: slots_in(&memory),
            receiver: receiver.map(|(socket, alarm)| Receiver {
                socket,
                alarm,
                waker: Waker::default(),
            }),
            waiting: VecDeque::new(),
        }
    }

    pub(super) fn into_socket(self) -> Option<Hidden> {
        self.receiver.map(|receiver| receiver.socket)
    }

    pub(super) fn slots(&self) -> &[Mapping] {
        &self.slots
    }

    pub(super) fn is_drained(&self) -> bool {
        self.waiting.is_empty() && self.ring.is_drained()
    }

    #[inline(always)]
    pub fn send(&mut self, kind: u8, header: &[u8], payload: &[Part<'_>]) -> Result<(), Refused> {
        require(self.waiting.is_empty(), Refused::Full)?;
        self.write(kind, header, payload, self.headroom)?;
        self.wake();
        Ok(())
    }

    /// Sends a packet while earlier ones are unanswered. That spares the fence: a receiver that goes
    /// to sleep just now has answered those, and [`note_answer`](Self::note_answer) wakes it.
    #[inline(always)]
    pub fn stream(&mut self, kind: u8, header: &[u8], payload: &[Part<'_>]) -> Result<(), Refused> {
        require(self.waiting.is_empty(), Refused::Full)?;
        // Takes a later record's cache line from the receiver now, so that writing it need not wait.
        self.ring.words().prefetch_for_writing(self.ring.word_ahead(CLAIM_AHEAD));
        self.write(kind, header, payload, self.headroom)?;
        self.wake_if(Waker::must_wake_unfenced);
        Ok(())
    }

    /// Call when records have come from the receiver.
    #[inline]
    pub(super) fn note_answer(&mut self) {
        self.wake_if(Waker::must_wake_after_answer);
    }

    #[inline(always)]
    pub(super) fn send_control(&mut self, kind: u8, header: &[u8], payload: &[u8]) {
        let sent =
            self.waiting.is_empty() && self.write(kind, header, &[Part::Bytes(payload)], 0).is_ok();
        if sent {
            self.wake();
        } else if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((kind, [header, payload].concat()));
        }
    }

    /// Sends what was waiting for room. Returns false if the receiver has hung up.
    pub(super) fn take_room(&mut self) -> bool {
        if self
            .receiver
            .as_ref()
            .is_some_and(|receiver| !greeting::drain_doorbell(&receiver.socket))
        {
            return false;
        }
        while let Some((kind, record)) = self.waiting.pop_front() {
            if self.write(kind, &record, &[], 0).is_err() {
                self.waiting.push_front((kind, record));
                break;
            }
        }
        self.wake();
        true
    }

    #[inline(always)]
    fn write(
        &mut self,
        kind: u8,
        header: &[u8],
        payload: &[Part<'_>],
        headroom: u64,
    ) -> Result<(), Refused> {
        let length = header.len() + payload.iter().map(Part::length).sum::<usize>();
        let body = usually(self.ring.reserve(length, headroom)).ok_or(Refused::Full)?;
        let start = self.ring.words().pointer(body.offset, body.length);
        // SAFETY: the body has room for exactly these parts, and is the producer's until it is
        // committed.
        unsafe {
            require(
                registered::gather_at(payload, start.add(header.len())).is_ok(),
                Refused::Fault,
            )?;
            // Last, because the consumer keeps taking this cache line back.
            start.copy_from_nonoverlapping(header.as_ptr(), header.len());
        }
        self.ring.commit(kind, body);
        Ok(())
    }

    #[inline(always)]
    fn wake(&mut self) {
        self.wake_if(Waker::must_wake);
    }

    #[inline(always)]
    fn wake_if(&mut self, must_wake: impl FnOnce(&mut Waker, &Mapping, usize) -> bool) {
        if let Some(Receiver { socket, alarm, waker }) = &mut self.receiver
            && must_wake(waker, alarm, 0)
        {
            greeting::ring_doorbell(socket);
        }
    }
}
