//! The connection manager's host: addresses from the kernel, ports from the registry, and messages
//! over the links.

use crate::VerbsHost;
use crate::common::{CmInput, Common, Transport};
use crate::receive::{self, Engine};
use rustix::thread::CapabilitySet;
use softcm_cm_core::host::{
    self, ClaimId, Envelope, Host, Interface, OfferStanding, Peer, PortClaim, PortPolicy, QpOffer,
    Resolution,
};
use softcm_cm_core::{CommId, DeviceId, Errno, PortSpace, Result};
use softcm_fabric::ProcessId;
use softcm_fabric::{CmMessage, DeviceEntry, GidTable, Record};
use softcm_hooks::{Attempt, Direction, Notice};
use softcm_sync::atomic::AtomicU64;
use softcm_sync::atomic::Ordering::Relaxed;
use softcm_sync::{Arc, Mutex};
use softcm_verbs::SharedEngine;
use softcm_verbs::limits::GID_TABLE_LEN;
use softcm_wire::cm::MadBytes;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use zerocopy::IntoBytes;

/// What lies under the connection manager.
pub(crate) struct CmHost {
    pub common: Arc<Common>,
    pub engine: SharedEngine<VerbsHost>,
    /// The device for the addresses of every interface that has none of its own.
    pub serving_device: Mutex<Option<DeviceId>>,
    random_keys: RandomState,
    random_draws: AtomicU64,
}

