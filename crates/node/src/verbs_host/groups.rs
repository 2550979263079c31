//! Multicast: to the fabric's processes and, for a device on an interface, to other hosts.

use super::VerbsHost;
use rustc_hash::FxHashMap;
use rustix::io::Result;
use softcm_fabric::Record;
use softcm_os::descriptors::Hidden;
use softcm_os::udp;
use softcm_verbs::{Header, Part, Path, Refused};
use std::net::Ipv6Addr;
use zerocopy::IntoBytes;

/// The groups that have members in this process, each with its memberships on the network.
pub(super) type Groups = FxHashMap<Ipv6Addr, Vec<Hidden>>;

impl VerbsHost {
    pub(super) fn set_membership(&mut self, group: Ipv6Addr, is_member: bool) -> Result<()> {
        let registry = &self.common.registry;
        if is_member {
            let join =
                |interface| Hidden::open(|| udp::join_group(group.to_canonical(), interface));
            let memberships = registry.attachments().map(|(_, it)| join(it.interface));
            self.groups.insert(group, memberships.collect::<Result<_>>()?);
        } else {
            self.groups.remove(&group);
        }
        registry.set_wants_multicast(self.common.id, !self.groups.is_empty());
        Ok(())
    }

    /// A member whose ring is full misses the datagram.
    pub(super) fn send_to_groups(
        &mut self,
        header: &Header,
        payload: &[Part<'_>],
    ) -> std::result::Result<(), Refused> {
        for member in self.common.registry.multicast_receivers() {
            if let Ok(outbound) = self.links.outbound(member)
                && outbound.send(Record::PACKET, header.as_bytes(), payload) == Err(Refused::Fault)
            {
                return Err(Refused::Fault);
            }
        }
        if let (Some(port), [Part::Bytes(grh), ..]) = (&mut self.roce, payload)
            && let Some(route) =
                grh.first_chunk().and_then(Path::from_grh).and_then(|path| port.route(&path))
            && port.send(route, header, payload, false) == Err(Refused::Fault)
        {
            return Err(Refused::Fault);
        }
        Ok(())
    }
}
