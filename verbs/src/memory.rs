//! Memory regions and windows: registering, binding, invalidating, and copying into them.

use crate::engine::Resources;
use crate::error::require;
use crate::grant::REMOTE_ACCESS;
use crate::keys::{Entry, Kind};
use crate::{Binding, Claimant, Engine, Error, Fault, Grant, Host, KeyId, PdId, Qpn, Result};
use softcm_abi::{Access, MwType, OPTIONAL_ACCESS, Span};

/// What to register.
#[derive(Clone, Copy, Debug)]
pub struct RegionSpec {
    pub pd: PdId,
    pub span: Span,
    pub iova: u64,
    /// `IBV_ACCESS_*` bits.
    pub access: u32,
}

const REMOTE_CHANGE: Access = Access::REMOTE_WRITE.union(Access::REMOTE_ATOMIC);

impl RegionSpec {
    /// Whether the device may write to the memory.
    pub fn is_writable(&self) -> bool {
        Access::from_bits_truncate(self.access).intersects(Access::LOCAL_WRITE | Access::MW_BIND)
    }

    /// The address by which work requests name the first byte.
    pub fn address_for_work(&self) -> u64 {
        if Access::from_bits_truncate(self.access).contains(Access::ZERO_BASED) {
            0
        } else {
            self.iova
        }
    }

    fn checked_access(&self) -> Result<Access> {
        let access = Access::from_bits(self.access & !OPTIONAL_ACCESS)
            .ok_or(Error::BadArgument("access"))?;
        let is_consistent =
            access.contains(Access::LOCAL_WRITE) || !access.intersects(REMOTE_CHANGE);
        require(is_consistent, Error::RemoteWithoutLocalWrite)?;
        require(
            self.span.address().checked_add(self.span.length()).is_some(),
            Error::BadArgument("length"),
        )?;
        require(!access.contains(Access::ON_DEMAND), Error::Unsupported("on-demand paging"))?;
        require(!access.contains(Access::FLUSH_PERSISTENT), Error::NotPersistent)?;
        Ok(access)
    }
}

impl<H: Host> Engine<H> {
    /// Whether a region could be registered. It does not look at the memory: the caller does that
    /// next, without the engine's lock, since faulting pages in can take seconds.
    pub fn check_region(&self, spec: RegionSpec) -> Result<()> {
        self.resources.check_region(spec).map(drop)
    }

    /// What a region was registered with, if it could be changed now.
    pub fn region(&self, id: KeyId) -> Result<RegionSpec> {
        require(self.resources.card.can_reregister, Error::Unsupported("ibv_rereg_mr"))?;
        let Grant { pd, iova, access, .. } = self.resources.unused_region(id)?;
        Ok(RegionSpec {
            pd,
            span: self.resources.keys.get(id)?.memory,
            iova,
            access: access.bits(),
        })
    }

    /// Returns the region's local key. [`Card::rkey_of`](crate::Card::rkey_of) gives the other.
    pub fn register(&mut self, spec: RegionSpec) -> Result<u32> {
        let resources = &mut self.resources;
        let grant = resources.check_region(spec)?;
        resources.registered.check_one_more_region(&resources.card)?;
        let entry = Entry {
            pd: spec.pd,
            kind: Kind::Region { bound_windows: 0 },
            grant: None,
            local_key: 0,
            memory: Span::EMPTY,
        };
        let key = resources.keys.insert(entry)?;
        resources.pds[spec.pd].users += 1;
        resources.registered.add_region(&resources.card, spec.span);
        resources.set_grant(Grant { key: resources.card.rkey_of(key), ..grant }, key, spec.span)?;
        Ok(key)
    }

    /// Changes a region and keeps its key. On failure the region is as it was.
    pub fn reregister(&mut self, id: KeyId, spec: RegionSpec) -> Result<()> {
        let resources = &mut self.resources;
        let old = resources.unused_region(id)?;

        let grant = resources.check_region(spec)?;
        resources.host.withdraw_key(old.key);
        resources.pds[old.pd].users -= 1;
        resources.pds[spec.pd].users += 1;
        let entry = resources.keys.get_mut(id)?;
        entry.pd = spec.pd;
        resources.registered.remove_region(&resources.card, entry.memory);
        resources.registered.add_region(&resources.card, spec.span);
        let local_key = entry.local_key;
        resources.set_grant(Grant { key: old.key, ..grant }, local_key, spec.span)
    }

    /// When this returns, nothing touches the memory again.
    pub fn deregister(&mut self, id: KeyId) -> Result<()> {
        let resources = &mut self.resources;
        let grant = resources.unused_region(id)?;
        resources.host.withdraw_key(grant.key);
        resources.registered.remove_region(&resources.card, resources.keys.get(id)?.memory);
        resources.keys.remove(id);
        resources.pds[grant.pd].users -= 1;
        Ok(())
    }

