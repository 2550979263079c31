//! Lets an observing host see a command, and refuse it, before it runs.

use softcm_cm_core::Result;
use softcm_cm_core::host::Attempt;

use super::Call;
use super::layout::{self, Ask, Tell};

impl Call<'_> {
    #[inline]
    pub(super) fn admit(&mut self, name: &'static str) -> Result<()> {
        let Some(observer) = self.channel.tables.cm.observer() else { return Ok(()) };
        let Some((name, handle)) = self.describe(name) else { return Ok(()) };
        if let Some(handle) = handle {
            self.handle(handle);
        }
        observer.admit(Attempt::Command { name, id: self.subject })
    }

    /// The command's name for the host, and the handle that it acts on.
    #[cold]
    fn describe(&self, name: &'static str) -> Option<(&'static str, Option<u32>)> {
        let handle = match name {
            "CREATE_ID" => return Some((name, None)),
            "DESTROY_ID" | "MIGRATE_ID" | "INIT_QP_ATTR" => self.read::<Ask>().id,
            "LISTEN" | "RESOLVE_ROUTE" | "NOTIFY" | "DISCONNECT" | "REJECT" | "BIND"
            | "RESOLVE_ADDR" => self.read::<Tell>().id,
            "BIND_IP" => self.read::<layout::BindIp>().id,
            "RESOLVE_IP" => self.read::<layout::ResolveIp>().id,
            "CONNECT" => self.read::<layout::Connect>().id,
            "SET_OPTION" => self.read::<layout::SetOption>().id,
            "JOIN_IP_MCAST" => self.read::<layout::JoinIp>().id,
            "JOIN_MCAST" => self.read::<layout::Join>().id,
            "ACCEPT" => {
                let body = self.read::<layout::Accept>().connect;
                return Some((
                    if body.param.valid == 0 { "ESTABLISH" } else { name },
                    Some(body.id),
                ));
            }
            _ => return None,
        };
        Some((name, Some(handle)))
    }
}
