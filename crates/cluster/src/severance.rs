//! Whether a failure that was made on purpose keeps a peer from answering.

use crate::{Conditions, Member};
use softcm_fabric::{Folder, Registry};
use softcm_lab::cluster::Place;
use std::net::IpAddr;

/// It reads several files, so ask only after a silence. A peer that is merely slow is not severed.
pub fn is_severed(own_fabric: &Folder, own: IpAddr, peer: IpAddr) -> bool {
    let answer = || {
        let (member, own, peer) = (Member::of(own_fabric)?, Place::of(own)?, Place::of(peer)?);
        let conditions = Conditions::open_as(own_fabric, member.number).ok()?;
        let parted = conditions.get(own.host, peer.host).parted_rails
            | conditions.get(peer.host, own.host).parted_rails;
        if conditions.is_halted(peer.host) || parted & (1 << own.rail | 1 << peer.rail) != 0 {
            return Some(true);
        }
        let fabric = member.fabric_of(own_fabric, member.plan.name_of(peer.host)?);
        let registry = Registry::open(&fabric).ok()?;
        // A host's devices are added in the order of the rails.
        let device = registry.devices().nth(peer.rail.into())?;
        Some(device.plug.is_none_or(|plug| registry.is_port_down(plug)))
    };
    answer() == Some(true)
}
