//! The one check of a key against an access, whoever makes it.

use crate::hot_path::usually;
use crate::{KeyProblem, PdId, Qpn, require};
use softcm_abi::Access;

/// What a key allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: u32,
    pub pd: PdId,
    pub access: Access,
    /// A window's key is good for remote access only.
    pub is_window: bool,
    /// A type 2 window answers to one QP.
    pub only_qp: Option<Qpn>,
    /// The address that work requests use for the first byte.
    pub iova: u64,
    /// Where the first byte really is.
    pub base: u64,
    pub length: u64,
}

/// Who wants access, and of which kind. No rights at all means a local read.
#[derive(Clone, Copy, Debug)]
pub struct Claimant {
    pub pd: PdId,
    pub qp: Qpn,
    pub need: Access,
}

pub(crate) const REMOTE_ACCESS: Access = Access::REMOTE_READ
    .union(Access::REMOTE_WRITE)
    .union(Access::REMOTE_ATOMIC)
    .union(Access::FLUSH_GLOBAL)
    .union(Access::FLUSH_PERSISTENT);

impl Grant {
    /// How far into the memory `length` bytes at `iova` lie, if this grant gives them to the claimant.
    #[inline(always)]
    pub fn locate(
        &self,
        claimant: Claimant,
        key: u32,
        iova: u64,
        length: u64,
    ) -> Result<u64, KeyProblem> {
        require(key == self.key, KeyProblem::Unknown)?;
        require(claimant.pd == self.pd, KeyProblem::OtherPd)?;
        require(
            self.access.contains(claimant.need),
            KeyProblem::Lacks(claimant.need - self.access),
        )?;
        require(
            !self.is_window || claimant.need.intersects(REMOTE_ACCESS),
            KeyProblem::WindowUsedLocally,
        )?;
        require(self.only_qp.is_none_or(|qp| qp == claimant.qp), KeyProblem::OtherQp)?;
        let fits = |offset: &u64| offset.checked_add(length).is_some_and(|end| end <= self.length);
        usually(iova.checked_sub(self.iova).filter(fits)).ok_or(KeyProblem::OutOfBounds)
    }
}
