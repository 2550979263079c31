//! Finds a QP by its number in constant time.

use super::Qp;
use crate::hot_path::usually;
use crate::limits::QPN_BLOCK;
use crate::{Error, Host, Qpn, Result};
use std::collections::VecDeque;

type Block = Box<[Option<Box<Qp>>]>;

pub(crate) struct QpTable {
    /// Indexed by block number. Other processes' blocks are empty.
    blocks: Vec<Block>,
    /// Oldest first, so that a number rests before it is used again.
    free: VecDeque<Qpn>,
    count: u32,
    limit: u32,
}

fn position(qpn: Qpn) -> (usize, usize) {
    ((qpn.0 / QPN_BLOCK) as usize, (qpn.0 % QPN_BLOCK) as usize)
}

impl QpTable {
    pub(crate) fn new(limit: u32) -> Self {
        Self { blocks: Vec::new(), free: VecDeque::new(), count: 0, limit }
    }

    pub(crate) fn insert(
        &mut self,
        host: &mut impl Host,
        make: impl FnOnce(Qpn) -> Qp,
    ) -> Result<Qpn> {
        crate::require(self.count < self.limit, Error::TooMany { limit: self.limit })?;
        if self.free.is_empty() {
            self.add_block(host.claim_qpn_block()?);
        }
        let qpn = self.free.pop_front().ok_or(Error::OutOfMemory)?;
        let (block, index) = position(qpn);
        self.blocks[block][index] = Some(Box::new(make(qpn)));
        self.count += 1;
        Ok(qpn)
    }

    fn add_block(&mut self, first: Qpn) {
        let (block, _) = position(first);
        if self.blocks.len() <= block {
            self.blocks.resize_with(block + 1, Block::default);
        }
        self.blocks[block] = (0..QPN_BLOCK).map(|_| None).collect();
        self.free.extend((first.0..first.0 + QPN_BLOCK).map(Qpn));
    }

    #[inline]
    fn slot(&mut self, qpn: Qpn) -> Option<&mut Option<Box<Qp>>> {
        let (block, index) = position(qpn);
        usually(usually(self.blocks.get_mut(block))?.get_mut(index))
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, qpn: Qpn) -> Result<&mut Qp> {
        usually(self.slot(qpn).and_then(Option::as_deref_mut)).ok_or(Error::NoSuchObject)
    }

    pub(crate) fn remove(&mut self, qpn: Qpn) {
        if self.slot(qpn).and_then(Option::take).is_some() {
            self.free.push_back(qpn);
            self.count -= 1;
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Qp> {
        self.blocks.iter().flatten().filter_map(Option::as_deref)
    }

    pub(crate) fn numbers_where(&self, wanted: impl Fn(&Qp) -> bool) -> Vec<Qpn> {
        self.iter().filter(|qp| wanted(qp)).map(|qp| qp.number).collect()
    }
}
