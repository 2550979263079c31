//! The connection manager's host: addresses from the kernel, ports from the registry, and messages
//! over the links.

use super::Core;
use super::base::Mail;
use super::remote::NETWORK;
use crate::link::{Letter, Record};
use crate::registry::ProcessId;
use rustix::thread::CapabilitySet;
use softcm_cm_core::host::{
    ClaimId, Envelope, Host, Interface, Peer, PortClaim, PortPolicy, Resolution,
};
use softcm_cm_core::{CommId, DeviceId, Errno, PortSpace, Result};
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_wire::cm::MadBytes;
use std::hash::BuildHasher;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use zerocopy::IntoBytes;

const HOP_LIMIT: u8 = 64;

impl From<ProcessId> for Peer {
    fn from(process: ProcessId) -> Self {
        Self(process.0.into())
    }
}

/// The namespace's settings as they are now.
pub(super) fn read_port_policy() -> PortPolicy {
    let numbers = |name: &str| -> Vec<u16> {
        let text = std::fs::read_to_string(format!("/proc/sys/net/{name}")).unwrap_or_default();
        text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
    };
    let mut policy =
        PortPolicy { bind_v6_only: numbers("ipv6/bindv6only") == [1], ..PortPolicy::default() };
    if let [low, high] = numbers("ipv4/ip_local_port_range")[..] {
        policy.ephemeral = low..=high;
    }
    policy
}

impl Core {
    fn source_for(&self, destination: IpAddr) -> std::result::Result<IpAddr, Resolution> {
        if self.base.network.gid_index(destination, 0).is_some() {
            return Ok(destination);
        }
        let mut network = self.base.network.view();
        match network.route(destination) {
            Ok(hop) if !destination.is_multicast() => hop.source.ok_or(Resolution::Silent),
            Err(errno) if !destination.is_multicast() => {
                Err(Resolution::Refused(Errno(errno.raw_os_error())))
            }
            // Groups work in a namespace that has only loopback, too.
            hop => hop
                .ok()
                .and_then(|hop| hop.source)
                .or(network.main_address(destination))
                .ok_or(Resolution::Refused(Errno::ENETUNREACH)),
        }
    }
}

impl Host for Core {
    fn now(&self) -> Duration {
        self.base.now()
    }

    fn wake_at(&self, deadline: Duration) {
        self.base.wake_at(&self.base.cm_deadline, deadline);
    }

    fn send(&self, envelope: &Envelope, mad: &MadBytes) {
        let (to, letter) = (ProcessId(envelope.peer.0 as u32), Letter::new(envelope, mad));
        if to == self.base.id {
            self.base.post(Mail::Letter(to, Box::new(letter)));
        } else if to == NETWORK {
            self.send_remote(envelope, mad);
        } else {
            self.with_engine(|engine| {
                engine.host().links.send_control(to, Record::LETTER, letter.as_bytes(), &[])
            });
        }
    }

    fn listener(&self, device: DeviceId, space: PortSpace, destination: SocketAddr) -> Peer {
        if self.address_towards(destination.ip()).is_some() {
            return NETWORK.into();
        }
        let welcome = |claim: &PortClaim| claim.welcome(device, space, destination);
        self.base.registry.best_claimant(destination.port(), welcome).unwrap_or(self.base.id).into()
    }

    fn listener_may_be_late(&self, device: DeviceId, space: PortSpace, to: SocketAddr) -> bool {
        let (registry, own) = (&self.base.registry, self.base.id);
        registry.best_claimant(to.port(), |claim| claim.welcome(device, space, to)).is_none()
            && self.base.network.gid_index(to.ip(), 0).is_some()
            && registry.live_processes().any(|process| process != own)
    }

    fn next_comm_id(&self) -> CommId {
        CommId(self.base.registry.next_comm_id())
    }

    fn random(&self) -> u32 {
        // A forked child has its parent's hash keys, but not its id.
        self.random_keys.hash_one((self.base.id, self.random_draws.fetch_add(1, Relaxed))) as u32
    }

    fn interface(&self, address: IpAddr, scope: u32) -> Result<Interface> {
        let gid_index = self.base.network.gid_index(address, scope).ok_or(Errno::EADDRNOTAVAIL)?;
        let device = self.serving_device.lock().ok_or(Errno::ENODEV)?;
        Ok(Interface { device, gid_index, mtu: self.base.port_mtu() as u8, hop_limit: HOP_LIMIT })
    }

    fn resolve(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        let destination = destination.ip();
        if let Some(own) = self.address_towards(destination)
            && source.is_none_or(|source| source == own)
        {
            return self.resolve_remote(own, destination);
        }
        let source = match self.source_for(destination) {
            Ok(routed) => source.unwrap_or(routed),
            Err(failure) => return failure,
        };
        let is_here =
            destination.is_multicast() || self.base.network.gid_index(destination, 0).is_some();
        match self.interface(source, 0) {
            Ok(interface) if is_here => Resolution::Found { source, interface },
            Ok(_) => Resolution::Silent,
            Err(errno) => Resolution::Failed(errno),
        }
    }

    fn is_privileged(&self) -> bool {
        rustix::thread::capabilities(None)
            .is_ok_and(|held| held.effective.contains(CapabilitySet::NET_BIND_SERVICE))
    }

    fn port_policy(&self) -> PortPolicy {
        self.port_policy.clone()
    }

    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId> {
        self.base.registry.claim_port(self.base.id, claim, None)
    }

    fn replace_port(&self, held: ClaimId, claim: &PortClaim) -> Result<()> {
        self.base.registry.replace_port(self.base.id, held, claim)
    }

    fn release_port(&self, held: ClaimId) {
        self.base.registry.release_port(held);
    }
}