impl CmHost {
    pub(crate) fn new(verbs_host: VerbsHost) -> Self {
        Self {
            common: verbs_host.common.clone(),
            engine: SharedEngine::new(verbs_host),
            serving_device: Mutex::new(None),
            random_keys: RandomState::new(),
            random_draws: AtomicU64::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn with_engine<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> T {
        Self::settled(&mut self.engine.lock(), act)
    }

    /// Does nothing if another thread has or wants the engine.
    #[inline]
    pub(crate) fn try_engine<T>(&self, act: impl FnOnce(&mut Engine) -> T) -> Option<T> {
        self.engine.lock_if_idle().map(|mut engine| Self::settled(&mut engine, act))
    }

    #[inline(always)]
    fn settled<T>(engine: &mut Engine, act: impl FnOnce(&mut Engine) -> T) -> T {
        let outcome = act(engine);
        receive::settle(engine);
        outcome
    }
}

impl CmHost {
    pub(crate) fn transmit(&self, envelope: &Envelope, mad: &MadBytes) {
        let message = CmMessage::new(envelope, mad);
        match envelope.peer.into() {
            own @ Transport::Link(to) if to == self.common.id => {
                self.common.queue_for_cm(CmInput::Message(own, message))
            }
            Transport::Link(to) => self.with_engine(|engine| {
                engine.host().links.send_control(to, Record::CM_MESSAGE, message.as_bytes(), &[])
            }),
            Transport::Roce => self.send_remote(envelope, mad),
        }
    }

    fn admit_lookup(&self) -> Result<()> {
        self.common.hooks.map_or(Ok(()), |hooks| hooks.admit(Attempt::Lookup))
    }

    /// Looks for a link-local address on one interface, which has a route if it has such an address.
    fn resolve_on_link(&self, destination: IpAddr, scope: u32) -> Resolution {
        match self.interface(destination, scope) {
            Ok(interface) => Resolution::Found { source: destination, interface },
            Err(Errno::EADDRNOTAVAIL) => {
                let network = self.common.network.view();
                let has_route = (1..GID_TABLE_LEN)
                    .filter_map(|index| network.gid(GidTable::HOST, index))
                    .any(|entry| entry.interface == scope && entry.gid.is_unicast_link_local());
                if has_route { Resolution::Silent } else { Resolution::Refused(Errno::ENETUNREACH) }
            }
            Err(errno) => Resolution::Failed(errno),
        }
    }

    fn source_for(&self, destination: IpAddr) -> std::result::Result<IpAddr, Resolution> {
        if self.common.network.gid_index(destination, 0).is_some() {
            // A secondary IPv4 address is reached from its primary one.
            let may_be_secondary = destination.is_ipv4() && !destination.is_loopback();
            let hop = may_be_secondary.then(|| self.common.network.view().route(destination).ok());
            return Ok(hop.flatten().and_then(|hop| hop.source).unwrap_or(destination));
        }
        let mut network = self.common.network.view();
        match network.route(destination) {
            Ok(hop) if !destination.is_multicast() => hop.source.ok_or(Resolution::Silent),
            Err(errno) if !destination.is_multicast() => Err(Resolution::Refused(errno.into())),
            // Groups work in a namespace that has only loopback, too.
            hop => hop
                .ok()
                .and_then(|hop| hop.source)
                .or(network.main_address(GidTable::HOST, destination))
                .ok_or(Resolution::Refused(Errno::ENETUNREACH)),
        }
    }
}

impl Host for CmHost {
    fn now(&self) -> Duration {
        self.common.now().saturating_mul(self.time_scale())
    }

    fn time_scale(&self) -> u32 {
        self.common.time_scale()
    }

    fn wake_at(&self, deadline: Duration) {
        // Rounded up, since a wake-up that comes early finds nothing due.
        let deadline = deadline / self.time_scale() + Duration::from_nanos(1);
        self.common.wake_at(&self.common.cm_deadline, deadline);
    }

    fn send(&self, envelope: &Envelope, mad: &MadBytes) {
        match self.common.hooks {
            Some(hooks) => hooks.carry(Direction::Leaving, envelope, mad),
            None => self.transmit(envelope, mad),
        }
    }

    fn observing(&self) -> bool {
        self.common.hooks.is_some()
    }

    fn observe(&self, observation: host::Observation<'_>) {
        self.common.notice(Notice::Cm(observation));
    }

    fn admit(&self, attempt: host::Attempt<'_>) -> Result<()> {
        self.common.hooks.map_or(Ok(()), |hooks| hooks.admit(Attempt::Cm(attempt)))
    }

    fn check_route(&self, _source: SocketAddr, _destination: SocketAddr) -> Result<()> {
        self.admit_lookup()
    }

    fn listener(&self, device: DeviceId, space: PortSpace, destination: SocketAddr) -> Peer {
        if self.is_remote(destination.ip()) {
            return Transport::Roce.into();
        }
        let device = self.common.receiving_device(device, destination.ip());
        let welcome = |claim: &PortClaim| claim.welcome(device, space, destination);
        let owner = self.common.registry.ports().best_claimant(destination.port(), welcome);
        match owner {
            None if self.own_address_beside(destination.ip()).is_some() => Transport::Roce.into(),
            _ => Transport::Link(owner.map_or(self.common.id, ProcessId)).into(),
        }
    }

    fn listener_may_be_late(
        &self,
        found: Peer,
        device: DeviceId,
        space: PortSpace,
        to: SocketAddr,
    ) -> bool {
        let (registry, own) = (&self.common.registry, self.common.id);
        if !self.common.card.waits_for_listeners || found != Transport::Link(own).into() {
            return false;
        }
        let device = self.common.receiving_device(device, to.ip());
        // If another process has begun to listen since, the request must still not go to `found`.
        registry.ports().best_claimant(to.port(), |claim| claim.welcome(device, space, to))
            != Some(own.0)
            && self.common.network.gid_index(to.ip(), 0).is_some()
            && self.own_address_beside(to.ip()).is_none()
            && registry.live_processes().any(|process| process != own)
    }

    fn next_comm_id(&self) -> CommId {
        CommId(self.common.registry.next_comm_id())
    }

    fn random(&self) -> u32 {
        // A forked child has its parent's hash keys, but not its id.
        self.random_keys.hash_one((self.common.id, self.random_draws.fetch_add(1, Relaxed))) as u32
    }

    fn interface(&self, address: IpAddr, scope: u32) -> Result<Interface> {
        let host_index = self.common.use_address(address, scope).ok_or(Errno::EADDRNOTAVAIL)?;
        let (device, gid_index, mtu) = match self.common.attached_entry(host_index) {
            Some((plug, index, mtu)) => (DeviceId(plug.0), index, mtu),
            None => (
                self.serving_device.lock().ok_or(Errno::ENODEV)?,
                host_index,
                self.common.port(None).mtu,
            ),
        };
        let hop_limit = self.common.network.hop_limit(host_index);
        Ok(Interface { device, gid_index, mtu: mtu as u8, hop_limit })
    }

    fn serves_loopback(&self) -> bool {
        let has_every_address =
            |it: DeviceEntry| it.attachment.is_none() && it.kernel_index.is_none();
        self.serving_device.lock().is_some()
            || self.common.registry.devices().any(has_every_address)
    }

    fn join_group(&self, source: IpAddr, group: IpAddr) -> Result<Option<Box<dyn Send + Sync>>> {
        Ok(self.join_on_network(source, group)?.map(|socket| Box::new(socket) as _))
    }

    fn resolve(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        self.admit_lookup()
            .map_or_else(Resolution::Failed, |()| self.resolve_again(source, destination))
    }

    fn resolve_again(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        let on_network = self.address_towards(source, destination);
        if let SocketAddr::V6(scoped) = destination
            && scoped.scope_id() != 0
            && on_network.is_none()
        {
            return self.resolve_on_link(destination.ip(), scoped.scope_id());
        }
        let destination = destination.ip();
        let leaves_from = source.or(on_network);
        if leaves_from.is_some_and(|address| self.common.is_disabled(address)) {
            return Resolution::Refused(Errno::ENETUNREACH);
        }
        if let Some(own) = on_network
            && source.is_none_or(|source| source == own)
        {
            return self.resolve_remote(own, destination);
        }
        let source = match self.source_for(destination) {
            Ok(routed) => source.or(self.own_address_beside(destination)).unwrap_or(routed),
            Err(failure) => return failure,
        };
        let is_here =
            destination.is_multicast() || self.common.network.gid_index(destination, 0).is_some();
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
        self.common.network.settings.port_policy()
    }

    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId> {
        self.common.registry.ports().claim_port(self.common.id.0, claim, None)
    }

    fn replace_port(&self, held: ClaimId, claim: &PortClaim) -> Result<()> {
        self.common.registry.ports().replace_port(self.common.id.0, held, claim)
    }

    fn release_port(&self, held: ClaimId) {
        self.common.registry.ports().release_port(held);
    }

    fn claim_offer(&self, offer: QpOffer) -> OfferStanding {
        match self.common.registry.claim_offer(self.common.id, offer) {
            Ok(()) => OfferStanding::New,
            Err(holder) if holder.is_same_connection => OfferStanding::Duplicate,
            Err(holder) => {
                let (kind, body) = (Record::STALE_QP, [offer.guid, offer.qp_num.into()]);
                self.with_engine(|engine| {
                    engine.host().links.send_control(holder.process, kind, body.as_bytes(), &[])
                });
                OfferStanding::Stale
            }
        }
    }

    fn report_ignored(&self, peer: Peer, request: CommId) {
        if let Transport::Link(to) = peer.into()
            && to != self.common.id
        {
            let (kind, body) = (Record::REQUEST_IGNORED, request.0.as_bytes());
            self.with_engine(|engine| engine.host().links.send_control(to, kind, body, &[]));
        }
    }

    fn release_offer(&self, offer: QpOffer) {
        self.common.registry.release_offer(offer);
    }

    fn holder_of(&self, offer: QpOffer) -> Option<Peer> {
        let holder = self.common.registry.offer_holder(self.common.id, offer)?;
        holder.is_same_connection.then(|| Transport::Link(holder.process).into())
    }
}
