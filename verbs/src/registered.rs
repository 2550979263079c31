//! How much a process has registered, and whether its card allows more.

use crate::{Card, Error, Host, Result, require};
use softcm_abi::Span;

#[derive(Default)]
pub(crate) struct Registered {
    regions: u32,
    pub windows: u32,
    /// As on Linux, a page counts once for each region that holds it.
    locked_bytes: u64,
}

/// What a region counts for.
#[inline]
fn locked_by(card: &Card, span: Span) -> u64 {
    if !card.counts_locked_memory {
        return 0;
    }
    let page = rustix::param::page_size() as u64;
    (span.address() % page).saturating_add(span.length()).div_ceil(page).saturating_mul(page)
}

impl Registered {
    pub(crate) fn check_size(&self, card: &Card, host: &impl Host, span: Span) -> Result<()> {
        let (length, limit) = (span.length(), card.max_region_size);
        require(length <= limit, Error::RegionTooLong { length, limit })?;
        if card.counts_locked_memory
            && let Some(limit) = host.lock_limit()
        {
            let (wanted, held) = (locked_by(card, span), self.locked_bytes);
            require(
                held.saturating_add(wanted) <= limit,
                Error::LockLimit { wanted, held, limit },
            )?;
        }
        Ok(())
    }

    pub(crate) fn check_one_more_region(&self, card: &Card) -> Result<()> {
        require(self.regions < card.max_regions, Error::TooMany { limit: card.max_regions })
    }

    pub(crate) fn check_one_more_window(&self, card: &Card) -> Result<()> {
        require(card.max_windows > 0, Error::Unsupported("memory windows"))?;
        require(self.windows < card.max_windows, Error::TooMany { limit: card.max_windows })
    }

    pub(crate) fn add_region(&mut self, card: &Card, span: Span) {
        self.regions += 1;
        self.locked_bytes = self.locked_bytes.wrapping_add(locked_by(card, span));
    }

    pub(crate) fn remove_region(&mut self, card: &Card, span: Span) {
        self.regions -= 1;
        self.locked_bytes = self.locked_bytes.wrapping_sub(locked_by(card, span));
    }
}
