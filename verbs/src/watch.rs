//! What the engine keeps and tells only for an observer: where each request was posted, which
//! memory it uses, and whether its buffer has changed since.

use crate::engine::Resources;
use crate::keys::Kind;
use crate::qp::Qp;
use crate::{Host, KeyId, Observation, Qpn, SendRequest};
use softcm_abi::{Span, ibv_sge};
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::ops::Range;

/// Of a longer piece of a buffer, half as much at each end is compared.
const COMPARED_BYTES: u64 = 1 << 20;
/// A buffer that has waited through more writes than this gets the benefit of the doubt.
const WRITES_KEPT: usize = 4096;

/// Where a request was posted. Only the observer knows what the number means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallSite(pub u32);

#[derive(Clone, Copy)]
pub struct Posted<'a> {
    pub request: &'a SendRequest,
    pub site: CallSite,
}

/// The device is about to read or write part of a region.
#[derive(Clone, Copy)]
pub struct MemoryUse<'a> {
    pub qp: Qpn,
    pub region: KeyId,
    pub memory: Span,
    pub user: User<'a>,
}

#[derive(Clone, Copy)]
pub enum User<'a> {
    Send(Posted<'a>),
    Receive(CallSite),
    Peer,
}

/// What a request's buffer held when it was posted.
#[derive(Clone, Copy)]
pub(crate) struct Contents {
    checksum: u32,
    /// The number of the device's next write. That it is never zero keeps a request small.
    next_write: NonZeroU32,
}

/// The device's latest writes to registered memory, which are not the program's doing.
pub(crate) struct DeviceWrites {
    latest: VecDeque<Range<u64>>,
    next: NonZeroU32,
}

impl Default for DeviceWrites {
    fn default() -> Self {
        Self { latest: VecDeque::new(), next: NonZeroU32::MIN }
    }
}

fn range(span: Span) -> Range<u64> {
    span.address()..span.address() + span.length()
}

impl DeviceWrites {
    fn add(&mut self, span: Span) {
        self.latest.truncate(WRITES_KEPT - 1);
        self.latest.push_front(range(span));
        self.next = self.next.checked_add(1).unwrap_or(NonZeroU32::MIN);
    }

    fn may_have_touched(&self, span: Span, since: NonZeroU32) -> bool {
        let (count, Range { start, end }) =
            (self.next.get().wrapping_sub(since.get()) as usize, range(span));
        let overlaps = |written: &Range<u64>| written.start < end && start < written.end;
        count > self.latest.len() || self.latest.iter().take(count).any(overlaps)
    }
}

impl<H: Host> Resources<H> {
    #[inline(always)]
    pub(crate) fn watches_memory(&self) -> bool {
        self.device_writes.is_some()
    }

    /// `None` if the key does not give it, which the work finds out for itself.
    fn memory_of(&self, element: &ibv_sge) -> Option<Span> {
        let entry = self.keys.get(KeyId::of(element.lkey)).ok()?;
        let grant = entry.grant.filter(|_| entry.local_key == element.lkey)?;
        entry.memory.part(element.addr.checked_sub(grant.iova)?, element.length.into())
    }

    fn checksum(&self, list: &[ibv_sge]) -> Option<u32> {
        list.iter().try_fold(0, |sum, element| {
            let (whole, half) = (self.memory_of(element)?, COMPARED_BYTES / 2);
            if whole.length() <= COMPARED_BYTES {
                return self.host.checksum(whole, sum).ok();
            }
            let ends = [whole.part(0, half)?, whole.part(whole.length() - half, half)?];
            ends.into_iter().try_fold(sum, |sum, end| self.host.checksum(end, sum).ok())
        })
    }

    /// `None` unless memory is watched, and the device is going to read the request's buffer.
    #[inline]
    pub(crate) fn contents_of(&self, request: &SendRequest) -> Option<Contents> {
        let next_write = self.device_writes.as_ref().filter(|_| !request.needs_response())?.next;
        Some(Contents { checksum: self.checksum(request.list())?, next_write })
    }

    /// The device is reading the last of a buffer.
    pub(crate) fn compare(&mut self, qp: Qpn, work: Posted<'_>, posted: Contents) {
        let list = work.request.list();
        let Some(writes) = &self.device_writes else { return };
        let is_touched = |span| writes.may_have_touched(span, posted.next_write);
        if self.checksum(list).is_some_and(|checksum| checksum != posted.checksum)
            && !list.iter().filter_map(|element| self.memory_of(element)).any(is_touched)
        {
            self.host.observe(Observation::BufferChanged { qp, work });
        }
    }

    #[inline(never)]
    pub(crate) fn watch_list(&mut self, qp: Qpn, list: &[ibv_sge], user: User<'_>, kind: Use) {
        for element in list {
            if let Some(memory) = self.memory_of(element) {
                self.watch(qp, (element.lkey, memory), user, kind);
            }
        }
    }

    fn watch(&mut self, qp: Qpn, (key, memory): (u32, Span), user: User<'_>, kind: Use) {
        let region = match self.keys.get(KeyId::of(key)).map(|entry| &entry.kind) {
            Ok(Kind::Window { region: Some(region), .. }) => *region,
            _ => KeyId::of(key),
        };
        if let Some(writes) = self.device_writes.as_mut().filter(|_| kind == Use::Write) {
            writes.add(memory);
        }
        self.host.observe(Observation::MemoryUsed(MemoryUse { qp, region, memory, user }));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
}

impl Qp {
    /// The peer's request has passed its checks.
    #[inline(always)]
    pub(crate) fn watch_peer<H: Host>(
        &self,
        resources: &mut Resources<H>,
        key: u32,
        memory: Span,
        kind: Use,
    ) {
        if resources.watches_memory() && memory.length() > 0 {
            resources.watch(self.number, (key, memory), User::Peer, kind);
        }
    }
}
