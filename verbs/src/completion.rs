//! Completion queues.

use crate::engine::Resources;
use crate::error::{require, within};
use crate::events::Tally;
use crate::hot_path::{push_in_place, rarely};
use crate::strict_cq::{Origin, Tag, is_strict};
use crate::{
    ChannelId, ContextId, CqId, Engine, Error, EventSource, Host, Observation, Qpn, Result,
};
use softcm_abi::{EventType, QpState, WcOpcode, WcStatus, ibv_wc};
use softcm_sync::Arc;
use softcm_sync::atomic::{AtomicBool, Ordering};
use std::collections::{BTreeSet, VecDeque};

/// Tells a poller, without the engine's lock, whether a CQ holds completions.
#[derive(Clone)]
pub struct Backlog(Arc<AtomicBool>);

impl Backlog {
    #[inline]
    pub fn is_empty(&self) -> bool {
        !self.0.load(Ordering::Acquire)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Armed {
    No,
    ForSolicited,
    ForAny,
}

pub(crate) struct Cq {
    pub context: ContextId,
    pub cookie: usize,
    /// Queues that complete here.
    pub users: u32,
    pub completion_events: Tally,
    pub async_events: Tally,
    /// Destruction has begun, and waits for acknowledgements.
    pub retired: bool,
    channel: Option<ChannelId>,
    pub entries: VecDeque<ibv_wc>,
    /// A strict CQ has one for each entry.
    pub tags: VecDeque<Tag>,
    pub capacity: u32,
    /// How many entries may be added without more ado. A strict CQ has 0.
    plain_capacity: u32,
    backlog: Backlog,
    armed: Armed,
    overrun: bool,
    /// It has not been empty since one of its QPs was destroyed.
    may_hold_orphans: bool,
}

/// An armed CQ that holds completions. They came before it was armed, and raise no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unpolled {
    pub cookie: usize,
    pub completions: usize,
    /// Whether one is a receive's or has an error.
    pub has_news: bool,
    /// Whether any request is posted that could still complete on it.
    pub expects_more: bool,
}

impl Cq {
    /// Shows pollers a completion that has been added, and returns whether it calls for an event.
    #[inline(always)]
    pub(crate) fn announce(&self, completion: &ibv_wc, solicited: bool) -> bool {
        self.backlog.0.store(true, Ordering::Release);
        let urgent = solicited || completion.status != WcStatus::Success as u32;
        self.armed >= if urgent { Armed::ForSolicited } else { Armed::ForAny }
    }
}

impl<H: Host> Engine<H> {
    /// Returns the CQ, its real capacity, and its backlog.
    pub fn create_cq(
        &mut self,
        context: ContextId,
        capacity: u32,
        channel: Option<ChannelId>,
        cookie: usize,
    ) -> Result<(CqId, u32, Backlog)> {
        let resources = &mut self.resources;
        resources.live_context(context)?;
        let (card, limit) = (&resources.card, resources.card.max_cq_depth);
        let capacity = card.depth_for(within("cqe", capacity, 1..=limit)?, limit);
        if let Some(channel) = channel {
            require(
                resources.channels.get(channel)?.context == context,
                Error::OtherOwner("the channel"),
            )?;
        }
        let backlog = Backlog(Arc::new(AtomicBool::new(false)));
        let id = resources.cqs.insert(Cq {
            context,
            cookie,
            users: 0,
            completion_events: Tally::default(),
            async_events: Tally::default(),
            retired: false,
            channel,
            entries: VecDeque::new(),
            tags: VecDeque::new(),
            capacity,
            plain_capacity: if is_strict(card) { 0 } else { capacity },
            backlog: backlog.clone(),
            armed: Armed::No,
            overrun: false,
            may_hold_orphans: false,
        })?;
        if let Some(channel) = channel {
            resources.channels[channel].users += 1;
        }
        Ok((id, capacity, backlog))
    }

    /// Returns the real capacity.
    pub fn resize_cq(&mut self, id: CqId, capacity: u32) -> Result<u32> {
        self.resources.live_context(self.resources.cqs.get(id)?.context)?;
        let (cq, card) = (&mut self.resources.cqs[id], &self.resources.card);
        require(card.can_resize_cq, Error::Unsupported("ibv_resize_cq"))?;
        let least = (cq.entries.len() as u32).max(1);
        let limit = card.max_cq_depth;
        cq.capacity = card.depth_for(within("cqe", capacity, least..=limit)?, limit);
        cq.plain_capacity = if is_strict(card) { 0 } else { cq.capacity };
        Ok(cq.capacity)
    }

    /// Asks for one event, at the next completion. Completions already queued raise none.
    pub fn arm_cq(&mut self, id: CqId, solicited_only: bool) -> Result<()> {
        let cq = self.resources.cqs.get_mut(id)?;
        cq.armed = cq.armed.max(if solicited_only { Armed::ForSolicited } else { Armed::ForAny });

        Ok(())
    }

    #[inline]
    pub fn cq_len(&self, id: CqId) -> usize {
        self.resources.cqs.get(id).map_or(0, |cq| cq.entries.len())
    }

