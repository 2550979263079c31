//! Multicast membership.

use crate::error::require;
use crate::limits::{MAX_GROUP_MEMBERS, MAX_MULTICAST_GROUPS};
use crate::{Engine, Error, Host, Path, Qpn, Result};
use softcm_abi::QpType;
use std::net::Ipv6Addr;

impl<H: Host> Engine<H> {
    /// Attaching twice is the same as attaching once.
    pub fn attach_multicast(&mut self, qpn: Qpn, group: Ipv6Addr) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        self.resources.live_context(qp.context)?;
        require(qp.service == QpType::UD && Path::is_multicast(group))?;
        match self.groups.get(&group) {
            Some(members) if members.contains(&qpn) => return Ok(()),
            Some(members) if members.len() >= MAX_GROUP_MEMBERS as usize => {
                return Err(Error::Full);
            }
            Some(_) => {}
            None if self.groups.len() >= MAX_MULTICAST_GROUPS as usize => return Err(Error::Full),
            None => self.resources.host.subscribe(group, true)?,
        }
        self.groups.entry(group).or_default().push(qpn);
        qp.groups += 1;
        Ok(())
    }

    pub fn detach_multicast(&mut self, qpn: Qpn, group: Ipv6Addr) -> Result<()> {
        let qp = self.qps.get_mut(qpn)?;
        let members = self.groups.get_mut(&group).ok_or(Error::Invalid)?;
        members.remove(members.iter().position(|member| *member == qpn).ok_or(Error::Invalid)?);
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
