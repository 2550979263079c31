//! The simulator's state: its machines, its clock, and what is due.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use super::packet::Packet;
use super::trace::{Entry, Recorder};
use crate::host::{Envelope, Interface, Peer, PortClaim};
use crate::{Device, DeviceId, Errno, Result};

const FIRST_GUID: u64 = 0x0200_00ff_fe00_0001;
/// 1024 bytes, as on Ethernet.
const MTU: u8 = 3;
const HOP_LIMIT: u8 = 64;

pub(super) struct Machine {
    /// The first is the one that it was made with.
    pub(super) addresses: Vec<IpAddr>,
    pub(super) device: Option<Device>,
    pub(super) is_dead: bool,
    pub(super) address_fault: Option<Errno>,
    pub(super) route_fault: Option<Errno>,
    /// A claim's id starts with its space and port, so that claims on one port are adjacent.
    pub(super) claims: BTreeMap<u64, PortClaim>,
    pub(super) wake: Option<Duration>,
}

impl Machine {
    pub(super) fn interface(&self) -> Result<Interface> {
        let device = self.device.ok_or(Errno::ENODEV)?.id;
        Ok(Interface { device, gid_index: 0, mtu: MTU, hop_limit: HOP_LIMIT })
    }

    pub(super) fn store(&mut self, id: u64, claim: &PortClaim) -> Result<()> {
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

/// A time, and a serial number that keeps what is due at the same time in order.
pub(super) type Appointment = (Duration, u32);

/// A timer of the program's own, and the index of its machine.
pub(super) type OwnTimer = (usize, Box<dyn FnOnce() + Send>);

/// Of things that are due at the same time, the first here happens first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    Packet(Appointment),
    /// The protocol's, on the machine with this index.
    Timers(usize),
    OwnTimer(Appointment),
}

#[derive(Default)]
pub(super) struct Network {
    pub(super) now: Duration,
    pub(super) machines: Vec<Machine>,
    pub(super) sent: VecDeque<Packet>,
    pub(super) delayed: BTreeMap<Appointment, Box<Packet>>,
    pub(super) own_timers: BTreeMap<Appointment, OwnTimer>,
    pub(super) recorder: Option<Recorder>,
    pub(super) last_qp_num: u32,
    last_serial: u32,
}

impl Network {
    pub(super) fn serial(&mut self) -> u32 {
        self.last_serial = self.last_serial.wrapping_add(1).max(1);
        self.last_serial
    }

    pub(super) fn find(&self, address: IpAddr) -> Option<usize> {
        self.machines.iter().position(|machine| machine.addresses.contains(&address))
    }

    pub(super) fn require_free(&self, address: IpAddr) {
        assert!(!address.is_unspecified(), "a node needs a specific address");
        assert!(self.find(address).is_none(), "two nodes cannot share {address}");
    }

    pub(super) fn add_machine(&mut self, address: IpAddr) -> usize {
        self.require_free(address);
        self.record(self.machines.len(), || Entry::Process(address));
        self.machines.push(Machine {
            addresses: vec![address],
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

    pub(super) fn appoint(&mut self, wait: Duration) -> Appointment {
        (self.now.saturating_add(wait), self.serial())
    }

    pub(super) fn delay(&mut self, packet: Packet, wait: Duration) {
        let due = self.appoint(wait);
        self.delayed.insert(due, Box::new(packet));
    }

    /// The next thing due, unless that is after `end`.
    pub(super) fn next_due(&self, end: Duration) -> Option<(Duration, Due)> {
        let living = self.machines.iter().enumerate().filter(|(_, machine)| !machine.is_dead);
        let timers =
            living.filter_map(|(index, machine)| Some((machine.wake?, Due::Timers(index))));
        let packet = self.delayed.keys().next().map(|&due| (due.0, Due::Packet(due)));
        let own = self.own_timers.keys().next().map(|&due| (due.0, Due::OwnTimer(due)));
        timers.chain(packet).chain(own).min().filter(|&(time, _)| time <= end)
    }

    /// Adds to the trace, if there is one.
    pub(super) fn record(&mut self, machine: usize, entry: impl FnOnce() -> Entry) {
        if let Some(recorder) = &mut self.recorder {
            recorder.push(self.now, machine, entry());
        }
    }
}
