//! Multicast membership. On RoCE a join asks nobody: the group's address is its GID.

use std::net::SocketAddr;

use super::work::Work;
use super::{Engine, Key};
use crate::{
    Address, AddressVector, DatagramTarget, Errno, Event, IdState, Membership, QpType, Result,
};

const MULTICAST_QP: u32 = 0xff_ffff;
const HOP_LIMIT: u8 = 64;

impl Engine {
    pub(crate) fn join(&mut self, key: Key, group: Address) -> Result<Membership> {
        let id = &mut self.ids[key];
        id.require(&[IdState::AddrBound, IdState::AddrResolved])?;
        if id.device.is_none() || id.qp_type != QpType::UD || group.is_wildcard() {
            return Err(Errno::EINVAL);
        }
        let gid_index = id.interface.ok_or(Errno::ENODEV)?.gid_index;
        if !matches!(group, Address::Ip(SocketAddr::V4(_))) {
            return Err(Errno::ENOTSUPP);
        }
        self.last_membership += 1;
        let membership = Membership(self.last_membership);
        id.memberships.push(membership);
        let route = AddressVector {
            destination: group.gid(),
            gid_index,
            hop_limit: HOP_LIMIT,
            ..AddressVector::default()
        };
        let target = DatagramTarget { route, qp_num: MULTICAST_QP, qkey: id.qkey_or_default() };
        self.queue(key, Work::Notice(Event::MulticastJoin { membership, target }));
        Ok(membership)
    }

    pub(crate) fn leave(&mut self, key: Key, left: Membership) -> Result<()> {
        let id = &mut self.ids[key];
        let place = id.memberships.iter().position(|&own| own == left).ok_or(Errno::ENOENT)?;
        id.memberships.swap_remove(place);
        id.work.retain(|work| {
            !matches!(work, Work::Notice(Event::MulticastJoin { membership, .. }) if *membership == left)
        });
        Ok(())
    }
}
