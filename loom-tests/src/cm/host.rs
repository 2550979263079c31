//! A host that records what the manager does. The manager's lock orders all of its calls.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use softcm_cm_core::host::{
    ClaimId, Envelope, Host, Interface, Observation, Peer, PortClaim, PortPolicy, Resolution,
};
use softcm_cm_core::{
    CommId, DeviceId, Errno, EventKind, HandshakeState, IdNumber, PortSpace, Result,
};
use softcm_wire::cm::{Mad, MadBytes, Message};

use super::peer;
use super::world::{ADDRESS, DEVICE};
use crate::watching::{PlainMemory, Unseen};

const INTERFACE: Interface = Interface { device: DEVICE.id, gid_index: 0, mtu: 3, hop_limit: 64 };

#[derive(Default)]
pub(super) struct Records {
    pub(super) now: Duration,
    pub(super) wants_timers_run: bool,
    /// Set when a removal has returned.
    pub(super) is_unplugged: bool,
    pub(super) sent: Vec<Message>,
    /// The events that handlers were given.
    pub(super) raised: Vec<(IdNumber, EventKind)>,
    /// The events that were fetched, each with the number of its channel.
    pub(super) fetched: Vec<(u64, IdNumber, EventKind)>,
    /// For each id that a request made, how many messages had been sent before.
    pub(super) spawned: Vec<usize>,
    /// The last state of any handshake, other than IDLE.
    pub(super) last_state: Option<HandshakeState>,
    pub(super) destroyed: Vec<IdNumber>,
    pub(super) claims: BTreeMap<u64, PortClaim>,
    /// Written with each message, since the manager's lock must order them.
    network: PlainMemory,
    last_claim: u64,
    last_comm_id: u32,
}

impl Records {
    fn store(&mut self, id: u64, claim: &PortClaim) -> Result<()> {
        let mut rivals = self.claims.iter().rev().filter(|(own, _)| **own != id);
        if let Some(errno) = rivals.find_map(|(_, held)| claim.conflicts(held)) {
            return Err(errno);
        }
        self.claims.insert(id, *claim);
        Ok(())
    }
}

impl Host for Unseen<Records> {
    fn now(&self) -> Duration {
        self.with(|records| records.now)
    }

    fn wake_at(&self, _deadline: Duration) {
        self.with(|records| records.wants_timers_run = true);
    }

    fn send(&self, _envelope: &Envelope, mad: &MadBytes) {
        self.with(|records| {
            assert!(!records.is_unplugged, "a message was sent from a removed device");
            records.network.write();
            records.sent.push(Mad::parse(mad).unwrap().message);
        });
    }

    fn listener(&self, _: DeviceId, _: PortSpace, _: SocketAddr) -> Peer {
        peer::ENVELOPE.peer
    }

    fn next_comm_id(&self) -> CommId {
        self.with(|records| {
            records.last_comm_id += 1;
            CommId(records.last_comm_id)
        })
    }

    fn random(&self) -> u32 {
        0
    }

    fn interface(&self, address: IpAddr, _scope: u32) -> Result<Interface> {
        if address == ADDRESS { Ok(INTERFACE) } else { Err(Errno::EADDRNOTAVAIL) }
    }

    fn resolve(&self, _source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        if destination.ip() == peer::ADDRESS {
            Resolution::Found { source: ADDRESS, interface: INTERFACE }
        } else {
            Resolution::Asking
        }
    }

    fn port_policy(&self) -> PortPolicy {
        PortPolicy::default()
    }

    fn claim_port(&self, claim: &PortClaim) -> Result<ClaimId> {
        self.with(|records| {
            records.last_claim += 1;
            let id = records.last_claim;
            records.store(id, claim).map(|()| ClaimId(id))
        })
    }

    fn replace_port(&self, held: ClaimId, claim: &PortClaim) -> Result<()> {
        self.with(|records| records.store(held.0, claim))
    }

    fn release_port(&self, held: ClaimId) {
        let released = self.with(|records| records.claims.remove(&held.0));
        assert!(released.is_some(), "a port was released twice");
    }

    fn observing(&self) -> bool {
        true
    }

    fn observe(&self, observation: Observation<'_>) {
        self.with(|records| match observation {
            Observation::Changed(info) if info.handshake != Some(HandshakeState::Idle) => {
                records.last_state = info.handshake.or(records.last_state);
            }
            Observation::Spawned { .. } => records.spawned.push(records.sent.len()),
            Observation::Event { id, kind, .. } => records.raised.push((id, kind)),
            Observation::Fetched { channel, id, kind, .. } => {
                records.fetched.push((channel, id, kind));
            }
            Observation::Destroyed { id } => {
                assert!(!records.destroyed.contains(&id), "an id was destroyed twice");
                records.destroyed.push(id);
            }
            _ => {}
        });
    }
}
