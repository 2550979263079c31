//! Lets an observing host see a command, and refuse it, before it runs.

use softcm_cm_core::host::{Attempt, Checked, Command, Refusal};

use super::Call;
use super::layout::{self, HandleWithArgument, HandleWithResponse};

impl Call<'_> {
    #[inline]
    pub(super) fn admit(&mut self, command: Command) -> Checked<()> {
        let Some(observer) = self.channel.tables.cm.observer() else { return Ok(()) };
        let Some((command, handle)) = self.describe(command) else { return Ok(()) };
        if let Some(handle) = handle {
            self.handle(handle);
        }
        observer.admit(Attempt::Command { command, id: self.target }).map_err(Refusal::Host)
    }

    /// The command as the host sees it, and the handle that it acts on. `None` for a command
    /// that the host is not asked about.
    #[cold]
    fn describe(&self, command: Command) -> Option<(Command, Option<u32>)> {
        let handle = match command {
            Command::CreateId => return Some((command, None)),
            Command::DestroyId | Command::MigrateId | Command::InitQpAttr => {
                self.read::<HandleWithResponse>().id
            }
            Command::Listen
            | Command::ResolveRoute
            | Command::Notify
            | Command::Disconnect
            | Command::Reject
            | Command::Bind
            | Command::ResolveAddr => self.read::<HandleWithArgument>().id,
            Command::BindIp => self.read::<layout::BindIp>().id,
            Command::ResolveIp => self.read::<layout::ResolveIp>().id,
            Command::Connect => self.read::<layout::Connect>().id,
            Command::SetOption => self.read::<layout::SetOption>().id,
            Command::JoinIpMcast => self.read::<layout::JoinIp>().id,
            Command::JoinMcast => self.read::<layout::Join>().id,
            Command::Accept => {
                let body = self.read::<layout::Accept>().connect;
                return Some((
                    if body.param.valid == 0 { Command::Establish } else { command },
                    Some(body.id),
                ));
            }
            _ => return None,
        };
        Some((command, Some(handle)))
    }
}
