//! Binding, listening and the options that bear on them.

use super::{Engine, HeldPort, IdRecord, Key};
use crate::address::Family;
use crate::host::{Checked, ClaimId, Interface, PortClaim, PortPolicy, Refusal};
use crate::port::flag;
use crate::{Address, Device, Errno, IdState, PortSpace, QpType};

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// Explains the host's answer to a claim, by the errnos of [`PortClaim::conflicts`].
fn port_refusal(errno: Errno, address: Address, space: PortSpace) -> Refusal {
    match errno {
        Errno::EADDRINUSE => Refusal::PortHeld { address, space },
        Errno::EADDRNOTAVAIL => Refusal::PortHeldWithWildcard { address, space },
        _ => Refusal::Host(errno),
    }
}

impl IdRecord {
    fn claim_flags(&self, family_only: bool) -> u8 {
        let set = |wanted: bool, flag: u8| if wanted { flag } else { 0 };
        set(self.options.reuse_address, flag::REUSE)
            | set(family_only, flag::FAMILY_ONLY)
            | set(self.state == IdState::Listen, flag::LISTENING)
    }

    /// The claim as it now stands, if the id holds a port. `adjust` may change its flags.
    pub(super) fn claim(&self, adjust: impl FnOnce(u8) -> u8) -> Option<(ClaimId, PortClaim)> {
        let (port, source, destination) = (self.port?, self.source?, self.destination?);
        let flags = adjust(self.claim_flags(self.options.family_only == Some(true)));
        let device = self.device.map(|device| device.id);
        Some((port.claim, PortClaim::new(port.space, &source, &destination, device, flags)))
    }
}

impl Engine {
    /// As on Linux, the addresses of a bind that fails can still be queried.
    pub(crate) fn bind(
        &mut self,
        key: Key,
        source: Address,
        destination: Option<Address>,
    ) -> Checked<()> {
        let id = &mut self.ids[key];
        id.require(&[IdState::Idle])?;
        if !source.is_wildcard() && source.link() == Some(0) {
            return Err(Refusal::MissingScope(source));
        }
        id.source = Some(source);
        let attachment = self.locate(self.ids[key].space, &source)?;
        let destination = destination.unwrap_or_else(|| source.wildcard());
        self.ids[key].destination = Some(destination);
        let id = &self.ids[key];
        let space = match &source {
            Address::Ip(_) => id.space,
            Address::Ib(address) => address.port_space(id.space)?,
        };
        let policy = self.host.port_policy();
        let family_only = id.options.family_only.unwrap_or(match source.family() {
            Family::V4 => true,
            Family::V6 => policy.bind_v6_only,
            Family::Ib => false,
        });
        let device = attachment.map(|(device, _)| device.id);
        let flags = id.claim_flags(family_only);
        let claim = |port, rule| {
            PortClaim::new(
                space,
                &source.with_port(space, port),
                &destination,
                device,
                flags | rule,
            )
        };
        let (port, claim) = match source.port() {
            0 => self.claim_any_port(&policy, |port| claim(port, flag::EPHEMERAL))?,
            port if port < FIRST_UNPRIVILEGED_PORT && !self.host.is_privileged() => {
                return Err(Refusal::PrivilegedPort(port));
            }
            port => {
                let claimed = self.host.claim_port(&claim(port, 0));
                (port, claimed.map_err(|errno| port_refusal(errno, source, space))?)
            }
        };

        let id = &mut self.ids[key];
        id.options.family_only = Some(family_only);
        id.source = Some(source.with_port(space, port));
        (id.device, id.interface) = attachment.unzip();
        id.port = Some(HeldPort { space, claim });
        self.set_state(key, IdState::AddrBound);
        Ok(())
    }

    /// The device behind a local address. A wildcard has none.
    fn locate(&self, space: PortSpace, address: &Address) -> Checked<Option<(Device, Interface)>> {
        match (address, address.link()) {
            _ if address.is_wildcard() => Ok(None),
            _ if address.is_mapped_v4() => Err(Refusal::AddressNotLocal(*address)),
            (Address::Ip(local), _) if local.ip().is_loopback() && !self.host.serves_loopback() => {
                Ok(None)
            }
            (Address::Ip(local), link) => {
                let found = self.host.interface(local.ip(), link.unwrap_or(0));
                let interface = found.map_err(|errno| match errno {
                    Errno::EADDRNOTAVAIL => Refusal::AddressNotLocal(*address),
                    Errno::ENODEV => Refusal::NoDeviceHas(*address),
                    _ => Refusal::Host(errno),
                })?;
                Ok(Some((self.device_for(space, interface, *address)?, interface)))
            }
            // A GID names an InfiniBand port, and ours are Ethernet.
            (Address::Ib(_), _) => Err(Refusal::NoDeviceHas(*address)),
        }
    }