    /// Returns the window's first key.
    pub fn alloc_window(&mut self, pd: PdId, kind: MwType) -> Result<u32> {
        let resources = &mut self.resources;
        resources.live_pd(pd)?;
        resources.registered.check_one_more_window(&resources.card)?;
        let key = resources.keys.insert(Entry {
            pd,
            kind: Kind::Window { kind, region: None },
            grant: None,
            local_key: 0,
            memory: Span::EMPTY,
        })?;
        resources.pds[pd].users += 1;
        resources.registered.windows += 1;
        Ok(key)
    }

    pub fn dealloc_window(&mut self, id: KeyId) -> Result<()> {
        let resources = &mut self.resources;
        let pd = resources.keys.get(id)?.pd;
        resources.unbind(id)?;
        resources.keys.remove(id);
        resources.pds[pd].users -= 1;
        resources.registered.windows -= 1;
        Ok(())
    }
}

impl<H: Host> Resources<H> {
    /// The grant for a new region, without its key.
    fn check_region(&self, spec: RegionSpec) -> Result<Grant> {
        self.live_pd(spec.pd)?;
        let access = spec.checked_access()?;
        self.registered.check_size(&self.card, &self.host, spec.span)?;
        let iova = spec.address_for_work();
        let (base, length) = (spec.span.address(), spec.span.length());
        Ok(Grant {
            key: 0,
            pd: spec.pd,
            access,
            is_window: false,
            only_qp: None,
            iova,
            base,
            length,
        })
    }

    fn unused_region(&self, id: KeyId) -> Result<Grant> {
        match self.keys.get(id)? {
            &Entry {
                kind: Kind::Region { bound_windows: windows }, grant: Some(grant), ..
            } => require(windows == 0, Error::WindowsBound { windows }).map(|()| grant),
            _ => Err(Error::NoSuchObject),
        }
    }

    fn set_grant(&mut self, grant: Grant, local_key: u32, memory: Span) -> Result<()> {
        let entry = self.keys.get_mut(KeyId::of(grant.key))?;
        (entry.grant, entry.local_key, entry.memory) = (Some(grant), local_key, memory);
        self.host.publish_key(&grant);
        Ok(())
    }

    /// Carries out a bind request that was posted on `qp`.
    pub(crate) fn bind(&mut self, pd: PdId, qp: Qpn, binding: &Binding) -> Result<()> {
        let window = self.keys.get(binding.window)?;
        let Kind::Window { kind, .. } = window.kind else { return Err(Error::NoSuchObject) };
        require(window.pd == pd, Error::OtherOwner("the window"))?;
        let is_allowed = match kind {
            MwType::One => !binding.access.contains(Access::ZERO_BASED),
            MwType::Two => window.grant.is_none() && binding.length > 0,
        };
        require(is_allowed, Error::WrongWindow)?;
        if binding.length == 0 {
            return self.unbind(binding.window);
        }

        let mut need = Access::MW_BIND;
        need.set(Access::LOCAL_WRITE, binding.access.intersects(REMOTE_CHANGE));
        let claimant = Claimant { pd, qp, need };
        let memory =
            self.keys.locate(claimant, binding.region_key, binding.address, binding.length)?;
        self.unbind(binding.window)?;

        let region = KeyId::of(binding.region_key);
        if let Kind::Region { bound_windows } = &mut self.keys.get_mut(region)?.kind {
            *bound_windows += 1;
        }
        self.keys.get_mut(binding.window)?.kind = Kind::Window { kind, region: Some(region) };
        let key = binding.window.0 << 8 | binding.new_key & 0xff;
        self.set_grant(
            Grant {
                key,
                pd,
                access: binding.access & REMOTE_ACCESS,
                is_window: true,
                only_qp: (kind == MwType::Two).then_some(qp),
                iova: if binding.access.contains(Access::ZERO_BASED) { 0 } else { binding.address },
                base: memory.address(),
                length: binding.length,
            },
            key,
            memory,
        )
    }

    /// Only a bound type 2 window can be invalidated.
    pub(crate) fn invalidate(&mut self, pd: PdId, key: u32) -> Result<()> {
        let grant = self
            .keys
            .get(KeyId::of(key))?
            .grant
            .filter(|grant| grant.key == key)
            .ok_or(Error::NoSuchObject)?;
        require(grant.pd == pd, Error::OtherOwner("the key"))?;
        require(grant.only_qp.is_some(), Error::WrongWindow)?;
        self.unbind(KeyId::of(key))
    }

    fn unbind(&mut self, id: KeyId) -> Result<()> {
        let window = self.keys.get_mut(id)?;
        let Kind::Window { region, .. } = &mut window.kind else { return Err(Error::NoSuchObject) };
        if let (Some(region), Some(grant)) = (region.take(), window.grant.take()) {
            self.host.withdraw_key(grant.key);
            if let Kind::Region { bound_windows } = &mut self.keys.get_mut(region)?.kind {
                *bound_windows -= 1;
            }
        }
        Ok(())
    }

    /// Spreads `bytes` over spans of the same total length.
    #[inline]
    pub(crate) fn scatter(
        &mut self,
        spans: &[Span],
        mut bytes: &[u8],
    ) -> std::result::Result<(), Fault> {
        for span in spans {
            let (now, later) = bytes.split_at(span.length() as usize);
            self.host.write(*span, now)?;
            bytes = later;
        }
        Ok(())
    }
}
