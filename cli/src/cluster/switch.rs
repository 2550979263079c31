//! The namespace between the hosts. It has a bridge for each rail, and a port on it for each host.

use anyhow::{Context, Result, ensure};
use softcm_lab::cluster::{HostNumber, MAX_RAILS, Place};
use softcm_os::namespaces::{Kind, enter_new};
use softcm_os::network_setup::{NetworkSetup, NewLink};
use std::fs::File;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// It holds RDMA's largest packets.
const MTU: u32 = 9000;
/// The index of rail 0 in each namespace. A kernel may have given lower ones to its own tunnels.
const FIRST_RAIL: u32 = 100;
const FIRST_PORT: u32 = 1000;
const CARRIER_PATIENCE: Duration = Duration::from_secs(10);
const CARRIER_PAUSE: Duration = Duration::from_micros(200);

/// The index of a rail's bridge, and of each host's interface on it.
pub(super) fn interface_index(rail: u8) -> u32 {
    FIRST_RAIL + u32::from(rail)
}

pub(super) fn interface_name(rail: u8) -> String {
    format!("eth{rail}")
}

fn port_index(place: Place) -> u32 {
    FIRST_PORT + u32::from(place.host.0) * u32::from(MAX_RAILS) + u32::from(place.rail)
}

pub(super) struct Switch {
    namespace: File,
    setup: NetworkSetup,
    rails: u8,
}

impl Switch {
    /// Moves this process into it.
    pub(super) fn new(rails: u8) -> Result<Self> {
        enter_new(Kind::Network).context("cannot make a network namespace")?;
        let switch = Self {
            namespace: File::open("/proc/self/ns/net")?,
            setup: NetworkSetup::open()?,
            rails,
        };
        for filter in ["iptables", "ip6tables"] {
            // Each packet would pass this namespace's empty firewall. Not every kernel has the setting.
            let _ = std::fs::write(format!("/proc/sys/net/bridge/bridge-nf-call-{filter}"), "0");
        }
        for rail in 0..rails {
            let (index, name) = (interface_index(rail), &format!("rail{rail}"));
            let bridge = NewLink { index, name, mtu: MTU, mac: None };
            switch
                .setup
                .add_bridge(bridge)
                .context("cannot make a bridge; is the kernel's bridge module missing?")?;
            bring_up(&switch.setup, index)?;
        }
        Ok(switch)
    }

    /// Moves this process back into it.
    pub(super) fn enter(&self) -> Result<()> {
        Ok(rustix::thread::move_into_link_name_space(self.namespace.as_fd(), None)?)
    }

    pub(super) fn places(&self, host: HostNumber) -> impl Iterator<Item = Place> + use<> {
        (0..self.rails).map(move |rail| Place { host, rail })
    }

    /// Gives the host whose namespace `setup` acts on an interface on each rail.
    pub(super) fn add_host(&self, host: HostNumber, setup: &NetworkSetup) -> Result<()> {
        for place in self.places(host) {
            let (index, name) = (interface_index(place.rail), &interface_name(place.rail));
            let own = NewLink { index, name, mtu: MTU, mac: Some(place.mac()) };
            let name = &format!("host{}rail{}", host.0, place.rail);
            let port = NewLink { index: port_index(place), name, mtu: MTU, mac: None };
            setup
                .add_veth(own, port, self.namespace.as_fd())
                .context("cannot make a veth pair; is the kernel's veth module missing?")?;
            bring_up(setup, own.index)?;
            bring_up(&self.setup, port.index)?;
            await_carrier(setup, own.index)?;
            await_carrier(&self.setup, port.index)?;
        }
        self.set_connected(host, true)
    }

    /// A host that is not connected keeps its carrier, and no packet goes in or out.
    pub(super) fn set_connected(&self, host: HostNumber, is_connected: bool) -> Result<()> {
        let bridge = |place: Place| is_connected.then(|| interface_index(place.rail));
        Ok(self
            .places(host)
            .try_for_each(|it| self.setup.set_bridge(port_index(it), bridge(it)))?)
    }

    pub(super) fn remove_host(&self, host: HostNumber) -> Result<()> {
        Ok(self.places(host).try_for_each(|place| self.setup.remove_link(port_index(place)))?)
    }
}

fn bring_up(setup: &NetworkSetup, index: u32) -> Result<()> {
    setup
        .forgo_own_address(index)
        .context("cannot set up IPv6; was the kernel started without it?")?;
    Ok(setup.set_up(index)?)
}

fn await_carrier(setup: &NetworkSetup, index: u32) -> Result<()> {
    let began = Instant::now();
    while !setup.is_running(index)? {
        ensure!(began.elapsed() < CARRIER_PATIENCE, "a new interface did not come up");
        std::thread::sleep(CARRIER_PAUSE);
    }
    Ok(())
}
