//! The host that each node's manager sees.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use softcm_sync::Arc;
use softcm_wire::cm::{CommId, MadBytes};

use super::medium::Medium;
use super::packet::Packet;
use super::trace::Entry;
use crate::host::{
    ClaimId, Command, Envelope, Host, Interface, Observation, Peer, PortClaim, PortPolicy,
    Resolution,
};
use crate::{DeviceId, Errno, IdNumber, PortSpace, Result};

pub(super) struct MachineHost {
    pub(super) network: Arc<Medium>,
    pub(super) index: usize,
}

impl Host for MachineHost {
    fn now(&self) -> Duration {
        self.network.lock().now
    }

    fn wake_at(&self, deadline: Duration) {
        self.network.lock().machines[self.index].wake = Some(deadline);
    }

    fn send(&self, envelope: &Envelope, mad: &MadBytes) {
        self.network.send(|network| {
            if !network.machines[self.index].is_dead
                && let Some(packet) = Packet::new(envelope, mad, network.now)
            {
                network.record(self.index, || Entry::Sent(Box::new(packet.clone())));
                network.sent.push_back(packet);
            }
        });
    }

    fn listener(&self, _: DeviceId, _: PortSpace, destination: SocketAddr) -> Peer {
        Peer(self.network.lock().find(destination.ip()).unwrap_or(self.index) as u64)
    }

    fn next_comm_id(&self) -> CommId {
        CommId(self.network.lock().serial())
    }

    fn random(&self) -> u32 {
        // The golden ratio scatters consecutive numbers well enough for ports and PSNs.
        self.network.lock().serial().wrapping_mul(0x9e37_79b9)
    }

    fn interface(&self, address: IpAddr, _scope: u32) -> Result<Interface> {
        let network = self.network.lock();
        let machine = &network.machines[self.index];
        let is_local = machine.addresses.contains(&address);
        if is_local { machine.interface() } else { Err(Errno::EADDRNOTAVAIL) }
    }

    fn resolve(&self, _source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        let network = self.network.lock();
        let machine = &network.machines[self.index];
        let destination = destination.ip();
        let same_family =
            machine.addresses.iter().find(|own| own.is_ipv4() == destination.is_ipv4());
        let Some(&source) = same_family else { return Resolution::Refused(Errno::ENETUNREACH) };
        match (machine.address_fault, machine.interface()) {
            (Some(errno), _) | (None, Err(errno)) => Resolution::Failed(errno),
            _ if !destination.is_multicast() && network.find(destination).is_none() => {
                Resolution::Silent
            }
            (None, Ok(interface)) => Resolution::Found { source, interface },
        }
    }

    fn check_route(&self, _source: SocketAddr, _destination: SocketAddr) -> Result<()> {
        self.network.lock().machines[self.index].route_fault.map_or(Ok(()), Err)
    }

    fn port_policy(&self) -> PortPolicy {
        PortPolicy::default()
    }

    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId> {
        let mut network = self.network.lock();
        let id = u64::from(claim.space()) << 48
            | u64::from(claim.port()) << 32
            | u64::from(network.serial());
        network.machines[self.index].store(id, claim).map(|()| ClaimId(id))
    }

    fn replace_port(&self, held: ClaimId, claim: &PortClaim) -> Result<()> {
        self.network.lock().machines[self.index].store(held.0, claim)
    }

    fn release_port(&self, held: ClaimId) {
        let released = self.network.lock().machines[self.index].claims.remove(&held.0);
        assert!(released.is_some(), "a port was released twice");
    }

    fn observing(&self) -> bool {
        self.network.lock().recorder.is_some()
    }

    fn observe(&self, observation: Observation<'_>) {
        let network = &mut *self.network.lock();
        if let Some(recorder) = &mut network.recorder {
            recorder.observe(network.now, self.index, observation);
        }
    }

    fn call_began(&self, id: IdNumber, command: Command) {
        self.network.lock().record(self.index, || Entry::Call(id, command));
    }

    fn call_failed(&self, id: IdNumber, command: Command, errno: Errno) {
        self.network.lock().record(self.index, || Entry::Failed(id, command, errno));
    }
}