    pub(super) fn device_for(
        &self,
        space: PortSpace,
        interface: Interface,
        address: Address,
    ) -> Checked<Device> {
        if space == PortSpace::Ipoib {
            return Err(Refusal::IpoibOnRoce);
        }
        self.device(interface.device).ok_or(Refusal::NoDeviceHas(address))
    }

    /// Searches from the last port given, so that each of many binds usually needs one attempt.
    fn claim_any_port(
        &mut self,
        policy: &PortPolicy,
        claim: impl Fn(u16) -> PortClaim,
    ) -> Checked<(u16, ClaimId)> {
        let (low, high) = ((*policy.ephemeral.start()).max(1), *policy.ephemeral.end());
        let count = high.checked_sub(low).ok_or(Refusal::NoFreePort)?;
        let last = match self.last_port {
            Some(last) if (low..=high).contains(&last) => last,
            _ => low + (self.host.random() % (u32::from(count) + 1)) as u16,
        };
        for port in (last..high).map(|port| port + 1).chain(low..=last) {
            match self.host.claim_port(&claim(port)) {
                Err(Errno::EADDRNOTAVAIL) => {}
                outcome => {
                    self.last_port = Some(port);
                    return Ok((port, outcome.map_err(Refusal::Host)?));
                }
            }
        }
        Err(Refusal::NoFreePort)
    }

    /// Publishes the id's new address or options in its port claim, without checking for conflicts.
    pub(super) fn update_claim(&self, key: Key) {
        if let Some((held, claim)) = self.ids[key].claim(|flags| flags | flag::ALREADY_HELD) {
            // It fails only if the device is gone, and then the id's removal is on its way.
            let _ = self.host.replace_port(held, &claim);
        }
    }

    pub(super) fn release_port(&mut self, key: Key) {
        let id = &mut self.ids[key];
        let (Some(port), Some(source)) = (id.port.take(), id.source) else { return };
        self.host.release_port(port.claim);
        let service = port.space.service(source.port());
        if id.state == IdState::Listen
            && let Some(listeners) = self.listeners.get_mut(&service)
        {
            listeners.retain(|&listener| listener != key);
            if listeners.is_empty() {
                self.listeners.remove(&service);
            }
        }
    }

    pub(crate) fn listen(&mut self, key: Key) -> Checked<()> {
        if self.ids[key].state != IdState::AddrBound {
            self.ids[key].require(&[IdState::Idle, IdState::AddrBound])?;
            self.bind(key, Address::ANY_V4, None)?;
        }
        let id = &mut self.ids[key];
        // A listener must be alone, so a port that may have been shared is checked again.
        let rule = if id.options.reuse_address { 0 } else { flag::ALREADY_HELD };
        let claim = id.claim(|flags| flags & !flag::REUSE | flag::LISTENING | rule);
        let (Some((held, claim)), Some(source), Some(port)) = (claim, id.source, id.port) else {
            return Err(Refusal::WrongState { found: id.state, needed: &[IdState::AddrBound] });
        };
        let refused = |errno| port_refusal(errno, source, port.space);
        self.host.replace_port(held, &claim).map_err(refused)?;
        id.options.reuse_address = false;
        let service = softcm_wire::cm::ServiceId::new(claim.space(), claim.port());
        self.listeners.entry(service).or_default().push(key);
        self.set_state(key, IdState::Listen);
        Ok(())
    }

    pub(crate) fn set_reuse_address(&mut self, key: Key, reuse: bool) -> Checked<()> {
        let id = &mut self.ids[key];
        if id.state == IdState::Listen {
            return Err(Refusal::AlreadyListening);
        }
        if !reuse {
            id.require(&[IdState::Idle])?;
        }
        id.options.reuse_address = reuse;
        self.update_claim(key);
        Ok(())
    }

    pub(crate) fn set_family_only(&mut self, key: Key, only: bool) -> Checked<()> {
        let id = &mut self.ids[key];
        id.require(&[IdState::Idle, IdState::AddrBound])?;
        id.options.family_only = Some(only);
        self.update_claim(key);
        Ok(())
    }

    pub(crate) fn set_type_of_service(&mut self, key: Key, type_of_service: u8) {
        self.ids[key].options.type_of_service = type_of_service;
    }

    pub(crate) fn set_ack_timeout(&mut self, key: Key, exponent: u8) -> Checked<()> {
        let id = &mut self.ids[key];
        id.require_qp_type(&[QpType::RC, QpType::XRC_SEND])?;
        id.options.ack_timeout = Some(exponent);
        Ok(())
    }
}
