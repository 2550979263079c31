//! Shared receive queues.

use crate::engine::Resources;
use crate::error::{require, within};
use crate::events::Tally;

use crate::receive_queue::{Receive, ReceiveQueue};
use crate::{ContextId, Engine, Error, EventSource, Host, PdId, Qpn, Result, SrqId};
use softcm_abi::{EventType, SrqMask, WcStatus, ibv_sge, ibv_srq_attr};
use std::collections::VecDeque;

pub(crate) struct Srq {
    pub context: ContextId,
    pub pd: PdId,
    pub users: u32,
    pub async_events: Tally,
    /// Destruction has begun, and waits for acknowledgements.
    pub retired: bool,
    /// QPs whose peers were told that no receive is ready.
    pub starved: VecDeque<Qpn>,
    cookie: usize,
    pub queue: ReceiveQueue,
    /// Zero when not armed.
    limit: u32,
}

impl Srq {
    fn attributes(&self) -> ibv_srq_attr {
        ibv_srq_attr {
            max_wr: self.queue.depth,
            max_sge: self.queue.max_sge,
            srq_limit: self.limit,
        }
    }
}

impl<H: Host> Engine<H> {
    /// Returns the queue and its real sizes.
    pub fn create_srq(
        &mut self,
        pd: PdId,
        wanted: ibv_srq_attr,
        cookie: usize,
    ) -> Result<(SrqId, ibv_srq_attr)> {
        let resources = &mut self.resources;
        let (context, _) = resources.live_pd(pd)?;
        let card = &resources.card;
        require(card.max_srq > 0, Error::Unsupported("shared receive queues"))?;
        within("max_wr", wanted.max_wr, 1..=card.max_srq_depth)?;
        within("max_sge", wanted.max_sge, 0..=card.max_srq_sge)?;
        let id = resources.srqs.insert(Srq {
            context,
            pd,
            users: 0,
            async_events: Tally::default(),
            retired: false,
            starved: VecDeque::new(),
            cookie,
            queue: ReceiveQueue::new(
                card.depth_for(wanted.max_wr, card.max_srq_depth),
                wanted.max_sge.max(1),
            ),
            limit: wanted.srq_limit,
        })?;
        resources.pds[pd].users += 1;
        Ok((id, resources.srqs[id].attributes()))
    }

    pub fn query_srq(&self, id: SrqId) -> Result<ibv_srq_attr> {
        let srq = self.resources.srqs.get(id)?;
        self.resources.live_context(srq.context)?;
        Ok(srq.attributes())
    }

    pub fn modify_srq(&mut self, id: SrqId, wanted: ibv_srq_attr, mask: u32) -> Result<()> {
        let old = self.query_srq(id)?;
        let mask = SrqMask::from_bits(mask).ok_or(Error::BadArgument("srq_attr_mask"))?;
        let srq = &mut self.resources.srqs[id];
        let depth = if mask.contains(SrqMask::MAX_WR) { wanted.max_wr } else { old.max_wr };
        let limit = if mask.contains(SrqMask::LIMIT) { wanted.srq_limit } else { old.srq_limit };
        let card = &self.resources.card;
        let can_do = card.can_resize_srq || !mask.contains(SrqMask::MAX_WR);
        require(can_do, Error::Unsupported("IBV_SRQ_MAX_WR in ibv_modify_srq"))?;
        within("max_wr", depth, (srq.queue.posted.len() as u32).max(1)..=card.max_srq_depth)?;
        within("srq_limit", limit, 0..=depth)?;
        (srq.queue.depth, srq.limit) = (card.depth_for(depth, card.max_srq_depth), limit);
        Ok(())
    }

    #[inline]
    pub(crate) fn post_to_srq(
        &mut self,
        id: SrqId,
        wr_id: u64,
        list: &[ibv_sge],
        failure: Option<WcStatus>,
    ) -> Result<()> {
        let site = self.resources.call_site;
        self.resources.srqs.get_mut(id)?.queue.post(wr_id, list, failure, site)?;
        // Some may have failed, gone or been served since.
        while let Some(qpn) = self.resources.srqs[id].starved.pop_front() {
            if self.qps.get_mut(qpn).is_ok_and(|qp| qp.invite_retry(&mut self.resources)) {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn retire_srq(&mut self, id: SrqId) -> Result<()> {
        let srq = self.resources.srqs.get_mut(id)?;
        crate::error::unused(srq.users)?;
        srq.retired = true;
        let context = srq.context;
        self.resources.forget_events(context, EventSource::Srq(id));
        Ok(())
    }

    pub(crate) fn free_srq(&mut self, id: SrqId) {
        if let Ok(srq) = self.resources.srqs.remove(id) {
            self.resources.pds[srq.pd].users -= 1;
        }
    }
}

impl<H: Host> Resources<H> {
    pub(crate) fn take_shared_receive(&mut self, id: SrqId) -> Option<Receive> {
        let srq = &mut self.srqs[id];
        let receive = srq.queue.posted.pop_front()?;
        if srq.queue.posted.len() < srq.limit as usize {
            srq.limit = 0;
            let (context, cookie) = (srq.context, srq.cookie);
            self.raise(context, EventType::SrqLimitReached, EventSource::Srq(id), cookie);
        }
        Some(receive)
    }
}
