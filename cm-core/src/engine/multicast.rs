//! Multicast membership. On RoCE a join sends no message, since the group's address is its GID.

use std::net::SocketAddr;

use super::work::Work;
use super::{Engine, Key};
use crate::host::{Checked, Refusal};
use crate::{Address, AddressVector, DatagramTarget, Event, IdState, Membership, QpType};

const MULTICAST_QP: u32 = 0xff_ffff;
const HOP_LIMIT: u8 = 64;

impl Engine {
    pub(crate) fn join(&mut self, key: Key, group: Address) -> Checked<Membership> {
        let id = &mut self.ids[key];
        id.require(&[IdState::AddrBound, IdState::AddrResolved])?;
        id.device.ok_or(Refusal::NotOnDevice)?;
        id.require_qp_type(&[QpType::UD])?;
        if group.is_wildcard() {
            return Err(Refusal::WildcardGroup);
        }
        let gid_index = id.interface.ok_or(Refusal::NoNetworkInterface)?.gid_index;
        if !matches!(group, Address::Ip(SocketAddr::V4(_))) {
            return Err(Refusal::GroupNotIpv4(group));
        }
        let source = id.source.map(|source| source.gid().ip());
        let held = source.map(|source| self.host.join_group(source, group.gid().ip()));
        let held = held.transpose().map_err(Refusal::Host)?.flatten();
        self.last_membership += 1;
        let membership = Membership(self.last_membership);
        id.memberships.push((membership, held));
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

    pub(crate) fn leave(&mut self, key: Key, left: Membership) -> Checked<()> {
        let id = &mut self.ids[key];
        let place =
            id.memberships.iter().position(|(own, _)| *own == left).ok_or(Refusal::NoSuchGroup)?;
        id.memberships.swap_remove(place);
        id.work.retain(|work| {
            !matches!(work, Work::Notice(Event::MulticastJoin { membership, .. }) if *membership == left)
        });
        Ok(())
    }
}
