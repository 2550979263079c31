//! Where the failure lab meets a node. Without a lab the connection manager has the plain host.

use super::{Core, Node};
use crate::Registry;
use crate::lab::{Lab, Subject};
use rustix::fd::RawFd;
use softcm_cm_core::host::{
    Attempt, ClaimId, Envelope, Host, Interface, Observation, Peer, PortClaim, PortPolicy,
    Resolution,
};
use softcm_cm_core::{CommId, DeviceId, PortSpace, Result};
use softcm_sync::Arc;
use softcm_wire::cm::MadBytes;
use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub(super) fn cm_host(core: &Arc<Core>) -> Arc<dyn Host> {
    match core.base.lab {
        Some(lab) => Arc::new(Watched { core: core.clone(), lab }),
        None => core.clone(),
    }
}

impl Node {
    #[inline]
    pub fn lab(&self) -> Option<&'static Lab> {
        self.core.base.lab
    }

    /// The way in for every connection message, from whichever link.
    pub(super) fn receive_message(&self, envelope: &Envelope, mad: &MadBytes) {
        match self.lab() {
            Some(lab) => lab.receive(envelope, mad),
            None => self.ucma.cm().receive(envelope, mad),
        }
    }
}

impl Subject for Node {
    fn receive_past_lab(&self, envelope: &Envelope, mad: &MadBytes) {
        // A rule may just have removed the device.
        self.follow_devices();
        self.ucma.cm().receive(envelope, mad);
    }

    fn send_past_lab(&self, envelope: &Envelope, mad: &MadBytes) {
        self.core.send(envelope, mad);
    }

    fn follow_news(&self) {
        self.follow_devices();
        if self.lab().is_some_and(Lab::take_neighbour_change) {
            let cm = self.ucma.cm();
            let paths = cm.snapshot().into_iter().filter_map(|id| id.path);
            let neighbours: BTreeSet<_> = paths.map(|path| path.destination.ip()).collect();
            neighbours.into_iter().for_each(|neighbour| cm.neighbour_changed(neighbour));
        }
    }

    fn registry(&self) -> &Registry {
        &self.core.base.registry
    }

    fn act_and_settle(&self, act: &dyn Fn()) {
        self.command(act);
    }

    fn event_channel_number(&self, fd: RawFd) -> Option<u64> {
        self.channel_at(fd).map(|file| file.channel().number())
    }
}

struct Watched {
    core: Arc<Core>,
    lab: &'static Lab,
}

// A method left to its default would differ from the plain host's.
#[deny(clippy::missing_trait_methods)]
impl Host for Watched {
    fn now(&self) -> Duration {
        self.core.now().saturating_mul(self.lab.time_scale())
    }

    fn time_scale(&self) -> u32 {
        self.lab.time_scale()
    }

    fn wake_at(&self, deadline: Duration) {
        self.core.wake_at(deadline / self.lab.time_scale() + Duration::from_nanos(1));
    }

    fn send(&self, envelope: &Envelope, mad: &MadBytes) {
        self.lab.send(envelope, mad);
    }

    fn resolve(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        self.lab
            .lookup()
            .map_or_else(Resolution::Failed, |()| self.core.resolve(source, destination))
    }

    fn resolve_again(&self, source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        self.core.resolve_again(source, destination)
    }

    fn check_route(&self, source: SocketAddr, destination: SocketAddr) -> Result<()> {
        self.lab.lookup().and_then(|()| self.core.check_route(source, destination))
    }

    fn is_privileged(&self) -> bool {
        self.core.is_privileged()
    }

    fn observing(&self) -> bool {
        true
    }

    fn observe(&self, observation: Observation<'_>) {
        self.lab.observe(observation);
    }

    fn admit(&self, attempt: Attempt<'_>) -> Result<()> {
        self.lab.admit(attempt)
    }

    fn listener(&self, device: DeviceId, space: PortSpace, destination: SocketAddr) -> Peer {
        self.core.listener(device, space, destination)
    }

    fn listener_may_be_late(&self, device: DeviceId, space: PortSpace, to: SocketAddr) -> bool {
        self.core.listener_may_be_late(device, space, to)
    }

    fn next_comm_id(&self) -> CommId {
        self.core.next_comm_id()
    }

    fn random(&self) -> u32 {
        self.core.random()
    }

    fn interface(&self, address: IpAddr, scope: u32) -> Result<Interface> {
        self.core.interface(address, scope)
    }

    fn port_policy(&self) -> PortPolicy {
        self.core.port_policy()
    }

    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId> {
        self.core.claim_port(claim)
    }

    fn replace_port(&self, held: ClaimId, claim: &PortClaim) -> Result<()> {
        self.core.replace_port(held, claim)
    }

    fn release_port(&self, held: ClaimId) {
        self.core.release_port(held);
    }
}
