//! One host that has power: its namespaces, its interfaces and neighbours, and its fabric.

use super::entry::{BOOT_ID, SYSFS};
use super::processes::Namespaces;
use super::switch::{Switch, interface_index, interface_name};
use crate::runtime::make_private;
use anyhow::{Context, Result};
use softcm_cluster::{Conditions, Member, SHARED_FILES};
use softcm_fabric::{DEFAULT_DEVICE, Folder, Network, Registry};
use softcm_lab::cluster::{HostNumber, Place};
use softcm_os::namespaces::{Kind, enter_new};
use softcm_os::network_setup::{LOOPBACK, Neighbour, NetworkSetup};
use softcm_roce::attachment_to;
use softcm_roce::gateway::Hold;
use std::fs;

pub(super) struct Host {
    pub(super) member: Member,
    pub(super) fabric: Folder,
    pub(super) namespaces: Namespaces,
    /// While it is paused, the processes that were stopped for that.
    pub(super) paused: Option<Vec<u32>>,
    setup: NetworkSetup,
    _gateway: Hold,
}

impl Host {
    /// Leaves this process in the host's namespaces. `head` is the head's fabric.
    pub(super) fn boot(
        member: Member,
        fabric: Folder,
        head: &Folder,
        switch: &Switch,
    ) -> Result<Self> {
        enter_new(Kind::Network).context("cannot make a network namespace")?;
        enter_new(Kind::Uts)?;
        rustix::system::sethostname(member.name.as_str().as_bytes())?;
        let setup = NetworkSetup::open()?;
        setup.set_up(LOOPBACK)?;
        switch.add_host(member.number, &setup)?;
        for place in switch.places(member.number) {
            for (address, prefix) in place.addresses() {
                setup.add_address(interface_index(place.rail), address, prefix)?;
            }
        }
        if member.number != HostNumber::HEAD {
            fabric.path().parent().map(make_private).transpose()?;
            make_private(fabric.path())?;
            member.write_to(&fabric)?;
            for name in SHARED_FILES {
                fs::hard_link(head.path().join(name), fabric.path().join(name))?;
            }
        }
        fs::create_dir(fabric.path().join(SYSFS))?;
        fs::write(fabric.path().join(BOOT_ID), fs::read("/proc/sys/kernel/random/uuid")?)?;
        plug_devices(&fabric, member.plan.rails)?;
        let _gateway = crate::roce::hold_attached(&fabric)?;
        Ok(Self { member, fabric, namespaces: Namespaces::own()?, paused: None, setup, _gateway })
    }

    /// Says where on each rail these peers are. A parted peer gets this host's own link address, and
    /// the bridge then drops what is sent to it, with no word to the sender.
    pub(super) fn set_neighbours(
        &self,
        peers: impl Iterator<Item = HostNumber>,
        conditions: &Conditions,
    ) -> Result<()> {
        let (own, mut neighbours) = (self.member.number, Vec::new());
        for peer in peers.filter(|peer| *peer != own) {
            let parted_rails = conditions.get(own, peer).parted_rails;
            for rail in 0..self.member.plan.rails {
                let mac =
                    Place { host: if parted_rails >> rail & 1 == 1 { own } else { peer }, rail }
                        .mac();
                let neighbour = |(ip, _)| Neighbour { interface: interface_index(rail), ip, mac };
                neighbours.extend(Place { host: peer, rail }.addresses().map(neighbour));
            }
        }
        self.setup.set_neighbours(&neighbours).context("cannot tell a host of its neighbours")
    }
}

fn plug_devices(fabric: &Folder, rails: u8) -> Result<()> {
    let (registry, network) = (Registry::create(fabric)?, Network::new());
    registry.remove_device(DEFAULT_DEVICE)?;
    for rail in 0..rails {
        let attachment = attachment_to(&interface_name(rail), &network.view())?;
        registry.add_device_on(&format!("softcm{rail}"), Some(attachment))?;
    }
    Ok(())
}
