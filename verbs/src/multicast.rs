//! Multicast membership.

use crate::error::require;

use crate::{Engine, Error, Host, Path, Qpn, Result};
use softcm_abi::QpType;
use std::net::Ipv6Addr;

impl<H: Host> Engine<H> {
    /// Attaching twice is the same as attaching once.
    pub fn attach_multicast(&mut self, qpn: Qpn, group: Ipv6Addr) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        self.resources.live_context(qp.context)?;
        require(qp.service == QpType::UD, Error::WrongQpType(qp.service))?;
        require(Path::is_multicast(group), Error::BadArgument("gid"))?;
        let has_room =
            |count: usize, limit: u32| require(count < limit as usize, Error::TooMany { limit });
        match self.groups.get(&group) {
            Some(members) if members.contains(&qpn) => return Ok(()),
            Some(members) => has_room(members.len(), self.resources.card.max_group_members)?,
            None => {
                has_room(self.groups.len(), self.resources.card.max_multicast_groups)?;
                self.resources.host.subscribe(group, true)?;
            }
        }
        self.groups.entry(group).or_default().push(qpn);
        qp.groups += 1;
        Ok(())
    }

    pub fn detach_multicast(&mut self, qpn: Qpn, group: Ipv6Addr) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let members = self.groups.get_mut(&group).ok_or(Error::NotAttached)?;
        members.remove(members.iter().position(|member| *member == qpn).ok_or(Error::NotAttached)?);
        qp.groups -= 1;
        if members.is_empty() {
            self.groups.remove(&group);
            self.resources.host.subscribe(group, false)?;
        }
        Ok(())
    }

    pub(crate) fn detach_everywhere(&mut self, qpn: Qpn) {
        let joined: Vec<_> = self
            .groups
            .iter()
            .filter(|(_, members)| members.contains(&qpn))
            .map(|(group, _)| *group)
            .collect();
        for group in joined {
            // The QP is detached even if the host cannot leave the group.
            let _ = self.detach_multicast(qpn, group);
        }
    }
}