    /// Hands over up to `limit` completions, oldest first, and returns how many.
    #[inline]
    pub fn poll_cq(
        &mut self,
        id: CqId,
        limit: usize,
        mut deliver: impl FnMut(ibv_wc),
    ) -> Result<usize> {
        if self.resources.cqs.get(id)?.may_hold_orphans {
            self.observe_orphans(id, limit);
        }
        let cq = &mut self.resources.cqs[id];
        let mut count = 0;
        while count < limit
            && let Some(completion) = cq.entries.pop_front()
        {
            deliver(completion);
            count += 1;
        }
        if count > 0 {
            if cq.entries.is_empty() {
                cq.backlog.0.store(false, Ordering::Release);
            }
            if cq.plain_capacity == 0 {
                rarely();
                self.free_slots(id, count);
            }
        }
        Ok(count)
    }

    /// The first `limit` completions are about to be polled.
    #[cold]
    fn observe_orphans(&mut self, id: CqId, limit: usize) {
        let cq = &mut self.resources.cqs[id];
        for completion in cq.entries.iter().take(limit) {
            if !self.qps.get_mut(Qpn(completion.qp_num)).is_ok_and(|qp| !qp.retired) {
                self.resources
                    .host
                    .observe(Observation::StalePolled { cookie: cq.cookie, completion });
            }
        }
        cq.may_hold_orphans = cq.entries.len() > limit;
    }

    pub fn unpolled(&self) -> Vec<Unpolled> {
        let resources = &self.resources;
        let held =
            resources.cqs.ids_where(|cq| cq.armed == Armed::ForAny && !cq.entries.is_empty());
        let mut expecting = BTreeSet::new();
        for qp in self.qps.iter().take_while(|_| !held.is_empty()) {
            let has_shared = qp
                .srq
                .filter(|_| !qp.retired)
                .map(|srq| !resources.srqs[srq].queue.posted.is_empty());
            let can_receive =
                qp.state != QpState::Err && has_shared.unwrap_or(qp.responder.has_receive());
            expecting.extend((can_receive || qp.responder.is_filling()).then_some(qp.recv_cq));
            expecting.extend(
                (qp.unfinished() > 0 || resources.holds.has(qp.number)).then_some(qp.send_cq),
            );
        }
        let is_news = |it: &ibv_wc| {
            it.status != WcStatus::Success as u32 || it.opcode & WcOpcode::Recv as u32 != 0
        };
        let describe = |id| {
            let Cq { cookie, entries, .. } = &resources.cqs[id];
            let (has_news, expects_more) = (entries.iter().any(is_news), expecting.contains(&id));
            Unpolled { cookie: *cookie, completions: entries.len(), has_news, expects_more }
        };
        held.iter().copied().map(describe).collect()
    }

    /// The first half of destruction: the CQ raises no more events, and unfetched ones are gone.
    pub(crate) fn retire_cq(&mut self, id: CqId) -> Result<()> {
        let resources = &mut self.resources;
        let cq = resources.cqs.get_mut(id)?;
        crate::error::unused(cq.users)?;
        cq.retired = true;
        let context = cq.context;
        if let Some(channel) = cq.channel {
            resources.channels[channel].events.forget(id);
        }
        resources.forget_events(context, EventSource::Cq(id));
        Ok(())
    }

    pub(crate) fn free_cq(&mut self, id: CqId) {
        if let Ok(Cq { channel: Some(channel), .. }) = self.resources.cqs.remove(id) {
            self.resources.channels[channel].users -= 1;
        }
    }
}

impl<H: Host> Resources<H> {
    /// Returns whether it fitted. A completion with an error counts as solicited.
    #[inline(always)]
    pub(crate) fn complete(
        &mut self,
        id: CqId,
        completion: ibv_wc,
        solicited: bool,
        origin: impl FnOnce() -> Origin,
    ) -> bool {
        let cq = &mut self.cqs[id];
        if cq.entries.len() >= cq.plain_capacity as usize {
            rarely();
            return self.complete_with_care(id, &{ completion }, solicited, origin());
        }
        // Only copies are lent out, so that the completion itself can stay in registers.
        self.host.observe(Observation::Completed { cq: id, completion: &{ completion } });
        push_in_place(&mut cq.entries, || completion);
        if cq.announce(&completion, solicited) {
            self.notify(id);
        }
        true
    }

    #[inline]
    pub(crate) fn notify(&mut self, id: CqId) {
        let cq = &mut self.cqs[id];
        cq.armed = Armed::No;
        if let Some(channel) = cq.channel {
            self.channels[channel].events.push(id, ());
        }
    }

    /// One of the CQ's QPs is being destroyed.
    pub(crate) fn note_orphans(&mut self, id: CqId) {
        let cq = &mut self.cqs[id];
        cq.may_hold_orphans = !cq.entries.is_empty();
    }

    /// Takes a QP's completions off a CQ. An event that they raised stays.
    pub(crate) fn remove_completions(&mut self, id: CqId, qp: Qpn) {
        self.release_held(qp);
        let cq = &mut self.cqs[id];
        cq.tags.retain(|tag| tag.qp != qp);
        cq.entries.retain(|completion| completion.qp_num != qp.0);
        cq.backlog.0.store(!cq.entries.is_empty(), Ordering::Release);
    }

    /// The completion is lost.
    #[cold]
    pub(crate) fn overrun(&mut self, id: CqId, completion: &ibv_wc) {
        let cq = &mut self.cqs[id];
        self.host.observe(Observation::Lost {
            cookie: cq.cookie,
            capacity: cq.capacity,
            completion,
        });
        if !std::mem::replace(&mut cq.overrun, true) {
            let (context, cookie) = (cq.context, cq.cookie);
            self.raise(context, EventType::CqErr, EventSource::Cq(id), cookie);
        }
    }
}
