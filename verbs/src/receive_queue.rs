//! Posted receives, whether a QP's own or shared.

use crate::error::{require, within};
use crate::hot_path::push_in_place;
use crate::{CallSite, Error, Qpn, Result, SrqId};
use smallvec::SmallVec;
use softcm_abi::{WcStatus, ibv_sge};
use std::collections::VecDeque;

/// Where receives are posted.
#[derive(Clone, Copy, Debug)]
pub enum ReceiveTarget {
    Qp(Qpn),
    Srq(SrqId),
}

pub(crate) struct Receive {
    pub wr_id: u64,
    pub list: SmallVec<[ibv_sge; 1]>,
    /// An injected error, which the message that takes this receive meets.
    pub failure: Option<WcStatus>,
    pub site: CallSite,
}

impl From<Qpn> for ReceiveTarget {
    fn from(qp: Qpn) -> Self {
        Self::Qp(qp)
    }
}

impl From<SrqId> for ReceiveTarget {
    fn from(queue: SrqId) -> Self {
        Self::Srq(queue)
    }
}

impl Receive {
    #[inline]
    pub(crate) fn capacity(&self) -> u64 {
        self.list.iter().map(|element| u64::from(element.length)).sum()
    }
}

/// Takes memory only for what is posted.
pub(crate) struct ReceiveQueue {
    pub posted: VecDeque<Receive>,
    pub depth: u32,
    pub max_sge: u32,
}

impl ReceiveQueue {
    pub(crate) fn new(depth: u32, max_sge: u32) -> Self {
        Self { posted: VecDeque::new(), depth, max_sge }
    }

    #[inline(always)]
    pub(crate) fn check(&self, list: &[ibv_sge]) -> Result<()> {
        require(self.posted.len() < self.depth as usize, Error::QueueFull { depth: self.depth })?;
        within("num_sge", list.len(), 0..=self.max_sge).map(drop)
    }

    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        wr_id: u64,
        list: &[ibv_sge],
        failure: Option<WcStatus>,
        site: CallSite,
    ) -> Result<()> {
        self.check(list)?;
        let list = match list {
            [only] => SmallVec::from_buf([*only]),
            _ => SmallVec::from_slice(list),
        };
        push_in_place(&mut self.posted, || Receive { wr_id, list, failure, site });
        Ok(())
    }
}
