//! The simulator's state, and the host that each node's manager sees.

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use softcm_sync::{Arc, Mutex};
use softcm_wire::cm::{CommId, MadBytes};

use super::packet::Packet;
use crate::host::{ClaimId, Envelope, Host, Interface, Peer, PortClaim, PortPolicy, Resolution};
use crate::{Device, DeviceId, Errno, PortSpace, Result};

const FIRST_GUID: u64 = 0x0200_00ff_fe00_0001;
/// 1024 bytes, as on Ethernet.
const MTU: u8 = 3;
const HOP_LIMIT: u8 = 64;

pub(super) struct Machine {
    address: IpAddr,
    pub(super) device: Option<Device>,
    pub(super) is_dead: bool,
    pub(super) address_fault: Option<Errno>,
    pub(super) route_fault: Option<Errno>,
    /// A claim's id starts with its space and port, so that claims on one port are adjacent.
    pub(super) claims: BTreeMap<u64, PortClaim>,
    wake: Option<Duration>,
}

impl Machine {
    fn interface(&self) -> Result<Interface> {
        let device = self.device.ok_or(Errno::ENODEV)?.id;
        Ok(Interface { device, gid_index: 0, mtu: MTU, hop_limit: HOP_LIMIT })
    }

    fn store(&mut self, id: u64, claim: &PortClaim) -> Result<()> {
        let serial = u64::from(u32::MAX);
        // The newest conflicting claim decides the errno, as on Linux.
        let mut rivals =
            self.claims.range(id & !serial..=id | serial).rev().filter(|(own, _)| **own != id);
        if let Some(errno) = rivals.find_map(|(_, held)| claim.conflicts(held)) {
            return Err(errno);
        }
        self.claims.insert(id, *claim);
        Ok(())
    }
}

pub(super) enum Due {
    Packet(Box<Packet>),
    /// Of the machine with this index.
    Timers(usize),
}

#[derive(Default)]
pub(super) struct Network {
    pub(super) now: Duration,
    pub(super) machines: Vec<Machine>,
    pub(super) sent: VecDeque<Packet>,
    delayed: BTreeMap<(Duration, u32), Box<Packet>>,
    last_serial: u32,
}

impl Network {
    fn serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1).max(1);
        self.last_serial
    }

    fn find(&self, address: IpAddr) -> Option<usize> {
        self.machines.iter().position(|machine| machine.address == address)
    }

    pub(super) fn add_machine(&mut self, address: IpAddr) -> usize {
        assert!(!address.is_unspecified(), "a node needs a specific address");
        assert!(self.find(address).is_none(), "two nodes cannot share {address}");
        self.machines.push(Machine {
            address,
            device: None,
            is_dead: false,
            address_fault: None,
            route_fault: None,
            claims: BTreeMap::new(),
            wake: None,
        });
        self.machines.len() - 1
    }

    /// `None` if the machine has one.
    pub(super) fn new_device(&mut self, machine: usize) -> Option<Device> {
        let (index, guid) = (self.serial(), FIRST_GUID + machine as u64);
        self.machines[machine].device.is_none().then_some(Device {
            id: DeviceId(index),
            guid,
            index,
        })
    }

    pub(super) fn arrival(&self, packet: &Packet) -> Option<(usize, Envelope)> {
        let receiver = self.find(packet.to()).filter(|&index| !self.machines[index].is_dead)?;
        let envelope = Envelope {
            device: self.machines[receiver].device?.id,
            source: packet.from(),
            destination: packet.to(),
            peer: Peer(self.find(packet.from())? as u64),
        };
        Some((receiver, envelope))
    }

    pub(super) fn delay(&mut self, packet: Packet, wait: Duration) {
        let key = (self.now.saturating_add(wait), self.serial());
        self.delayed.insert(key, Box::new(packet));
    }

    /// Moves the clock to the next thing due, unless that is after `end`.
    pub(super) fn jump(&mut self, end: Duration) -> Option<Due> {
        let timers = self.machines.iter().enumerate().filter(|(_, machine)| !machine.is_dead);
        let timers = timers.filter_map(|(index, machine)| Some((machine.wake?, Some(index))));
        let packet = self.delayed.keys().next().map(|&(due, _)| (due, None));
        let (due, machine) = timers.chain(packet).min().filter(|&(due, _)| due <= end)?;
        self.now = self.now.max(due);
        Some(match machine {
            Some(index) => {
                self.machines[index].wake = None;
                Due::Timers(index)
            }
            None => Due::Packet(self.delayed.pop_first()?.1),
        })
    }
}

pub(super) struct MachineHost {
    pub(super) network: Arc<Mutex<Network>>,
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
        let mut network = self.network.lock();
        if !network.machines[self.index].is_dead {
            let packet = Packet::new(envelope, mad, network.now);
            network.sent.extend(packet);
        }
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
        if machine.address == address { machine.interface() } else { Err(Errno::EADDRNOTAVAIL) }
    }

    fn resolve(&self, _source: Option<IpAddr>, destination: SocketAddr) -> Resolution {
        let network = self.network.lock();
        let machine = &network.machines[self.index];
        match (machine.address_fault, machine.interface()) {
            _ if machine.address.is_ipv4() != destination.is_ipv4() => {
                Resolution::Refused(Errno::ENETUNREACH)
            }
            (Some(errno), _) | (None, Err(errno)) => Resolution::Failed(errno),
            _ if network.find(destination.ip()).is_none() => Resolution::Silent,
            (None, Ok(interface)) => Resolution::Found { source: machine.address, interface },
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
}
